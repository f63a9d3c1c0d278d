"""A review's text and its comments on lines."""

import hashlib
from collections.abc import Mapping, Sequence

from okstra_workers.model.forge import LineComment
from okstra_workers.model.receipt import Receipt
from okstra_workers.views import format
from okstra_workers.views.findings import Finding, Place
from okstra_workers.views.findings_seen import Sighting
from okstra_workers.views.inert import inert, inert_code, inert_phrase
from okstra_workers.views.pull_request.accounts import account_of, cost_of, is_sound, shortfall
from okstra_workers.views.pull_request.markers import marked

REVIEW = "review"
"""A key that each review of ours has."""
_MOST_COMMENTS = 50
_LONGEST_FINDING = 4000
_LONGEST_SUMMARY = 3000
_FOR_OUR_WORDS = 1500
_ORDER = ("error", "warning", "note")


def key_of(run: Receipt) -> str:
    """Nobody can tell it before the review is posted."""
    return _key("run", f"{run.run_id} {run.submitted_at.isoformat()}")


def key_of_output(run: Receipt) -> str:
    return _key("output", " ".join((run.output or "").split()))


def _key(kind: str, text: str) -> str:
    return f"{kind}:{hashlib.sha256(text.encode()).hexdigest()[:16]}"


def of_output(run: Receipt, *, head: str, longest: int) -> str:
    """For a run that has no list of findings."""
    output = account_of(run) if run.data is None else f"```json\n{run.output}"
    parts = [*_caveats(run, head), inert(output, longest - _FOR_OUR_WORDS), _closing(run)]
    return marked("\n\n".join(filter(None, parts)), REVIEW, key_of(run), key_of_output(run))


def of_findings(
    run: Receipt,
    new: Sequence[Sighting],
    lines: Mapping[Finding, Place],
    *,
    repeated: int,
    head: str,
    longest: int,
) -> tuple[str, list[LineComment]]:
    """`lines` has the place in the diff of those that have one. The gravest come first."""
    summary = inert(account_of(run), min(_LONGEST_SUMMARY, longest // 4))
    room = longest - _FOR_OUR_WORDS - len(summary)
    comments: list[LineComment] = []
    in_text: list[tuple[str, str]] = []
    for sighting in sorted(new, key=lambda each: _ORDER.index(each.finding.level)):
        finding, key = sighting.finding, sighting.trace.key
        places = [each.from_top(run.workspace.folder if run.workspace else "") for each in finding.places]
        if (place := lines.get(finding)) and place.line and len(comments) < _MOST_COMMENTS:
            words = _worded(finding, places if len(places) > 1 else ())
            comments.append(LineComment(path=place.path, line=place.line, body=marked(words, key)))
        elif (size := len(words := _worded(finding, places)) + len(key) + 10) <= room:
            in_text.append((words, key))
            room -= size
    tally = _tally(len(comments), len(in_text), len(new), repeated)
    parts = [
        *_caveats(run, head),
        summary,
        tally,
        *(f"---\n\n{words}" for words, _ in in_text),
        _closing(run),
    ]
    keys = [REVIEW, key_of(run), *(key for _, key in in_text)]
    return marked("\n\n".join(filter(None, parts)), *keys), comments


def _worded(finding: Finding, places: Sequence[Place]) -> str:
    labels = [
        inert_phrase(format.clipped(each, 60))
        for each in (finding.severity.capitalize(), finding.rule)
        if each
    ]
    heading = [f"**{label}**" for label in labels]
    heading += [inert_code(format.clipped(str(place), 200)) for place in places[:5]]
    # One that starts with a fence needs the line to itself.
    details = [
        f"**{label}:**{chr(10) if text.startswith('```') else ' '}{text}" for label, text in finding.details
    ]
    share = _LONGEST_FINDING // (1 + len(details[:10]))
    texts = [inert(text, share) for text in (finding.summary, *details[:10])]
    return "\n\n".join(filter(None, [" · ".join(heading), *texts]))


def _tally(on_lines: int, in_text: int, new: int, repeated: int) -> str:
    if not new:
        return "No findings."
    where = {
        "on lines of the diff": on_lines,
        "below": in_text,
        "left out for lack of room": new - on_lines - in_text,
    }
    counts = ", ".join(f"{number:,} {words}" for words, number in where.items() if number)
    earlier = f" Not repeated: {repeated:,} from earlier reviews." * bool(repeated)
    return f"{format.counted(new, 'new finding' if repeated else 'finding')}: {counts}.{earlier}"


def _caveats(run: Receipt, head: str) -> list[str]:
    commit = run.workspace and run.workspace.commit
    return [
        ""
        if is_sound(run)
        else f"> [!WARNING]\n> **This review did not pass its own checks**: {shortfall(run)}.",
        f"This review is of {commit[:12]}. The pull request is at {head[:12]}."
        if commit and commit != head
        else "",
    ]


def _closing(run: Receipt) -> str:
    unjudged = " No verifier has judged it." * (run.status == "unverified")
    return f"---\n\nWritten by models, in okstra-workers run `{run.run_id}`.{unjudged} {cost_of([run])}"
