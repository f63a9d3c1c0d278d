"""Each stage's prompt, with one letter for all that users and models write. The rest is our own text."""

import json
from dataclasses import replace

from okstra_workers.config.settings import ModelSettings
from okstra_workers.jobs.reading import parse_job
from okstra_workers.model.base import digest_of
from okstra_workers.model.checks import GateRun
from okstra_workers.model.job import Packet
from okstra_workers.model.pins import (
    AgentPin,
    AttachmentPin,
    Decision,
    ModelPin,
    Request,
    Roles,
    Staff,
    WorkspacePin,
)
from okstra_workers.model.step import Outcome, Refusal, Review
from okstra_workers.rules import prompts
from okstra_workers.rules.run import COMBINE_NODE, SYNTHESIS_NODE
from okstra_workers.rules.staffing import pin_run
from okstra_workers.rules.step import Node
from okstra_workers.rules.stored_steps import KINDS
from okstra_workers.runtimes.catalog import tools_sentence
from okstra_workers.runtimes.vendor_cli import FIRST_LINE, SYSTEM_PROMPT

CASES = {
    "plain": "a task, and no files",
    "reading": "with a workspace to read",
    "writing": "with write access, a shell command, path rules, a gate and a handoff to build on",
    "repair": "that, after a refused reply",
    "full": "every option: attachments, a settled question, an agent, inputs",
    "worst": "every option, in the repair of a redo after a verdict",
}
_EVERY_OPTION = ("full", "worst")
STAGES = ("packet", "plan", "review", "slots", "team_plan", "synthesis", "critic", "verify", "summary")
_PREAMBLES = {"claude": f"{SYSTEM_PROMPT}\n{FIRST_LINE}", "codex": f"{SYSTEM_PROMPT}\n"}
_CHECKS = [{"checkId": n, "status": s, "evidence": "x"} for n, s in (("c1", "failed"), ("c2", "passed"))]
_TEXTS = (
    "x",
    json.dumps({"status": "failed", "failedPacketIds": ["a"], "checks": _CHECKS, "issues": ["x"]}),
    json.dumps({"packets": [{"packetId": "a", "objective": "x", "doneWhen": ["x"]}]}),
)
X, VERDICT, PLAN = map(digest_of, _TEXTS)
read = {digest_of(text): text for text in _TEXTS}.__getitem__
_AGENTS = {
    "a": AgentPin(name="a", description="x", instructions="x", digest=X),
    "t": AgentPin(name="t", description="x", instructions="x", members=["a"], digest=X),
}


def setup_for(**fields):
    job = parse_job({"task": "x", **fields})
    staff = Staff(roles=Roles(worker="m", lead="m"), models={"m": ModelPin(name="m", runtime="command")})
    bare = Request(job=parse_job({"task": "x"}), staff=staff)
    workspace = WorkspacePin(digest=X) if job.workspace else None
    return pin_run(bare, Staff(), {})[0].model_copy(update={"job": job, "workspace": workspace})


def _setup(stage, case):
    fields = {"roleSlots": [{"slotId": "s", "title": "x", "task": "x"}]} if stage == "slots" else {}
    if case != "plain":
        fields["workspace"] = {"repo": "https://example.com/x", "ref": "x"}
    if case not in ("plain", "reading"):
        fields |= {"access": "write", "writePaths": ["x"], "protectedPaths": ["y"], "gates": ["x"]}
    pins = {"agents": _AGENTS} if case in _EVERY_OPTION or stage in ("slots", "team_plan") else {}
    if case in _EVERY_OPTION:
        fields |= {"criteria": ["x", "y"], "synthesisBrief": "x", "verifierBrief": "x"}
        pins["attachments"] = [
            AttachmentPin(name="x", digest=X, size=1, chunks=[], text=t) for t in (X, None)
        ]
        pins["decisions"] = [Decision(id="q", question="x", answer=None, how="unanswered")]
    return setup_for(**fields).model_copy(update=pins)


def _step(stage, case):
    writes = case not in ("plain", "reading")
    access = "none" if case == "plain" else "write" if writes and stage == "packet" else "read"
    own = {"objective": "x", "done_when": ["x"]}
    if case in _EVERY_OPTION:
        own |= {"agent": "a", "write_paths": ["x"], "gates": ["x"], "expected_output": "x", "inputs": ["x"]}
    fields = {
        "packet": {"packet": Packet(packet_id="b", **own)},
        "team_plan": {"packet": Packet(packet_id="b", **own | {"agent": "t"})},
        "review": {"plan": PLAN},
        "summary": {"sources": [X]},
    }.get(stage, {})
    patch = X if access == "write" else None
    if case in ("repair", "worst"):
        fields["refusal"] = Refusal(reply=X, problems=["x"], patch=patch)
    if case == "worst" and stage in ("packet", "plan", "synthesis"):
        fields["review"] = Review(verdict=VERDICT, rejected=X, patch=patch)
    kind = {"slots": "plan", "review": "plan_review", "verify": "vote"}.get(stage, stage)
    return KINDS[kind](node=stage, model="m", access=access, **fields)


def _inputs(stage, case):
    packet = Packet(packet_id="a", objective="x", done_when=["x"])
    done = Node("a#1", KINDS["packet"](node="packet:a", packet=packet))
    done = replace(done, outcome=Outcome(status="accepted", text=X))
    light = case in ("plain", "reading")
    if stage in ("packet", "team_plan"):
        return [] if light else [done]
    if stage not in ("synthesis", "critic", "verify"):
        return []
    others = [] if stage == "synthesis" else [(SYNTHESIS_NODE, "synthesis", {"text": X})]
    if not light:
        others.append((COMBINE_NODE, "combine", {"patch": X, "changed": ["tests/test_x.py"]}))
        others.append(("gate", "gate", {"gate": GateRun(passed=True, sandboxed=True, output="x")}))
    if case in _EVERY_OPTION and stage == "verify":
        others.append(("critic", "critic", {"text": X}))
    return [done] + [
        Node(
            f"{node}#1",
            KINDS[kind](node=node, gate="x"),
            Outcome(status="accepted", **outcome),
        )
        for node, kind, outcome in others
    ]


def own_texts(stage, case):
    """For each runtime: its system prompt, and the prompt with its sentence on tools."""
    setup, step, inputs = _setup(stage, case), _step(stage, case), _inputs(stage, case)
    models = [
        ModelSettings(runtime="claude", shell_commands=["x"]),
        ModelSettings(runtime="codex", shell_commands=["x"]),
        ModelSettings(runtime="command", command=["x"], shell_commands=["x"]),
    ]
    return [
        _PREAMBLES.get(model.runtime, "")
        + prompts.render(setup, step, inputs, tools_sentence(model, step.access, has_shell=True), read)
        for model in models
    ]
