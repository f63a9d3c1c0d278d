"""The receipt: all that a run did, at one instant."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

from okstra_workers.ledger.database import moment
from okstra_workers.ledger.delivery_records import frozen_delivery
from okstra_workers.ledger.ledger import Ledger
from okstra_workers.ledger.records import StoredAttempt, StoredRun, WholeRun
from okstra_workers.model.calls import Usage, total_usage
from okstra_workers.model.checks import Proof
from okstra_workers.model.codes import ENDED_STATUSES, FailureCode
from okstra_workers.model.delivery import DeliveryRecord
from okstra_workers.model.job import SYNTHESIS_ID, Packet, eval_of
from okstra_workers.model.listings import Page
from okstra_workers.model.pins import EarlierRun, Request, Setup
from okstra_workers.model.receipt import (
    AttemptRecord,
    BatchPlace,
    CandidateRecord,
    CitationRecord,
    GateRecord,
    PacketRecord,
    ProposedPlan,
    Receipt,
    RoundVerdict,
    ToldRecord,
    WorkspaceRecord,
)
from okstra_workers.model.step import Outcome, PatchRef, ReadText, RunState
from okstra_workers.rules.audit import test_files
from okstra_workers.rules.kinds.candidate import Rival
from okstra_workers.rules.kinds.critic import Critic
from okstra_workers.rules.kinds.gate import JobGate
from okstra_workers.rules.kinds.grade import GradeStep, OfEvaluation
from okstra_workers.rules.kinds.item import ItemStep
from okstra_workers.rules.kinds.packet import PacketStep
from okstra_workers.rules.kinds.packet_gate import GateOnWork, PacketGate
from okstra_workers.rules.kinds.summary import Summary
from okstra_workers.rules.kinds.team_join import TeamJoin
from okstra_workers.rules.model_step import ModelStep
from okstra_workers.rules.step import Node, Step
from okstra_workers.service.asked import asked_of
from okstra_workers.service.candidates import candidates_of, finished_tries, with_tries
from okstra_workers.service.summaries import run_fields, running_total, status_fields
from okstra_workers.service.typed_data import depth_notices, shown_data
from okstra_workers.service.unfinished import work_so_far
from okstra_workers.service.unmade import listed, packet_count, stored_request, unmade_packets
from okstra_workers.views.steering import left_out

_CALLS_A_READ = 500
_LATEST_UNPAID = range(-500, 0)
"""The runs of gates and the like that an overview shows: the last, since they decide the run."""
_LOSSES_NAMED = 5

Named = dict[str, str]
"""What each text is to a reader, by its digest."""


def _gated(step: Step, outcome: Outcome) -> list[PatchRef]:
    return (step.candidate if isinstance(step, GateOnWork) else outcome).patches


def _gates(whole: WholeRun) -> list[GateRecord]:
    attempts = {attempt.step: attempt for attempt in whole.attempts if not attempt.paid}
    ran = [
        (whole.steps[id_], whole.outcomes[id_], attempt)
        for id_, attempt in attempts.items()
        if id_ in whole.outcomes
    ]
    return [
        GateRecord(
            name=step.gate,
            round=step.round,
            packet_id=step.packet_id,
            candidate=step.try_number if isinstance(step, PacketStep) else None,
            packet_ids=[patch.packet_id for patch in _gated(step, outcome)],
            status="passed" if outcome.gate.passed else "failed",
            exit_code=outcome.gate.exit_code,
            sandboxed=outcome.gate.sandboxed,
            output=outcome.gate.output,
            command=outcome.gate.command,
            worker_name=attempt.worker_name,
            attempt_id=attempt.id,
            cause=outcome.gate.cause,
            runs=outcome.gate.runs,
        )
        for step, outcome, attempt in ran
        if isinstance(step, JobGate | GateOnWork) and outcome.gate
    ]


def _proof(whole: WholeRun) -> dict[str, Proof]:
    runs = (
        (n.step.gate, n.outcome.gate)
        for n in whole.nodes.values()
        if isinstance(n.step, JobGate) and n.outcome
    )
    return {name: ran.proof for name, ran in runs if ran and ran.proof}


def _test_diff(patch: str, proof: Mapping[str, Proof]) -> str | None:
    """Where tests vanished with none of their files touched, the cause may be anywhere in the patch."""
    if not (needing := [each for each in proof.values() if each.needs_test_changes]):
        return None
    is_cut = any(each.omitted.keys() & {"changedFiles", "addedFiles"} for each in needing)
    paths = frozenset(path for each in needing for path in each.touched_files)
    return patch if is_cut else _changes_in(patch, paths) or patch


@lru_cache(maxsize=4)
def _changes_in(patch: str, paths: frozenset[str]) -> str:
    from okstra_workers.workspace.patches import split_patch  # `status` need not load that package

    return b"".join(part.text for part in split_patch(patch.encode()) if part.paths & paths).decode()


def _evidence(whole: WholeRun, texts: Mapping[str, str]) -> list[CitationRecord]:
    return [
        CitationRecord(made_by=node.step.packet_id or SYNTHESIS_ID, **item)
        for node in whole.nodes.values()
        if node.outcome and node.outcome.evidence and not isinstance(node.step, Rival)
        for item in json.loads(texts.get(node.outcome.evidence, "[]"))
    ]


def _verdicts(whole: WholeRun, texts: Mapping[str, str]) -> dict[str, Any]:
    on_output, on_plan = (
        [RoundVerdict.model_validate_json(texts[digest]) for digest in digests if digest in texts]
        for digests in (whole.state.verdicts, whole.state.plan_verdicts)
    )
    # `verdicts` always holds what decided the run.
    ended_on_plan = whole.run.failure and whole.run.failure.code == FailureCode.PLAN_INVALID
    return {"verdicts": on_plan if ended_on_plan else on_output, "plan_verdicts": on_plan}


def _asked(whole: WholeRun, texts: Mapping[str, str]) -> dict[str, Any]:
    if not (whole.run.person in ("answers", "approval") and (stored := texts.get(whole.state.plan or ""))):
        return {}
    plan = json.loads(stored)
    if whole.run.person == "answers":
        return {"questions": plan["clarifications"]}
    return {"proposed_plan": ProposedPlan.model_validate(plan)}


def _combined(whole: WholeRun, texts: Mapping[str, str]) -> Outcome | None:
    stored = texts.get(whole.state.combined or "")
    return Outcome.model_validate_json(stored) if stored else None


def _checks(whole: WholeRun, texts: Mapping[str, str]) -> dict[str, Any]:
    fields = {"gates": _gates(whole), "evidence": _evidence(whole, texts), **_verdicts(whole, texts)}
    fields["proof"] = proof = _proof(whole)
    fields["no_change"] = whole.state.no_change and whole.run.status == "passed"
    if combined := _combined(whole, texts):
        patch = texts.get(combined.patch or "")
        fields |= {
            "patch": patch,
            "test_diff": _test_diff(patch or "", proof),
            "changed_files": combined.changed,
            "changed_tests": test_files(combined.changed),
        }
    critic = next((node.outcome for node in whole.nodes.values() if isinstance(node.step, Critic)), None)
    if critic and critic.status == "accepted" and critic.text:
        fields["critique"] = texts.get(critic.text)
    return fields | _asked(whole, texts)


def unstarted_status(run: StoredRun) -> str:
    return "not_run" if run.status in ENDED_STATUSES else "pending"


def _unstarted(packet: Packet, whole: WholeRun, item: dict[str, str] | None = None) -> PacketRecord:
    return PacketRecord(
        packet_id=packet.packet_id,
        status=unstarted_status(whole.run),
        item=item,
        objective=packet.objective,
        done_when=packet.done_when,
        needs=packet.needs,
        required=packet.required,
        agent=packet.agent,
    )


def _parsed(digest: str | None, texts: Mapping[str, str]) -> Any:
    return shown_data(texts[digest]) if digest and digest in texts else None


def _unsettled_status(node: Node, whole: WholeRun, has_tries: bool, own_run: StoredRun | None) -> str:
    step, has_ended = node.step, whole.run.status in ENDED_STATUSES
    if has_tries or isinstance(step, PacketGate | TeamJoin | GradeStep):
        at_work = True
    elif isinstance(step, ItemStep):
        # A batch opens runs ahead of its free slots. One has begun once any step of it has been running.
        began = own_run is not None and "running" in own_run.count
        at_work = began and (has_ended or whole.step_states[node.step_id] != "ready")
    elif has_ended:
        at_work = node.called or step.mode != "first"  # A repair or a corrective follows a call.
    else:
        at_work = whole.step_states[node.step_id] in ("running", "undecided")
    return ("cancelled" if has_ended else "running") if at_work else unstarted_status(whole.run)


def _run_of(node: Node, whole: WholeRun) -> str | None:
    return node.step.run_of(whole.children.get(node.step_id)) if isinstance(node.step, ItemStep) else None


def _packet(
    node: Node,
    whole: WholeRun,
    texts: Mapping[str, str],
    tries: list[CandidateRecord],
    own_run: StoredRun | None,
) -> PacketRecord:
    (packet, item), step, outcome = listed(node.step), node.step, node.outcome
    usage = running_total(own_run) if own_run and own_run.calls else None
    record = _unstarted(packet, whole, item).model_copy(
        update={"candidates": tries, "run_id": _run_of(node, whole), "usage": usage}
    )
    escalated = isinstance(step, PacketStep) and step.escalated and (node.called or step.mode != "escalation")
    if outcome is None or outcome.status == "deferred":
        status = _unsettled_status(node, whole, bool(tries), own_run)
        return record.model_copy(update={"escalated": escalated, "status": status})
    accepted = outcome.status == "accepted"
    never_called = not node.called and node.step.mode == "first" and not tries
    status = "completed" if accepted else "not_run" if never_called else "failed"
    data = _parsed(outcome.data, texts)
    if isinstance(step, OfEvaluation):
        status = data["outcome"] if data else "not_run"
    return record.model_copy(
        update={
            "status": status,
            "handoff": texts.get(outcome.text) if accepted and outcome.text else None,
            "data": data,
            "patch": texts.get(outcome.patch or ""),
            "reused_from": outcome.run_id if outcome.reused else None,
            "claimed_status": outcome.claimed_status,
            "escalated": escalated,
            "error": outcome.message or _loss_of(_of_outcome(outcome, "its"), texts),
        }
    )


def attempt_record(attempt: StoredAttempt, step: Step, setup: Setup | None) -> AttemptRecord:
    """Of one that calls no model, such as a gate's, the role, model and runtime are empty."""
    called: dict[str, Any] = {"role": "", "model": "", "runtime": ""}
    if setup and attempt.model:
        assert isinstance(step, ModelStep)
        pin = setup.models[attempt.model]
        called = {
            "candidate": step.try_number,
            "role": step.role,
            "model": pin.name,
            "runtime": pin.runtime,
            "model_id": attempt.model_id or pin.model_id,
            "effort": pin.effort,
            "grants": [*step.mcp_grants, *step.shell_commands],
            "usage": attempt.usage,
            "prompt_digest": attempt.prompt,
            "output_digest": attempt.output,
        }
    return AttemptRecord(
        attempt_id=attempt.id,
        run_id=attempt.run,
        stage=step.stage,
        packet_id=step.packet_id,
        mode=step.mode,
        continues=attempt.continues,
        round=step.round,
        worker_name=attempt.worker_name,
        status=attempt.status,
        error_class=attempt.error_class,
        message=attempt.message,
        started_at=moment(attempt.started_at),
        finished_at=moment(attempt.finished_at) if attempt.finished_at else None,
        **called,
    )


