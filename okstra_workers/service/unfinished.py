"""`diff`: the work so far of a run in any state, as one patch. It needs nothing but the ledger."""

from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from okstra_workers.ledger.ledger import Ledger
from okstra_workers.ledger.records import WholeRun
from okstra_workers.model.checkpoints import Checkpoint
from okstra_workers.model.codes import PROGRAM, REJECTIONS, FailureCode
from okstra_workers.model.errors import Conflict
from okstra_workers.model.steering import LeftOut, WorkSoFar
from okstra_workers.model.step import Outcome, PatchRef, Try
from okstra_workers.rules import tries
from okstra_workers.rules.kinds.candidate import foremost, rivals_in
from okstra_workers.rules.kinds.member import Member
from okstra_workers.rules.kinds.packet_gate import GateOnWork
from okstra_workers.rules.kinds.race import is_undecided
from okstra_workers.rules.kinds.team_join import TeamJoin
from okstra_workers.rules.revising import BEFORE_COMBINED, EarlierPacket, EarlierWork
from okstra_workers.rules.run import packet_node
from okstra_workers.rules.step import Node
from okstra_workers.service.runs import request_of

_SUCCESSES = ("passed", "unverified")


class _Part(NamedTuple):
    packet_id: str
    patch: str
    upstream: tuple[str, ...]
    is_accepted: bool = False


def work_so_far(ledger: Ledger, run_id: str, *, with_paths: bool = True) -> WorkSoFar:
    """What conflicts or is lost is left out, and named. Raises Conflict for a batch."""
    # Every step's outcome lists its files, so the steps are read only if their patches must be merged.
    head = ledger.reads.stored_summary(run_id)
    state, failure = head.state, head.run.failure
    request = request_of(state, ledger.texts.read)
    if request.job.for_each:
        raise Conflict(
            f"Run {run_id} is a batch, and each item has its own patch. Name an item's run, "
            f"as in `{PROGRAM} diff {run_id}.1`. The receipt has each item's runId."
        )
    if state.combined and state.phase not in BEFORE_COMBINED:
        for stored in ledger.texts.read_to_show([state.combined]).values():
            combined = Outcome.model_validate_json(stored)
            for patch in ledger.texts.read_to_show([combined.patch]).values():
                return WorkSoFar(
                    run_id=run_id,
                    patch=patch,
                    finished=head.run.status in _SUCCESSES,
                    rejected=bool(failure and failure.code in REJECTIONS),
                    changed_files=combined.changed,
                )
    whole = ledger.reads.whole(run_id, attempts=False)
    is_finished, checkpoints = whole.run.status in _SUCCESSES, ledger.checkpoints.of_run(run_id)
    parts = [part for part in _parts(ledger, whole, checkpoints) if part.is_accepted or not is_finished]
    if request.revision and not is_finished:
        done = {packet_node(part.packet_id) for part in parts} | checkpoints.keys()
        done |= {name for name, node in whole.nodes.items() if node.accepted_text}
        for stored in ledger.texts.read_all([request.revision.work]).values():
            earlier = EarlierWork.model_validate_json(stored).packets
            waiting = (each for each in earlier if packet_node(each.packet.packet_id) not in done)
            parts += [part for each in waiting for part in _inherited(each)]
    texts = ledger.texts.read_to_show(digest for part in parts for digest in [part.patch, *part.upstream])
    if not with_paths and len(parts) == 1 and not parts[0].upstream and texts:  # There is nothing to merge.
        work = WorkSoFar(run_id=run_id, patch=texts[parts[0].patch])
    else:
        work = _merged(run_id, tuple(parts), frozenset(texts.items()))
    return work.model_copy(
        update={"finished": is_finished and not work.left_out, "rejected": _is_rejected(whole)}
    )


def _is_rejected(whole: WholeRun) -> bool:
    code = whole.run.failure.code if whole.run.failure else None
    if code != FailureCode.PACKET_FAILED:
        return code in REJECTIONS
    gates = (node.outcome.gate for node in whole.nodes.values() if node.outcome)
    return any(gate and not gate.passed for gate in gates)


