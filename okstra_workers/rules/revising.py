"""What a revision goes on from, and whether it has changed that."""

from dataclasses import replace

from okstra_workers.model.base import Document
from okstra_workers.model.job import Packet, access_of
from okstra_workers.model.pins import Decision, FilledSlot, Setup
from okstra_workers.model.step import Outcome, PatchRef, ReadText, Review
from okstra_workers.rules.run import SYNTHESIS_NODE, Run
from okstra_workers.rules.step import Change


class EarlierPacket(Document):
    packet: Packet
    needs: list[str] = []
    """Nodes. A conflict may have added to the packet's own."""
    is_planned: bool = False
    """Whether a model chose its `writePaths`, and not a person."""
    outcome: Outcome | None = None
    """What can carry over. None if it had not finished, or was rejected."""
    review: Review = Review()
    """Its handoff and its patch, and the verdict that had found fault with them."""
    patches: list[PatchRef] = []
    """Of the last result that was accepted, if it is a team's."""
    seen: str | None = None

    @property
    def patch_digests(self) -> list[str]:
        """Each after those that it was made on."""
        refs = [*(self.outcome.patches if self.outcome else ()), *self.patches]
        own = [*(self.review.upstream or ()), self.review.patch]
        return [*(ref.digest for ref in refs), *filter(None, own)]


class EarlierWork(Document):
    """Texts appear as digests."""

    packets: list[EarlierPacket] = []
    """Empty where no run of the chain got as far as its packets."""
    criteria: list[str] = []
    synthesis_brief: str | None = None
    """Both as the plan had them."""
    decisions: list[Decision] = []
    staffing: list[FilledSlot] = []
    synthesis: str | None = None
    output: str | None = None
    patch: str | None = None
    instructions: list[str] = []
    """Those for which no packets have been chosen yet."""
    told: int = 0
    """How many instructions the revision started with."""
    notices: list[str] = []

    @property
    def texts(self) -> set[str]:
        named = [self.synthesis, self.patch]
        for each in self.packets:
            review, outcome = each.review, each.outcome or Outcome(status="failed")
            named += [
                each.seen,
                review.rejected,
                review.verdict,
                outcome.text,
                outcome.data,
                outcome.evidence,
            ]
            named += each.patch_digests
        return set(filter(None, named))


def earlier_work(setup: Setup, read: ReadText) -> EarlierWork:
    assert setup.revision, "the run is no revision"
    return EarlierWork.model_validate_json(read(setup.revision.work))


def open_with_earlier_work(run: Run) -> None:
    earlier = earlier_work(run.setup, run.read)
    run.update_setup(decisions=earlier.decisions, staffing=earlier.staffing)
    run.notices += earlier.notices


def with_earlier_synthesis(run: Run, change: Change) -> Change:
    """The instruction may be about its wording, which no handoff holds."""
    first = change.steps[0] if len(change.steps) == 1 else None
    if not (first and first.node == SYNTHESIS_NODE and SYNTHESIS_NODE not in run.nodes):
        return change
    if not (synthesis := earlier_work(run.setup, run.read).synthesis):
        return change
    return replace(change, steps=[first.but(review=Review(is_revision=True, rejected=synthesis))])


def _unchanged(run: Run) -> str | None:
    """What the revision is for, if that is just as it was."""
    if not run.setup.revision:
        return None
    earlier = earlier_work(run.setup, run.read)
    if access_of(run.setup.job) != "write":
        return "output" if earlier.output == run.state.output else None
    patch = Outcome.model_validate_json(run.read(run.state.combined)).patch if run.state.combined else None
    return "patch" if patch and patch == earlier.patch else None


def revision_asks(run: Run) -> dict[str, str]:
    """For the verifiers."""
    if not (what := _unchanged(run)):
        return {}
    return {
        "unchanged": f"The {what} is exactly as it was before a person asked for this revision, and their "
        "instruction indeed calls for no change to it."
    }


def closing_notices(run: Run) -> list[str]:
    what = _unchanged(run)
    return [f"This revision left the {what} as run {run.setup.job.revises} had it."] if what else []