def _of_outcome(outcome: Outcome, whose: str) -> Named:
    parts = {"text": outcome.text, "data": outcome.data, "patch": outcome.patch, "evidence": outcome.evidence}
    return {digest: f"{whose} {part}" for part, digest in parts.items() if digest}


def _of_steps(whole: WholeRun) -> Named:
    return {
        digest: name
        for node in whole.nodes.values()
        if node.outcome
        for digest, name in _of_outcome(node.outcome, f"{node.step.packet_id or node.step.stage}'s").items()
    }


def _of_run(whole: WholeRun) -> Named:
    state = whole.state
    own = {state.output: "the output", state.data: "the data", state.plan: "the plan"}
    own |= {state.combined: "the patch"} | dict.fromkeys([*state.verdicts, *state.plan_verdicts], "a verdict")
    own |= {
        digest: f"a try of {n.step.packet_id}" for n in whole.nodes.values() for digest in finished_tries(n)
    }
    return _of_steps(whole) | {digest: name for digest, name in own.items() if digest}


def _loss_of(named: Named, texts: Mapping[str, str]) -> str | None:
    if not (lost := list(dict.fromkeys(name for digest, name in named.items() if digest not in texts))):
        return None
    more = f", and {len(lost) - _LOSSES_NAMED:,} more" if len(lost) > _LOSSES_NAMED else ""
    return (
        f"Missing from the store or damaged, and so not shown: {', '.join(lost[:_LOSSES_NAMED])}{more}. "
        "`okstra-workers audit` finds all that is lost."
    )


