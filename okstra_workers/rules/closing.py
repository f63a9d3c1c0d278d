"""From finished packets to the verifiers: combining patches, gates, the synthesis and the critic."""

from okstra_workers.model.base import digest_of
from okstra_workers.model.checks import Check
from okstra_workers.model.receipt import RoundVerdict
from okstra_workers.model.step import Change, Review
from okstra_workers.rules import conflicts, questions, rounds, steps
from okstra_workers.rules.failures import failure
from okstra_workers.rules.judge import failure_code, gate_verdict
from okstra_workers.rules.plans import last_packets
from okstra_workers.rules.run import Run, extended, final_packets, patches_of


def after_packets(run: Run) -> Change:
    packets = run.packets.values()
    if collision := next(
        (node.outcome.collision for node in packets if node.outcome and node.outcome.collision), None
    ):
        return conflicts.resolve(run, collision)
    if not final_packets(packets):
        first = next(iter(packets))
        assert first.outcome
        message = f"No packet completed. {first.step.title} failed. {first.outcome.message}"
        return Change(end=failure(failure_code(first.step, first.outcome), message))
    if patches_of(packets):
        step = steps.combine_step(list(run.packets), run.state.round)
        return Change(state=run.moved(phase="combine").state, steps=[step])
    return _to_gates(run.moved(combined=None))


def after_combine(run: Run) -> Change:
    outcome = run.nodes[steps.COMBINE_NODE].outcome
    assert outcome
    if outcome.collision:
        return conflicts.resolve(run, outcome.collision)
    stored = outcome.model_dump_json()
    return extended(_to_gates(run.moved(combined=digest_of(stored))), texts=[stored])


def _to_gates(run: Run) -> Change:
    names = dict.fromkeys(run.setup.job.gates)
    gates = [steps.gate_step(name, run.patched_work, run.state.round) for name in names]
    return Change(state=run.moved(phase="gates").state, steps=gates) if gates else _to_synthesis(run)


def after_gates(run: Run) -> Change:
    outcomes = {name: run.nodes[steps.gate_node(name)].outcome for name in run.setup.job.gates}
    runs = {name: outcome.gate for name, outcome in outcomes.items() if outcome and outcome.gate}
    assert len(runs) == len(outcomes), "a gate has not run"
    if all(ran.passed for ran in runs.values()):
        return _to_synthesis(run)
    # Code has decided, so neither a synthesis nor a verifier is paid for.
    verdict = RoundVerdict(
        round=run.state.round,
        decided_by="gates",
        status="failed",
        failed_packet_ids=list(dict.fromkeys(patch.packet_id for patch in patches_of(run.packets.values()))),
        checks=[
            Check(check_id=f"gate:{name}", status="passed" if ran.passed else "failed", evidence=ran.output)
            for name, ran in runs.items()
        ],
        issues=[gate_verdict(name, ran) for name, ran in runs.items() if not ran.passed],
    )
    output = _joined_handoffs(run)
    return extended(
        rounds.after_verdict(run.moved(output=digest_of(output), data=None), verdict), texts=[output]
    )


def _joined_handoffs(run: Run) -> str:
    final = final_packets(run.packets.values())
    if len(final) == 1:
        return run.text(final[0].step.node)
    output = ""  # grown in place: a large run's sections would take as much room again
    for node in final:
        assert node.step.packet
        gap = "\n\n" if output else ""
        output += f"{gap}## {node.step.packet.packet_id}\n\n{run.text(node.step.node).strip()}"
    return output


def _last_data(run: Run) -> str | None:
    """With no synthesis, the job's schema was given to its one last packet."""
    if run.setup.job.output_schema is None:
        return None
    (last,) = last_packets([node.step.packet for node in run.packets.values() if node.step.packet])
    outcome = run.nodes[steps.packet_node(last.packet_id)].outcome
    return outcome.data if outcome else None


def _to_synthesis(run: Run) -> Change:
    job, state = run.setup.job, run.state
    if not job.synthesize:
        return _with_output(run, _joined_handoffs(run), _last_data(run))
    # The last synthesis drew on handoffs that are now superseded, so only its verdict carries over.
    judged = state.verdicts and run.verdict(len(state.verdicts)).decided_by != "gates"
    review = Review(verdict=state.verdicts[-1]) if judged else None
    step = steps.synthesis_step(run.setup, run.checked_work, state.round, review)
    return Change(state=run.moved(phase="synthesis").state, steps=[step])


def after_synthesis(run: Run) -> Change:
    outcome = run.nodes[steps.SYNTHESIS_NODE].outcome
    return _with_output(run, run.text(steps.SYNTHESIS_NODE), outcome.data if outcome else None)


def _with_output(run: Run, text: str, data: str | None) -> Change:
    if data:
        text = run.read(data)  # it must stay JSON, so its assumptions are on the receipt alone
    elif assumptions := questions.assumptions(run.setup.decisions):
        text = "\n".join([text.rstrip(), "", "## Assumptions", "", *(f"- {line}" for line in assumptions)])
    run, critic = run.moved(output=digest_of(text), data=data), run.setup.critic
    if not run.setup.job.verify:
        change = Change(state=run.state, end="unverified")
    elif critic:
        step = steps.critic_step(run.setup, critic, _judged_work(run), run.state.round)
        change = Change(state=run.moved(phase="critic").state, steps=[step])
    else:
        change = to_verifiers(run)
    return extended(change, texts=[text])


def _judged_work(run: Run) -> list[str]:
    return [*run.checked_work, *([steps.SYNTHESIS_NODE] if run.setup.job.synthesize else [])]


def to_verifiers(run: Run) -> Change:
    inputs = [*_judged_work(run), *([steps.CRITIC_NODE] if run.setup.critic else [])]
    votes = steps.vote_steps(run.setup, inputs, run.state.round)
    return Change(state=run.moved(phase="verify").state, steps=votes, chord=[vote.node for vote in votes])
