"""One of the job's gates, run on all patches together."""

from okstra_workers.model.checks import Check
from okstra_workers.model.codes import FailureCode
from okstra_workers.model.job import checks_of, job_gates
from okstra_workers.model.receipt import RoundVerdict
from okstra_workers.model.step import Outcome, gate_capability
from okstra_workers.rules.kinds import redo
from okstra_workers.rules.kinds.environment import capability_for_checks
from okstra_workers.rules.kinds.packet_gate import gate_verdict
from okstra_workers.rules.kinds.synthesis import joined_handoffs
from okstra_workers.rules.run import DONE, Move, Run, gate_node
from okstra_workers.rules.step import Change, Done, Finished, Step, Tools, patches_of


class JobGate(Step):
    kind = stage = "gate"
    titled = "Gate '{step.gate}'"
    fails_as = FailureCode.GATE_UNAVAILABLE

    gate: str

    def perform(self, tools: Tools) -> Done:
        return tools.run_gate(self.gate)

    def judge(self, finished: Finished) -> Change:
        """That it ran is enough for the step. `conclude` weighs how."""
        patches = self.patches(finished.inputs)
        return Change(outcome=Outcome(status="accepted", gate=finished.findings.gate, patches=patches))


def begin(run: Run) -> Change | Move:
    needs, round_, job = run.patched_work, run.state.round, run.setup.job
    capabilities = {name: gate_capability(name) for name in job.gates}
    capabilities |= dict.fromkeys(checks_of(job), capability_for_checks(run.setup))
    steps = [
        JobGate(node=gate_node(name), gate=name, round=round_, needs=needs, capability=capability)
        for name, capability in capabilities.items()
    ]
    return Change(steps=steps) if steps else DONE


def conclude(run: Run) -> Move:
    runs = {name: ran for name in job_gates(run.setup.job) if (ran := run.outcome(gate_node(name)).gate)}
    assert runs.keys() == set(job_gates(run.setup.job)), "a gate has not run"
    if all(ran.passed for ran in runs.values()):
        return DONE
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
    run.update(output=run.keep(joined_handoffs(run)), data=None)
    return redo.after_verdict(run, verdict)