@lru_cache(maxsize=8)
def _stored_setup(read: ReadText, digest: str) -> Setup:
    """Kept by its digest, since one page asks for it many times."""
    return Setup.model_validate_json(read(digest))


def setup_in(ledger: Ledger, state: RunState) -> Setup | None:
    return _stored_setup(ledger.texts.read, state.setup) if state.setup else None


def _terms(ledger: Ledger, whole: WholeRun) -> Setup | Request:
    return setup_in(ledger, whole.state) or stored_request(ledger.texts.read, whole.state.request)


def is_evaluation(ledger: Ledger, whole: WholeRun) -> bool:
    return eval_of(_terms(ledger, whole).job) is not None


def _packets(
    ledger: Ledger, whole: WholeRun, others: WholeRun, texts: Mapping[str, str], places: Sequence[int]
) -> list[PacketRecord]:
    """`whole` has the nodes at those places, as far as they are made."""
    tries = candidates_of(whole, others, ledger.texts.read_all)
    made = {name: node for name, node in whole.nodes.items() if node.step.packet and node.step.is_listed}
    run_ids = {name: run_id for name, node in made.items() if (run_id := _run_of(node, whole))}
    runs = {run.id: run for run in ledger.reads.heads(run_ids.values())}
    deliveries = ledger.deliveries.shown(runs) if whole.run.deliveries is not None else {}
    rows = [
        _packet(node, whole, texts, tries.get(name, []), runs.get(run_ids.get(name, "")))
        for name, node in made.items()
    ]
    later = unmade_packets(whole, ledger.texts.read, places)
    rows += [_unstarted(packet, whole, item) for packet, item in later]
    return [
        row.model_copy(update={"number": place + 1, "delivery": deliveries.get(row.run_id or "")})
        for row, place in zip(rows, places, strict=False)
    ]


