"""Whether costs stay flat as a run, and then the ledger, grows."""

import random
from contextlib import closing
from functools import partial
from statistics import mean, median
from string import ascii_lowercase
from unittest import mock

from benchmarks import systems
from benchmarks.measuring import in_turns, require, resident_mb, seconds_of
from benchmarks.systems import OURS, job_of, named, open_fleet
from okstra_workers.jobs.reading import parse_job
from okstra_workers.service.direct import DirectOperations

_SMALL_JOB = parse_job(job_of(named([[0, 0]]), prompt=None))
_PATTERN = "stored-pattern"
_PIPELINED = 500


def large_run(stack, plan):
    """The small run comes before and after the large one, to cancel drift."""
    ours = systems.start(stack, OURS, plan)

    def measure(packets):
        with resident_mb(ours.worker.process.pid, every=0.1) as readings:
            # 10,000 prompts of 2 KB are more than a job may hold.
            return ours.time([[0]] * packets, prompt=None) / packets, readings

    small, large = plan.size((1_000, 10_000), (2, 20))
    (before, small_mb), (each, large_mb), (after, _) = map(measure, (small, large, small))
    return {
        "small s": [mean([before, after])],
        "large s": [each],
        "small MB": [median(small_mb)],
        "large MB": [median(large_mb)],
        "small peak MB": [max(small_mb)],
        "large peak MB": [max(large_mb)],
    }


def store_runs(fleet, count):
    """Submits and cancels one run, and replays those script calls under other ids, with fsync off."""
    with closing(DirectOperations(fleet.url)) as operations, operations.ledger.database.redis() as connection:
        operations.cancel(operations.submit(_SMALL_JOB))  # so that the server has the scripts
        with mock.patch.object(connection, "evalsha", wraps=connection.evalsha) as spy:
            operations.cancel(operations.submit(_SMALL_JOB, run_id=_PATTERN))
        connection.config_set("appendfsync", "no", "auto-aof-rewrite-percentage", 0)
        pipeline = connection.pipeline(transaction=False)
        for number in range(2, count + 1):
            for sha, keys, arguments, *texts in (call.args for call in spy.call_args_list):
                pipeline.evalsha(
                    sha, keys, arguments.replace(_PATTERN.encode(), b"stored-%d" % number), *texts
                )
            if number % _PIPELINED == 0:
                pipeline.execute()
        pipeline.execute()
        connection.config_set("appendfsync", "always")
    last = fleet.client.run(f"stored-{count}").summary()
    require(last.status == "cancelled", f"the last stored run is {last.status}")


def run_command(fleet, config, *arguments):
    done = fleet.cli(*arguments, config=config)
    require(done.returncode == 0, f"{arguments[0]} exited with {done.returncode}: {done.stderr}")
    return done.stdout


def full_ledger(stack, plan):
    def submit(fleet):
        runs = []
        seconds = seconds_of(lambda: runs.append(fleet.client.submit(_SMALL_JOB)))
        runs[0].cancel()
        return seconds

    commands, calls = {}, {}
    for name, count in {"few": plan.size(100, 20), "many": plan.size(100_000, 50)}.items():
        fleet = open_fleet(stack, plan.folder / name)
        store_runs(fleet, count)
        commands[f"status, {name}"] = partial(seconds_of, run_command, fleet, fleet.config(), "status")
        # Start-up is most of the command's time, and would hide a slow query.
        calls[f"list, {name}"] = partial(seconds_of, fleet.client.runs)
        calls[f"submit, {name}"] = partial(submit, fleet)
    in_turns(commands | calls, plan.size(1, 0))
    return in_turns(commands, plan.size(2 * plan.rounds, 1)) | in_turns(calls, plan.size(7 * plan.rounds, 1))


def _prose(draw, words):
    return " ".join("".join(draw.choices(ascii_lowercase, k=draw.randint(2, 9))) for _ in range(words))


def redis_use(stack, plan):
    """Runs of three packets, a synthesis and a verdict. No two calls share a prompt, a reply or a log."""

    def kb_a_call(name, **settings):
        fleet, draw = open_fleet(stack, plan.folder / name), random.Random(1)
        fleet.start_worker(**settings)
        talk = "head -c 12000 /dev/urandom | /usr/bin/base64"

        def calls_of_a_run():
            steps = [{"packet": packet} for packet in "abc"] + [{"stage": "synthesis"}]
            fleet.model.rules(*(step | {"shell": talk, "text": _prose(draw, 400)} for step in steps))
            receipt = fleet.run("a", "b", "c", task=_prose(draw, 40))
            require(receipt.status == "passed", f"the run ended {receipt.status}")
            return len(receipt.attempts)

        def used():
            redis = fleet.server.redis
            return sum(redis.memory_usage(key, samples=0) or 0 for key in redis.scan_iter())

        calls_of_a_run()
        before = used()
        calls = sum(calls_of_a_run() for _ in range(plan.size(20, 1)))
        return [(used() - before) / calls / 1000]

    return {
        "store": kb_a_call("store", store_url=(plan.folder / "objects").as_uri()),
        "Redis": kb_a_call("redis"),
    }
