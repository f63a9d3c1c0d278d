"""What a model did, or tried to, that its patch lacks. The model is told once, and the user always."""

from okstra_workers.rules.handoffs import Flaw
from okstra_workers.rules.reading import Reading
from okstra_workers.rules.step import Finished
from okstra_workers.views.format import listed


def weigh(finished: Finished, reading: Reading) -> None:
    _refused_edits(finished, reading)
    _ignored_files(finished, reading)


def _refused_edits(finished: Finished, reading: Reading) -> None:
    """A CLI reports success although it refused an edit."""
    step, changed = finished.step, reading.fields.get("changed", [])
    if not (refused := listed([path for path in finished.findings.refused_edits if path not in changed])):
        return
    if step.mode == "first" and reading.fields.get("claimed_status") != "partial":
        advice = "If you have a shell, you may make it with `git apply`. Else report PARTIAL."
        problem = f"Your edit of {refused} was refused, and the patch lacks it. {advice}"
        reading.flaws.append(Flaw(problem, spares_patch=True))
    else:
        reading.notices.append(f"{step.title}: its CLI refused an edit of {refused}, which the patch lacks.")


def _ignored_files(finished: Finished, reading: Reading) -> None:
    """Most are what a build leaves. A repair is paid only for those that the model seems to have meant."""
    step, findings = finished.step, finished.findings
    if not (ignored := findings.changes.ignored if findings.changes else []):
        return
    reading.fields["ignored"] = ignored
    by_hand = not (findings.unseen_reads or findings.used_shell) or "patch" not in reading.fields
    meant = [path for path in ignored if by_hand or path in finished.reply]
    if meant and step.mode in ("first", "corrective") and reading.fields.get("claimed_status") != "no_change":
        problem = (
            f"Git ignores {listed(meant)}, so the patch lacks that. If it belongs to the work, "
            "add an exception to .gitignore or use another path. If not, give your reply again."
        )
        reading.flaws.append(Flaw(problem, spares_patch=True))
    else:
        reading.notices.append(f"{step.title} made {listed(ignored)}, which git ignores and the patch lacks.")
