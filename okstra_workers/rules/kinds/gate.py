"""A gate on all patches together."""

from collections.abc import Mapping

from okstra_workers.model.checks import Check, GateRun
from okstra_workers.model.codes import FailureCode
from okstra_workers.model.receipt import RoundVerdict
from okstra_workers.model.step import Outcome
from okstra_workers.rules.kinds import consent, next_try, redo
from okstra_workers.rules.kinds.environment import capability_for_gate_or_check
from okstra_workers.rules.kinds.packet import StandIn
from okstra_workers.rules.kinds.packet_gate import PacketGate
from okstra_workers.rules.kinds.synthesis import joined_handoffs
from okstra_workers.rules.run import DONE, Move, Run, gate_node
from okstra_workers.rules.step import Change, Done, Finished, Step, Tools, patches_of
from okstra_workers.views.format import listed
from okstra_workers.views.proof import failure_sentence, flaky_notices


class JobGate(Step):
    kind = stage = "gate"
    titled = "Gate '{step.gate}'"
    fails_as = FailureCode.GATE_UNAVAILABLE

    gate: str

    def perform(self, tools: Tools) -> Done:
        return tools.run_gate(self.gate, find_culprits=True)

    def judge(self, finished: Finished) -> Change:
        """That it ran is enough for the step. `conclude` weighs how."""
        ran, patches = finished.findings.gate, self.patches(finished.inputs)
        outcome = Outcome(status="accepted", gate=ran, patches=patches)
        return Change(outcome=outcome, notices=flaky_notices(self.gate, ran))


def begin(run: Run) -> Change | Move:
    steps = [
        JobGate(
            node=gate_node(name),
            gate=name,
            round=run.state.round,
            needs=run.patched_work,
            capability=capability_for_gate_or_check(run.setup, name),
        )
        for name in run.gate_names
    ]
    return Change(steps=steps, presets=_already_run(run)) if steps else DONE


def _already_run(run: Run) -> dict[str, Outcome]:
    """The gates that ran on a packet with the very patches that are to be delivered."""
    patches, found = patches_of(run.packets.values()), dict[str, GateRun]()
    for node in run.packets.values():
        step, outcome = node.step, node.outcome
        if not (node.accepted_text and outcome and outcome.patches == patches):
            continue
        if isinstance(step, PacketGate):
            found |= step.gates_of(outcome)
        elif isinstance(step, StandIn):  # A red one runs again, to find the packets at fault.
            found |= {name: ran for name, ran in step.spare.gates.items() if ran.passed}
    return {
        gate_node(name): Outcome(status="accepted", gate=ran, patches=patches)
        for name, ran in found.items()
        if ran.proof
    }


def conclude(run: Run) -> Move:
    runs = run.gate_runs
    red = {name: ran for name, ran in runs.items() if not ran.passed}
    if not (red or (run.setup.job.test_changes == "refuse" and consent.is_needed(run))):
        return DONE
    # Code has decided, so neither a synthesis nor a verifier is paid for.
    run.update(output=run.keep_joined(joined_handoffs(run)), data=None, gist=None)
    if not red:
        return consent.send_back(run, "gates")
    pairs = [group for ran in red.values() for group in ran.culprits if len(group) > 1]
    verdict = _verdict(run, red)
    blames_one = any(len(group) == 1 for ran in red.values() for group in ran.culprits)
    is_in_doubt = len(verdict.failed_packet_ids) > 1 and not blames_one
    verdict = next_try.sparing(run, verdict) if is_in_doubt else verdict
    return redo.after_verdict(run, verdict, in_order=pairs, is_in_doubt=is_in_doubt)


def _verdict(run: Run, red: Mapping[str, GateRun]) -> RoundVerdict:
    writers = [node.step.packet_id or "" for node in run.writers if node.accepted_text]
    named = {packet for ran in red.values() for group in ran.culprits or [writers] for packet in group}
    issues = [failure_sentence(name, ran) for name, ran in red.items()]
    issues += [
        f"The patches of {listed(group)} make gate '{name}' fail only together."
        for name, ran in red.items()
        for group in ran.culprits
        if len(group) > 1
    ]
    return RoundVerdict(
        round=run.state.round,
        decided_by="gates",
        status="failed",
        failed_packet_ids=[packet for packet in writers if packet in named],
        checks=[
            Check(check_id=f"gate:{name}", status="passed" if ran.passed else "failed", evidence=ran.output)
            for name, ran in run.gate_runs.items()
        ],
        issues=issues,
    )
