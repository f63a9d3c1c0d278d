"""LangGraph with SQLite checkpoints. Each chain is a subgraph, since a flat graph runs in waves."""

import operator
import os
import uuid
from typing import Annotated, TypedDict

from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, StateGraph
from langgraph.types import Send

from benchmarks.peers import work


class Outputs(TypedDict):
    outputs: Annotated[list, operator.add]


class Link(TypedDict):
    text: str


def one_chain(names):
    graph, previous = StateGraph(Outputs), START
    for position, name in enumerate(names):

        def step(state, name=name):
            output = work.unit((state or {}).get("text", work.PROMPT), name)
            return {"outputs": [output]} if name == names[-1] else {"text": output}

        graph.add_node(f"unit{position}", step, input_schema=Link).add_edge(previous, f"unit{position}")
        previous = f"unit{position}"
    return graph


def graph_of(chains):
    if len(chains) == 1:
        return one_chain(chains[0])
    graph = StateGraph(Outputs)
    if all(len(names) == 1 for names in chains):
        graph.add_node("unit", lambda job: {"outputs": [work.unit(*job)]})
        sends = [Send("unit", (work.PROMPT, name)) for (name,) in chains]
        return graph.add_conditional_edges(START, lambda _: sends, ["unit"])
    for number, names in enumerate(chains):
        graph.add_node(f"chain{number}", one_chain(names).compile()).add_edge(START, f"chain{number}")
    return graph


def prepare(chains, saver):
    graph = graph_of(chains).compile(saver)
    thread = {"thread_id": uuid.uuid4().hex}
    config = {"configurable": thread, "max_concurrency": work.SLOTS, "recursion_limit": 100}
    return lambda: graph.invoke({"outputs": []}, config, durability="sync")["outputs"]


if __name__ == "__main__":
    with SqliteSaver.from_conn_string(f"{os.environ['HOME']}/langgraph.sqlite") as saver:
        work.serve(lambda chains: prepare(chains, saver))
