"""Each invariant is broken in a copy of a real ledger, and the audit names it."""

import json
import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
import redis

from okstra_workers.diagnostics.audit import RULES
from okstra_workers.ledger.database import PREFIX, Database
from okstra_workers.model.errors import NotFound
from tests.support.auditing import audited, breaches
from tests.support.fleet import BARE, PATIENCE, Fleet, await_status


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """A fleet that has stopped, the ids of its runs, and what audits saw while it worked."""
    with closing(Fleet(tmp_path_factory.mktemp("audit"))) as fleet, ThreadPoolExecutor(1) as pool:
        worker = fleet.start_worker(slots=8, gates={"check": {"command": ["true"]}})
        project = tmp_path_factory.mktemp("project")
        (project / "file.txt").write_text("text\n")
        fleet.model.rules(
            {"holds": "Escalate.", "stage": "verify", "round": 1, "fail": ["a"]},
            {"holds": "Escalate.", "stage": "verify", "round": 2, "fail": ["a"]},
            {"holds": "Write.", "stage": "packet", "shell": "echo more >> file.txt"},
            {"packet": "slow", "wait": "never"},
        )
        runs = {
            "live": fleet.submit("slow", "next<slow", "other", maxParallel=1),
            "passed": fleet.submit("a", "b<a", task="Escalate.", labels={"team": "x"}),
            "gated": fleet.submit(
                "a", task="Write.", workspace={"path": str(project)}, access="write", gates=["check"]
            ),
            "batch": fleet.submit("a", task="{{n}}", forEach={"items": [{"n": "1"}, {"n": "2"}]}, **BARE),
            "waiting": fleet.submit(approve="plan"),
            "held": fleet.submit(
                "a", workspace={"repo": "http://127.0.0.1:9/a/b"}, access="write", deliver=True
            ),
        }
        ending = pool.submit(lambda: [runs[n].wait(PATIENCE).status for n in ("passed", "gated", "batch")])
        alarms = breaches(fleet.url)
        while not ending.done():
            alarms += breaches(fleet.url)
        assert ending.result() == ["passed", "passed", "unverified"]
        await_status(runs["waiting"], "waiting")
        fleet.model.await_calls(packet="slow")
        worker.kill()
        yield fleet, {name: run.run_id for name, run in runs.items()}, alarms


class Copy:
    def __init__(self, fleet, ids):
        self.fleet, self.ids, self.url = fleet, ids, fleet.url.removesuffix("0") + "1"
        self.redis = redis.Redis.from_url(self.url)
        self.redis.flushdb()
        copying = fleet.server.redis.pipeline()
        for key in fleet.server.redis.keys("okstra:*"):
            copying.copy(key, key, destination_db=1)
        copying.execute()

    def key(self, run, part):
        return f"{PREFIX}run:{self.ids[run]}:{part}"

    def get(self, run, part, field):
        return json.loads(self.redis.hget(self.key(run, part), field))

    def edit(self, run, part, field, /, **changes):
        self.redis.hset(self.key(run, part), field, json.dumps(self.get(run, part, field) | changes))

    def drop(self, run, part, field):
        assert self.redis.hdel(self.key(run, part), field)

    def attempt(self, run):
        return self.redis.lindex(self.key(run, "calls"), 0).decode()

    def state(self, run):
        return self.get(run, "head", "state")

    def handoff(self):
        return self.get("passed", "outcomes", "packet:b#2")["text"]

    def found(self):
        return {finding.rule: finding.run_ids for finding in audited(self.url).breaches}


@pytest.fixture
def ledger(original):
    copy = Copy(*original[:2])
    with closing(copy.redis):
        yield copy


def blob(digest):
    return f"{PREFIX}blob:{digest}"


def failing_vote(c):
    c.edit("passed", "outcomes", "vote:3:0#1", text=c.get("passed", "outcomes", "vote:1:0#1")["text"])


def stale_input(c):
    inputs = c.redis.hget(c.key("passed", "inputs"), "packet:b#1")
    c.redis.hset(c.key("passed", "inputs"), "packet:b#2", inputs)


def lost_decision(c):
    c.edit("waiting", "head", "run", person=None)


def lost_backlog(c):
    c.redis.delete(*c.redis.keys(c.key("live", "ready:*")))


