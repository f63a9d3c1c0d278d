"""A gate before any patch. No model is paid until a worker has shown that it can run, and how it does."""

from collections.abc import Mapping

from okstra_workers.model.checks import Trial
from okstra_workers.model.job import access_of, checks_of, configured_gates
from okstra_workers.model.pins import GatePin
from okstra_workers.model.step import Preflight, capability_for_gate
from okstra_workers.rules.kinds.environment import SetupStep, capability_for_checks
from okstra_workers.rules.run import DONE, Move, Run
from okstra_workers.rules.step import Change, Done, Tools
from okstra_workers.views.format import clipped
from okstra_workers.views.printed import without_colours
from okstra_workers.views.proof import baseline_sentence

_ADVICE = {
    "refuse": "It must pass afterwards. To accept the tests that fail already, use --known-failures allow.",
    "allow": "These may go on failing.",
}


class GateSetup(SetupStep):
    kind = "setup"
    resumed_anew_in = "preflight"

    gate: str
    with_baseline: bool = False

    @property
    def title(self) -> str:
        return f"The {'baseline' if self.with_baseline else 'set-up'} of gate '{self.gate}'"

    def perform(self, tools: Tools) -> Done:
        return tools.try_gate(self.gate, with_baseline=self.with_baseline)


def capability_names(pins: Mapping[str, GatePin]) -> dict[str, str]:
    return {pin.capability: f"gate '{name}' as `{clipped(pin.command, 200)}`" for name, pin in pins.items()}


def _last_words(baseline: Trial) -> str:
    """With no test to name, this may show the person at once that the environment is at fault."""
    lines = [line.strip() for line in without_colours(baseline.output).splitlines() if line.strip()]
    return f"Its output ends: {' / '.join(clipped(line, 200) for line in lines[-2:])}" if lines else ""


def begin(run: Run) -> Change | Move:
    setup, writes = run.setup, access_of(run.setup.job) == "write"
    capabilities = {name: capability_for_gate(setup, name) for name in configured_gates(run.request.job)}
    capabilities |= dict.fromkeys(checks_of(setup.job) if writes else (), capability_for_checks(setup))
    steps = [
        GateSetup(node=f"setup:{name}", gate=name, with_baseline=writes, capability=capability)
        for name, capability in capabilities.items()
    ]
    return Change(steps=steps) if steps else DONE


def conclude(run: Run) -> Move:
    pins, baselines = dict[str, GatePin](), {}
    for node in run.nodes.values():
        if not (isinstance(step := node.step, GateSetup) and node.accepted_text):
            continue
        found = Preflight.model_validate_json(run.read(node.accepted_text) or "{}")
        pins |= {step.gate: found.pin} if found.pin else {}
        if baseline := found.baseline:
            baselines[step.gate] = node.accepted_text
            if baseline.passed:
                run.events.append(("baseline", baseline_sentence(step.gate, baseline)))
            else:
                advice = (
                    _ADVICE[run.setup.job.known_failures]
                    if baseline.named("failed")
                    else _last_words(baseline)
                )
                run.notices.append(f"{baseline_sentence(step.gate, baseline)} {advice}".rstrip())
    run.update_setup(gate_pins=pins, baselines=baselines)
    run.capability_names |= capability_names(pins)
    return DONE
