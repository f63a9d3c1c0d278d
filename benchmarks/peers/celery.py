"""Plain Celery: chains in a chord. This is the worker's app and, when run, the submitter."""

import os

from celery import Celery, chain, chord

from benchmarks.peers import work

app = Celery("peer", broker=os.environ["BENCH_SERVER"], backend=os.environ["BENCH_SERVER"])
app.conf.broker_pool_limit = work.SLOTS + 4
unit = app.task(work.unit, name="unit")


@app.task(name="gather")
def gather(outputs):
    return outputs


def signature(names):
    first = unit.s(work.PROMPT, names[0])
    return chain(first, *map(unit.s, names[1:])) if names[1:] else first


def perform(chains):
    if len(chains) == 1:
        return [signature(chains[0]).delay().get(work.PATIENCE, interval=0.005)]
    return chord(map(signature, chains))(gather.s()).get(work.PATIENCE, interval=0.005)


if __name__ == "__main__":
    work.serve(lambda chains: lambda: perform(chains))