def lost_prompt(c):
    c.redis.delete(blob(c.get("passed", "attempts", c.attempt("passed"))["prompt"]))


def failed_gate(c):
    c.edit("gated", "outcomes", "gate:check#1", gate={"passed": False, "sandboxed": False})


def failed_item(c):
    item = c.redis.lindex(c.key("batch", "items"), 0).decode()
    c.ids = c.ids | {"item": item}
    c.edit("item", "head", "run", status="failed")


def failing_verdict(c):
    c.edit("passed", "head", "state", verdicts=c.state("passed")["verdicts"][:2])


def unheard_instruction(c):
    c.edit("passed", "head", "run", toldTo=[""])
    c.redis.hset(c.key("passed", "told"), 1, '{"text": "Use tabs."}')


DAMAGE = [
    ("unearned_pass", "passed", unheard_instruction),
    ("damaged_record", "passed", lambda c: c.edit("passed", "head", "run", toldTo=[""])),
    ("damaged_record", "passed", lambda c: c.redis.hset(c.key("passed", "head"), "run", b"{\xff")),
    ("damaged_record", "passed", lambda c: c.redis.hset(c.key("passed", "steps"), "packet:a#1", "[1]")),
    ("damaged_record", "passed", lambda c: c.redis.set(c.key("passed", "attempts"), "text")),
    ("damaged_record", "passed", lambda c: c.redis.delete(c.key("passed", "head"))),
    ("damaged_record", "passed", lambda c: c.drop("passed", "specs", "packet:a#1")),
    ("missing_result", "passed", lambda c: c.drop("passed", "outcomes", "synthesis#3")),
    ("missing_result", "passed", lambda c: c.edit("passed", "outcomes", "synthesis#3", text="sha256:0")),
    ("missing_text", "passed", lost_prompt),
    (
        "corrupt_text",
        "passed",
        lambda c: c.redis.set(blob(c.state("passed")["request"]), zlib.compress(b"x")),
    ),
    ("corrupt_text", "passed", lambda c: c.redis.set(blob(c.state("passed")["setup"]), b"not compressed")),
    ("open_attempt", "passed", lambda c: c.edit("passed", "attempts", c.attempt("passed"), status="running")),
    ("unearned_pass", "passed", lambda c: c.edit("passed", "head", "state", verdicts=[])),
    ("unearned_pass", "passed", failing_verdict),
    ("unearned_pass", "passed", failing_vote),
    ("unearned_pass", "gated", failed_gate),
    ("unearned_pass", "batch", failed_item),
    ("second_escalation", "passed", lambda c: c.edit("passed", "specs", "packet:a#1", mode="escalation")),
    ("extra_round", "passed", lambda c: c.edit("passed", "specs", "packet:a#1", round=4)),
    ("wrong_total", "passed", lambda c: c.edit("passed", "attempts", c.attempt("passed"), usage={})),
    ("wrong_total", "batch", lambda c: c.edit("batch", "head", "run", usage={"costUsd": 9})),
    ("wrong_counter", "passed", lambda c: c.edit("passed", "head", "run", calls=1)),
    ("wrong_counter", "live", lambda c: c.edit("live", "head", "run", count={})),
    ("superseded_input", "passed", stale_input),
    ("orphaned_reservation", "passed", lambda c: c.redis.sadd(c.key("passed", "held"), "ghost")),
    ("orphaned_reservation", "live", lambda c: c.redis.sadd(c.key("live", "paying"), "ghost")),
    ("orphaned_reservation", None, lambda c: c.redis.zadd(f"{PREFIX}leases", {"ghost": 1})),
    ("orphaned_reservation", None, lambda c: c.redis.sadd(f"{PREFIX}account:any:held", "ghost")),
    ("orphaned_reservation", None, lambda c: c.redis.hset(f"{PREFIX}accounts", "any", '{"probe": "ghost"}')),
    ("stuck_run", "live", lambda c: c.redis.delete(f"{PREFIX}leases")),
    ("stuck_run", "live", lost_backlog),
    ("stuck_run", "waiting", lost_decision),
    ("stuck_delivery", "held", lambda c: c.redis.delete(c.key("held", "to-deliver"))),
    ("damaged_record", "held", lambda c: c.edit("held", "delivery", "record", order="{}")),
    ("wrong_index", "passed", lambda c: c.redis.delete(*c.redis.keys(f"{PREFIX}runs:label:*"))),
    ("wrong_index", "live", lambda c: c.redis.zadd(f"{PREFIX}runs:status:passed", {c.ids["live"]: 1})),
    ("wrong_index", "live", lambda c: c.redis.zadd(f"{PREFIX}runs:person", {c.ids["live"]: 1})),
    ("wrong_index", None, lambda c: c.redis.zadd(f"{PREFIX}runs", {"ghost": 1})),
    ("wrong_references", "passed", lambda c: c.redis.srem(c.key("passed", "texts"), c.handoff())),
    ("wrong_references", None, lambda c: c.redis.hincrby(f"{PREFIX}blobs", c.handoff())),
    ("wrong_references", None, lambda c: c.redis.set(blob("sha256:0"), "leaked")),
    ("wrong_references", None, lambda c: c.redis.hset(f"{PREFIX}objects", "sha256:0", "redis/0.0 1")),
    ("stray_object", None, lambda c: c.redis.set(f"{PREFIX}object:redis/{'0' * 64}.0", "forgotten")),
]


