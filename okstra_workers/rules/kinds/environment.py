"""The job's environment. No model is paid until a worker has prepared it, and found each check's program."""

import json

from okstra_workers.model.codes import FailureCode
from okstra_workers.model.job import access_of, configured_gates
from okstra_workers.model.pins import Setup
from okstra_workers.model.step import ANY_WORKER, SANDBOX, gate_capability
from okstra_workers.rules.run import DONE, Move, Run
from okstra_workers.rules.step import Change, Done, Step, Tools

_NODE = "environment"


class EnvironmentSetup(Step):
    kind = "environment"
    stage = "setup"
    titled = "Preparing the environment"
    fails_as = FailureCode.GATE_UNAVAILABLE

    def perform(self, tools: Tools) -> Done:
        return tools.try_environment()


def capability_for_checks(setup: Setup) -> str:
    """Where the gates' own set-ups may make the environment, it takes a worker that knows them."""
    return gate_capability(setup.gates[0]) if setup.gates and setup.job.setup is None else SANDBOX


def begin(run: Run) -> Change | Move:
    job, pin = run.setup.job, run.setup.workspace
    chooses = job.setup is None and (job.check or access_of(job) == "write")
    projects, gates = pin.projects if pin and chooses else [], configured_gates(run.request.job)
    if projects or gates:
        run.update_setup(projects=projects, gates=gates)
    if not (job.setup or job.check or projects):
        return DONE
    capability = capability_for_checks(run.setup) if job.setup or job.check or gates else ANY_WORKER
    return Change(steps=[EnvironmentSetup(node=_NODE, capability=capability)])


def conclude(run: Run) -> Move:
    run.update_setup(projects=json.loads(run.text(_NODE)))
    return DONE
