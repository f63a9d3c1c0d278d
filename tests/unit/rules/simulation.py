"""Drives the pure rules through a whole run, with a dictionary for a ledger."""

from dataclasses import replace

from okstra_workers.model.base import digest_of
from okstra_workers.model.checks import Findings
from okstra_workers.model.pins import ModelPin, Request, Roles, Staff, WorkspacePin
from okstra_workers.model.step import Result, RunState, Tries
from okstra_workers.rules import advance, prompts
from okstra_workers.rules.judge import judge
from okstra_workers.rules.run import Run
from okstra_workers.rules.staffing import pin_run
from okstra_workers.rules.step import Finished, Node
from okstra_workers.service.runs import setup_of

STAFF = Staff(
    roles=Roles(worker="fast", lead="strong"),
    models={name: ModelPin(name=name, runtime="command", reports_cost=True) for name in ("fast", "strong")},
)


class Simulation:
    def __init__(self, job, staff=STAFF):
        self.texts, self.nodes, self.tries = {}, {}, {}
        self.told = []
        self.built_on = {}
        """By step id: the ids of the steps whose outcomes it was given."""
        self.steps, self.notices, self.blocking = [], [], set()
        self.halt = self.end = None
        folder = WorkspacePin(digest="d") if job.workspace and job.workspace.path else None
        request = Request(job=job, staff=staff, workspace=folder)
        self.state = RunState(request=self.store(request.model_dump_json()))
        setup, roles = pin_run(request, Staff(), {})
        self.apply(advance.start(self.state, request, setup, roles, self.texts.__getitem__))

    @property
    def run(self):
        read = self.texts.__getitem__
        return Run(self.state, setup_of(self.state, read), dict(self.nodes), read, self.halt, told=self.told)

    def store(self, text):
        self.texts[digest_of(text)] = text
        return digest_of(text)

    def runnable(self):
        def released(name):
            return self.nodes[name].outcome and name not in self.blocking

        waiting = [] if self.halt else [node for node in self.nodes.values() if not node.outcome]
        return [node for node in waiting if all(map(released, node.step.needs))]

    def inputs(self, node):
        return [self.nodes[name] for name in node.step.needs]

    def prompt(self, node, around=None):
        read = self.texts.__getitem__
        return prompts.render(self.run.setup, node.step, self.inputs(node), "No tools.", read, around)

    def finish(self, node, reply="", error_class=None, findings=None, **facts):
        name, inputs = node.step.node, self.inputs(node)
        self.built_on[node.step_id] = {given.step.node: given for given in inputs}
        self.nodes[name] = replace(node, started=True)
        result = Result(text=None if error_class else self.store(reply), error_class=error_class, **facts)
        tries = self.tries.get(node.step_id, Tries())
        change = judge(
            Finished(
                self.run.setup,
                node.step,
                inputs,
                tries,
                result,
                reply,
                findings or Findings(),
                self.texts.get,
                told=self.told,
            ),
            0.5,
        )
        if change.retry:
            self.tries[node.step_id] = change.retry.tries
        elif change.outcome.status not in ("refused", "gated", "planned"):
            self.nodes[name] = replace(self.nodes[name], outcome=change.outcome)
        if change.halt or (change.outcome and change.outcome.status == "deferred"):
            self.blocking.add(name)
        self.apply(change)

    def advance(self):
        self.apply(advance.next_phase(self.run))

    def resume(self):
        change = advance.reopen(self.run)
        self.halt = self.end = None
        self.tries.clear()
        self.apply(change)

    def apply(self, change):
        for text in change.texts:
            self.store(text if isinstance(text, str) else text.decode())
        self.state = change.state or self.state
        self.halt = self.halt or change.halt
        self.end, self.wait = change.end, change.wait
        self.notices += change.notices
        for step in change.steps:
            self.steps.append(step)
            self.nodes[step.node] = Node(f"{step.node}#{len(self.steps)}", step)
            self.blocking.discard(step.node)
        for name in change.revive:
            self.nodes[name] = replace(self.nodes[name], outcome=None)
            self.blocking.discard(name)