@pytest.mark.parametrize(("rule", "run", "damage"), DAMAGE, ids=[rule for rule, *_ in DAMAGE])
def test_a_broken_invariant_is_named_with_its_run(ledger, rule, run, damage):
    damage(ledger)
    assert ledger.found().get(rule) == ([ledger.ids[run]] if run else [])


def test_every_invariant_is_broken_above():
    assert {rule for rule, *_ in DAMAGE} == RULES.keys() - {"waits_for_person"}


def test_a_fleet_at_work_raises_no_alarm(original):
    assert original[2] == []


def test_dropped_snapshots_and_logs_are_no_breach(ledger):
    for key in ledger.redis.keys(f"{PREFIX}run:*:bulk"):
        for digest in map(bytes.decode, ledger.redis.smembers(key)):
            if not ledger.redis.hincrby(f"{PREFIX}blobs", digest, -1):
                ledger.redis.hdel(f"{PREFIX}blobs", digest)
                ledger.redis.delete(blob(digest))
    assert ledger.redis.delete(*ledger.redis.keys(f"{PREFIX}run:*:bulk"), f"{PREFIX}workers") > 1
    assert ledger.found() == {}


def test_a_run_that_is_half_pruned_is_no_breach(ledger):
    with closing(Database(ledger.url)) as store:
        for stage in ("close", "hide", "clear"):
            store.call("prune", stage=stage, run=ledger.ids["batch"], before=2**50, indexes=[])
            assert ledger.found() == {}
    assert not ledger.redis.exists(ledger.key("batch", "head"))


def test_one_run_is_checked_with_its_items_and_nothing_else(ledger):
    ledger.edit("passed", "head", "run", calls=1)
    found = audited(ledger.url, ledger.ids["batch"])
    assert (found.runs, found.findings) == (3, [])
    with pytest.raises(NotFound):
        audited(ledger.url, "absent")


def test_a_run_that_waits_for_a_person_is_only_a_to_do(ledger):
    done = ledger.fleet.cli("audit", "--url", ledger.url)
    assert done.returncode == 0, done.stdout + done.stderr
    assert f"{ledger.ids['waiting']}: It waits for approval." in done.stdout
    assert done.stdout.endswith("Checked 8 runs: no breach.\n")


def test_a_breach_in_one_run_is_its_state_and_in_two_a_defect(ledger):
    for run in ("passed", "gated"):
        ledger.edit(run, "head", "run", calls=99)
    stale_input(ledger)
    done = ledger.fleet.cli("audit", "--url", ledger.url)
    assert done.returncode == 1
    assert "Defect in 2 runs: wrong_counter." in done.stdout
    assert f"State of run {ledger.ids['passed']}: superseded_input." in done.stdout
    alone = ledger.fleet.cli("audit", ledger.ids["gated"], "--json", "--url", ledger.url)
    (finding,) = json.loads(alone.stdout)["findings"]
    assert (alone.returncode, finding["rule"], finding["kind"]) == (1, "wrong_counter", "state")


def test_the_api_is_refused_with_the_way_out(ledger):
    done = ledger.fleet.cli("audit", "--url", f"http://127.0.0.1:{ledger.fleet.server.port}")
    assert (done.returncode, "Redis's URL" in done.stderr) == (2, True)
