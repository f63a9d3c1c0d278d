"""DBOS on SQLite in WAL mode: one queued workflow for each chain. A lone chain skips the queue."""

import os
import sqlite3
from contextlib import closing

from dbos import DBOS

from benchmarks.peers import work

QUEUE, POLL_SECONDS = "units", 0.01


@DBOS.step()
def unit(stdin, name):
    return work.unit(stdin, name)


@DBOS.workflow()
def chain(names):
    text = work.PROMPT
    for name in names:
        text = unit(text, name)
    return text


@DBOS.workflow()
def graph(chains):
    handles = [DBOS.enqueue_workflow(QUEUE, chain, names) for names in chains]
    return [handle.get_result(polling_interval_sec=POLL_SECONDS) for handle in handles]


def perform(chains):
    return graph(chains) if chains[1:] else [chain(chains[0])]


if __name__ == "__main__":
    path = f"{os.environ['HOME']}/dbos.sqlite"
    with closing(sqlite3.connect(path)) as database:
        database.execute("PRAGMA journal_mode=WAL")
    url = f"sqlite:///{path}"
    DBOS(config={"name": "peer", "system_database_url": url, "log_level": "WARNING", "enable_otlp": False})
    DBOS.launch()
    DBOS.register_queue(QUEUE, worker_concurrency=work.SLOTS, polling_interval_sec=POLL_SECONDS)
    work.serve(lambda chains: lambda: perform(chains))
    DBOS.destroy()