def _attempts(whole: WholeRun, setup: Setup | None) -> list[AttemptRecord]:
    return [attempt_record(a, whole.steps[a.step], setup) for a in whole.attempts if setup and a.paid]


def packets_at(ledger: Ledger, run_id: str, places: Sequence[int]) -> list[PacketRecord]:
    """The places rise, from 0. Those beyond the last packet give nothing."""
    part = ledger.reads.part(run_id, "packets", "", places)
    others = ledger.reads.part(run_id, "others", "", _LATEST_UNPAID) if with_tries(part) else part
    return _packets(ledger, part, others, ledger.texts.read_to_show(_of_steps(part)), places)


def attempts_of(ledger: Ledger, run_id: str, window: range) -> Page[AttemptRecord]:
    part = ledger.reads.part(run_id, "", "calls", window)
    following = str(window.stop) if window.stop < part.run.calls else None
    return Page[AttemptRecord](items=_attempts(part, setup_in(ledger, part.state)), next_cursor=following)


def overview_of(ledger: Ledger, run_id: str, *, brief: bool = False) -> Receipt:
    part = _brief_batch(ledger, run_id) if brief else None
    part = part or ledger.reads.part(run_id, "others", "chores", _LATEST_UNPAID)
    overview = _receipt(ledger, part, is_whole=False)
    return overview.model_copy(update=_usages(running_total(part.run), overview.chain))


def _brief_batch(ledger: Ledger, run_id: str) -> WholeRun | None:
    """Without all that grows with its items. Its output is only the summary, which is the last node's."""
    part = ledger.reads.part(run_id, "others", "", range(-1, 0))
    if not _terms(ledger, part).job.for_each:
        return None
    summaries = (n for n in part.nodes.values() if isinstance(n.step, Summary) and not n.step.partial)
    output = next((node.accepted_text for node in summaries), None)
    data = None if "gist" in part.state.model_fields_set else part.state.data  # Format 1 kept no gist.
    return replace(part, nodes={}, state=part.state.model_copy(update={"output": output, "data": data}))


def receipt_of(ledger: Ledger, run_id: str) -> Receipt:
    return _receipt(ledger, ledger.reads.whole(run_id), is_whole=True)


def _batch(ledger: Ledger, run: StoredRun) -> BatchPlace | None:
    if not (run.batch and isinstance(step := ledger.reads.starter(run), ItemStep)):
        return None
    return BatchPlace(run_id=run.batch, packet_id=step.packet.packet_id, item=step.item.values)


