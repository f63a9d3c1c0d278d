"""What holds for any graph, any replies and any order of finishing."""

import json
from collections import Counter

from hypothesis import event, given, seed, settings
from hypothesis import strategies as st

from okstra_workers.contracts.job import Job, Packet
from okstra_workers.contracts.receipt import Failure
from okstra_workers.pipeline.run import accepted_text
from okstra_workers.pipeline.verdicts import checklist
from tests.pipeline.simulation import Simulation

MOST_MOVES = 2000
GOOD = "Done.\nSTATUS: COMPLETED"
BAD = ["", "**", "<tool_call>{}</tool_call>", "No.\nSTATUS: FAILED", '{"status": "passed"']
ERRORS = ["crashed", "overloaded", "worker_lost", "timeout", "refusal"]


@st.composite
def graphs(draw):
    names = [f"p{number}" for number in range(draw(st.integers(1, 6)))]
    graph = [
        Packet(
            packet_id=name,
            objective="Work.",
            done_when=["Worked"],
            needs=[earlier for earlier in names[:index] if draw(st.booleans())],
            required=draw(st.sampled_from([True, True, False])),
        )
        for index, name in enumerate(names)
    ]
    return draw(st.permutations(graph))


def verdict(random, wanted):
    failed = [name for name in [*wanted.packet_ids, "synthesis"] if random.random() < 0.5]
    failed = failed if random.random() < 0.85 else []
    checks = [{"checkId": name, "status": "passed", "evidence": "Seen."} for name in wanted.required]
    return json.dumps(
        {"status": "failed" if failed else "passed", "failedPacketIds": failed, "checks": checks}
    )


def play(simulation, graph, random, trouble):
    for move in range(MOST_MOVES):
        if simulation.end:
            return
        if not (runnable := simulation.runnable()):
            simulation.advance()
            continue
        node = random.choice(runnable)
        assert simulation.run.setup.job.task in simulation.prompt(node)
        if random.random() < trouble / 2:
            simulation.finish(node, error_class=random.choice(ERRORS))
        elif random.random() < trouble:
            simulation.finish(node, random.choice(BAD))
        elif node.step.stage == "plan":
            simulation.finish(node, json.dumps({"packets": [packet.model_dump() for packet in graph]}))
        elif node.step.stage == "verify":
            wanted = checklist(simulation.run.setup.job, simulation.inputs(node))
            simulation.finish(node, verdict(random, wanted))
        else:
            simulation.finish(node, f"Move {move}. {GOOD}")
    raise AssertionError("the run did not end")


def check(simulation):
    escalations = Counter(step.node for step in simulation.steps if step.mode == "escalation")
    assert set(escalations.values()) <= {1}
    assert all(name.startswith("packet:") for name in escalations)
    assert len(simulation.state.verdicts) <= 3
    assert max(step.round for step in simulation.steps) <= 3

    run = simulation.run
    finished = simulation.end in ("passed", "unverified")
    # An old synthesis or vote stays on record after a redo. It is current only in its own round.
    current = [n for n in run.nodes.values() if n.step.packet or n.step.round == run.state.round]
    for node in filter(accepted_text, current):
        for name, given_input in simulation.built_on[node.step_id].items():
            assert run.nodes[name] == given_input, f"{node.step_id} is built on a superseded {name}"
    if finished:
        assert all(accepted_text(node) or not node.step.packet.required for node in run.packets.values())
        assert not run.setup.job.synthesize or run.nodes["synthesis"].step.round == run.state.round
    if simulation.end == "passed":
        assert run.verdict(run.state.round).status == "passed"


@seed(20261225)
@settings(max_examples=400, deadline=None, database=None)
@given(
    graph=graphs(),
    planned=st.booleans(),
    synthesize=st.booleans(),
    verify=st.sampled_from([True, True, True, False]),
    trouble=st.sampled_from([0, 0.1, 0.3, 0.6]),
    resumes=st.integers(0, 3),
    random=st.randoms(use_true_random=True),
)
def test_every_run_ends_within_the_ladders(graph, planned, synthesize, verify, trouble, resumes, random):
    job = Job(task="The task.", packets=[] if planned else graph, synthesize=synthesize, verify=verify)
    simulation = Simulation(job)
    play(simulation, graph, random, trouble)
    check(simulation)
    for _ in range(resumes):
        if isinstance(simulation.end, Failure) and simulation.end.resumable:
            kept = {name: node for name, node in simulation.nodes.items() if accepted_text(node)}
            simulation.resume()
            assert all(simulation.nodes[name] == node for name, node in kept.items())
            play(simulation, graph, random, trouble)
            check(simulation)
    event(getattr(simulation.end, "code", simulation.end) + f" in round {simulation.state.round}")
