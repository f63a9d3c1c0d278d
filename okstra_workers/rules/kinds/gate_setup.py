"""A gate's set-up. No model is paid until some worker has shown that it can run each gate."""

from okstra_workers.model.codes import FailureCode
from okstra_workers.model.job import configured_gates
from okstra_workers.model.step import gate_capability
from okstra_workers.rules.run import DONE, Move, Run
from okstra_workers.rules.step import Change, Done, Step, Tools


class GateSetup(Step):
    kind = stage = "setup"
    titled = "The set-up of gate '{step.gate}'"
    fails_as = FailureCode.GATE_UNAVAILABLE

    gate: str

    def perform(self, tools: Tools) -> Done:
        return tools.try_gate(self.gate)


def begin(run: Run) -> Change | Move:
    steps = [
        GateSetup(node=f"setup:{name}", gate=name, capability=gate_capability(name))
        for name in configured_gates(run.request.job)
    ]
    return Change(steps=steps) if steps else DONE