def _receipt(ledger: Ledger, whole: WholeRun, *, is_whole: bool) -> Receipt:
    state, setup = whole.state, setup_in(ledger, whole.state)
    named = _of_run(whole)
    read = ledger.texts.read_all if is_whole else ledger.texts.read_to_show
    texts = read(named)
    if (combined := _combined(whole, texts)) and combined.patch:
        named[combined.patch] = "the patch"
        texts |= read({combined.patch} - texts.keys())
    typed = [state.data, *(node.outcome.data for node in whole.nodes.values() if node.outcome)]
    too_deep = depth_notices([texts[digest] for digest in typed if digest and digest in texts])
    notices = [*filter(None, [_loss_of(named, texts)]), *whole.notices, *too_deep]
    terms, attempts = _terms(ledger, whole), _attempts(whole, setup)
    packets = []
    if is_whole:
        packets = _packets(ledger, whole, whole, texts, range(packet_count(whole, ledger.texts.read)))
    if setup and setup.job.for_each and is_whole:
        windows = (range(start, start + _CALLS_A_READ) for start in range(0, whole.run.calls, _CALLS_A_READ))
        parts = (ledger.reads.part(whole.run.id, "", "calls", calls) for calls in windows)
        attempts = [attempt for part in parts for attempt in _attempts(part, setup)]
    is_unfinished = (
        whole.run.failure and (whole.run.has_patch or terms.job.revises) and not terms.job.for_each
    )
    work = work_so_far(ledger, whole.run.id, with_paths=False) if is_unfinished else None
    notices += left_out(work) if work else []
    pin, spec = terms.workspace, terms.job.workspace
    source = {"path": spec.path, "repo": spec.repo} if spec else {}
    target = terms.target if spec and not spec.repo else None
    chain = terms.revision.chain if terms.revision else []
    return Receipt(
        **run_fields(whole.run) | _waiting(ledger, whole),
        task=terms.job.task,
        labels=terms.job.labels,
        is_evaluation=eval_of(terms.job) is not None,
        roles=state.roles,
        asked=asked_of(whole.run, terms),
        batch=_batch(ledger, whole.run),
        workspace=WorkspaceRecord(
            digest=pin.digest,
            commit=pin.commit,
            is_past=bool(pin.at),
            folder=target.folder if target else "",
            **source,
        )
        if pin
        else None,
        output=texts.get(state.output) if state.output else None,
        unfinished_patch=(work.patch or None) if work else None,
        packets=packets,
        data=_parsed(state.data, texts),
        agents={name: agent.digest for name, agent in setup.agents.items()} if setup else {},
        reused=[
            node.step.packet_id or node.step.stage
            for node in whole.nodes.values()
            if node.outcome and node.outcome.reused
        ],
        staffing=setup.staffing if setup else [],
        decisions=setup.decisions if setup else [],
        **_checks(whole, texts),
        attempts=attempts,
        told=[
            ToldRecord(text=each.text, packet_id=each.packet_id, at=moment(each.at)) for each in whole.told
        ],
        revises=terms.job.revises,
        instruction=terms.revision.instruction if terms.revision else None,
        chain=chain,
        onto=terms.revision.onto if terms.revision else None,
        **_usages(total_usage(attempt.usage for attempt in attempts), chain),
        notices=notices,
        delivery=_delivery(ledger, whole),
        webhooks=ledger.webhooks.of_run(whole.run.id) if terms.job.callback_url else [],
    )


def _delivery(ledger: Ledger, whole: WholeRun) -> DeliveryRecord | None:
    run = whole.run
    return ledger.deliveries.shown([run.id]).get(run.id) if run.delivery else frozen_delivery(run)


def _usages(own: Usage, chain: Sequence[EarlierRun]) -> dict[str, Any]:
    together = total_usage([*(earlier.usage for earlier in chain), own]) if chain else None
    return {"usage": own, "chain_usage": together}


def _waiting(ledger: Ledger, whole: WholeRun) -> dict[str, object]:
    if whole.run.finished_at:
        return {}
    stored = ledger.reads.stored_summary(whole.run.id)
    # The run may have moved since `whole` was read, and the receipt must not run ahead of its content.
    return status_fields(replace(stored, run=whole.run)) if stored.run.names == whole.run.names else {}
