"""The phase that settles a patch which passes only with its own changes to tests, or their settings."""

from okstra_workers.model.checks import Check, Proof
from okstra_workers.model.codes import FailureCode
from okstra_workers.model.receipt import RoundVerdict
from okstra_workers.rules.kinds import redo
from okstra_workers.rules.run import DONE, Move, Run, failed
from okstra_workers.rules.step import Change
from okstra_workers.views.proof import proof_lines

CHECK_ID = "test_changes"
_IN_A_BATCH = (
    "The patch passes only with its own changes to tests, and a batch's item cannot wait for a person. "
    "Its report shows them."
)
_REUSE = (
    " To accept such items with no further call, run the batch again with --test-changes allow and "
    "`--reuse ID`."
)


def _proofs(run: Run) -> dict[str, Proof]:
    runs = run.gate_runs.items()
    return {name: ran.proof for name, ran in runs if ran.proof and ran.proof.needs_test_changes}


def is_needed(run: Run) -> bool:
    return bool(_proofs(run))


def _refusal(run: Run, decided_by: str) -> RoundVerdict:
    """It names the packets that touched tests or settings, or else all that wrote."""
    proofs = _proofs(run)
    paths = {path for proof in proofs.values() for path in proof.touched_files}
    writers = {node.step.packet_id or "": node.own_patches for node in run.writers if node.own_patches}
    touching = [
        name for name, own in writers.items() if any(paths.intersection(patch.paths) for patch in own)
    ]
    # The source that needs the changed tests may be any other packet's.
    needs_source = any(proof.changed or not proof.vanished for proof in proofs.values())
    evidence = "\n".join(f"{name}: {line}" for name, proof in proofs.items() for line in proof_lines(proof))
    who = "A person refused" if decided_by == "person" else "This job refuses"
    return RoundVerdict(
        round=run.state.round,
        decided_by=decided_by,
        status="failed",
        failed_packet_ids=list(writers) if needs_source or not touching else touching,
        checks=[Check(check_id=CHECK_ID, status="failed", evidence=evidence)],
        issues=[
            f"{who} a patch that needs its own changes to tests. The existing tests must pass as they were."
        ],
    )


def send_back(run: Run, decided_by: str) -> Move:
    """With the tests as they were. If not all of those are known by name, no change stays."""
    proofs = _proofs(run).values()
    is_cut = any(proof.omitted.keys() & {"changedFiles", "addedFiles"} for proof in proofs)
    paths = sorted({path for proof in proofs for path in proof.touched_files})
    return redo.after_verdict(run, _refusal(run, decided_by), refused_paths=None if is_cut else paths)


def begin(run: Run) -> Change | Move:
    if run.setup.job.test_changes == "allow":
        run.notices.append("The patch passes only with its own changes to tests, which testChanges allows.")
        return _accepted(run)
    if run.request.is_item:
        return failed(FailureCode.VERIFICATION_FAILED, _IN_A_BATCH + _REUSE * (not run.request.contender))
    run.events.append(("waiting", "Waiting for a person to accept the changes to tests."))
    return Change(wait="test_changes")


conclude = begin  # a run that is resumed here waits again


def answered(run: Run, *, accept: bool) -> Move:
    if accept:
        run.notices.append("A person accepted the patch's changes to tests.")
        return _accepted(run)
    # The person has spoken for the rest of the run, and their word takes the place of the round's verdict.
    run.update_setup(job=run.setup.job.model_copy(update={"test_changes": "refuse"}))
    run.update(verdicts=run.state.verdicts[: run.state.round - 1])
    return send_back(run, "person")


def _accepted(run: Run) -> Move:
    return DONE if run.setup.job.verify else Move("unchecked")