def _parts(ledger: Ledger, whole: WholeRun, checkpoints: Mapping[str, Checkpoint]) -> Iterator[_Part]:
    def read(digests: list[str]) -> Iterator[Try]:
        texts = ledger.texts.read_all(digests)
        return (Try.model_validate_json(texts[digest]) for digest in digests if digest in texts)

    members: dict[str, list[Node]] = {}
    for node in whole.nodes.values():
        if isinstance(node.step, Member):
            members.setdefault(node.step.team, []).append(node)
    rivals = rivals_in(whole.nodes.values())
    for node in whole.nodes.values():
        if not (node.step.is_listed and (packet_id := node.step.packet_id)):
            continue
        if best := tries.best_so_far(node, checkpoints.get(node.step.node), read):
            yield from _own(packet_id, best.outcome.patches, is_accepted=False)
            continue
        workers = [foremost(rivals[packet_id], checkpoints) if is_undecided(node.step) else node]
        if packet_id in members and not node.accepted_text:
            is_planned = isinstance(node.step, TeamJoin)
            workers = [
                each for each in members[packet_id] if not is_planned or each.step.node in node.step.needs
            ]
        for each in workers:
            parts = _of_node(packet_id, each, whole, checkpoints.get(each.step.node))
            yield from (
                part._replace(is_accepted=False) if is_undecided(node.step) else part for part in parts
            )
    # A revision starts with checkpoints for nodes that it has not made yet.
    for name, checkpoint in checkpoints.items() if not whole.run.packets["total"] or whole.run.unmade else ():
        if checkpoint.patch and name not in whole.nodes:
            yield _Part(name.rpartition(":")[2], checkpoint.patch, tuple(checkpoint.upstream))


def _of_node(packet_id: str, node: Node, whole: WholeRun, checkpoint: Checkpoint | None) -> Iterator[_Part]:
    outcome = node.outcome if node.accepted_text else None
    if not outcome and isinstance(node.step, GateOnWork):
        outcome = node.step.candidate
    if not outcome and checkpoint:
        if checkpoint.patch:
            yield _Part(packet_id, checkpoint.patch, tuple(checkpoint.upstream))
        return
    outcome = outcome or _last_accepted(node, whole)
    yield from _own(packet_id, outcome.patches if outcome else [], is_accepted=bool(node.accepted_text))


def _inherited(each: EarlierPacket) -> list[_Part]:
    """The earlier run's work on a packet that has no checkpoint to show it."""
    packet_id, review = each.packet.packet_id, each.review
    own = list(_own(packet_id, each.patches, is_accepted=False))
    return own or ([_Part(packet_id, review.patch, tuple(review.upstream or ()))] if review.patch else [])


def _own(packet_id: str, patches: Sequence[PatchRef], *, is_accepted: bool) -> Iterator[_Part]:
    for place, patch in enumerate(patches):
        if patch.packet_id == packet_id:
            upstream = tuple(earlier.digest for earlier in patches[:place])
            yield _Part(packet_id, patch.digest, upstream, is_accepted)


def _last_accepted(node: Node, whole: WholeRun) -> Outcome | None:
    """For work that was sent back, and has no checkpoint: it was taken over from another run, say."""
    name, _, generation = node.step_id.rpartition("#")
    earlier = (whole.outcomes.get(f"{name}#{number}") for number in range(int(generation), 0, -1))
    return next((outcome for outcome in earlier if outcome and outcome.status == "accepted"), None)


@lru_cache(maxsize=4)
def _merged(run_id: str, parts: tuple[_Part, ...], stored: frozenset[tuple[str, str]]) -> WorkSoFar:
    """Kept, since each page of a diff asks for it."""
    # `status` need not load that package.
    from okstra_workers.workspace.capture import shown
    from okstra_workers.workspace.patches import BadPatch, split_patch
    from okstra_workers.workspace.weaving import Clash, Weaver

    texts = dict(stored)

    def paths_in(digest: str) -> set[str]:
        return {path for part in split_patch(texts[digest].encode()) for path in part.paths}

    weaver, taken, left_out = Weaver(), set[str](), dict[str, str]()
    # A patch has more upstream than any that it was made on. Of two that conflict, the accepted one stays.
    for part in sorted(parts, key=lambda part: (not part.is_accepted, len(part.upstream))):
        try:
            absent = (digest for digest in part.upstream if digest not in taken)
            if any(paths_in(digest) & paths_in(part.patch) for digest in absent):
                left_out[part.packet_id] = "It builds on changes that are left out, or have been redone."
            elif part.patch not in taken:
                weaver.add(part.patch, texts[part.patch], part.upstream)
                taken.add(part.patch)
        except Clash as clash:
            left_out[part.packet_id] = (
                f"It conflicts with another packet's changes in {shown([clash.path])[0]}."
            )
        except BadPatch as fault:
            left_out[part.packet_id] = f"Its patch cannot be merged: {fault}."
        except KeyError:
            left_out[part.packet_id] = (
                "Its patch, or one that it builds on, is missing from the store or damaged."
            )
    return WorkSoFar(
        run_id=run_id,
        patch=weaver.patch(),
        changed_files=shown(weaver.paths()),
        left_out=[LeftOut(packet_id=name, reason=reason) for name, reason in left_out.items()],
    )
