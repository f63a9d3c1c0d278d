import json

import pytest
from standardwebhooks import Webhook, WebhookVerificationError

from okstra_workers.jobs.reading import parse_job
from okstra_workers.ledger.database import PREFIX
from okstra_workers.ledger.webhooks import configured_secrets, new_secret
from okstra_workers.model.errors import InvalidInput, NotFound
from okstra_workers.model.pins import Caller
from okstra_workers.service.direct import DirectOperations
from okstra_workers.worker.webhook_request import post
from okstra_workers.worker.webhooks import RETRY_SECONDS, retry_ms
from tests.integration.operating.receiver import Receiver
from tests.support.fleet import BARE, COMMAND, PATIENCE, packets, until
from tests.support.ports import free_port


@pytest.fixture
def operations(fleet):
    operations = DirectOperations(fleet.url)
    yield operations
    operations.close()


def settled(run, count=1):
    def deliveries():
        found = run.receipt().webhooks
        return len(found) == count and all(one.status != "pending" for one in found) and found

    return until(deliveries, "the webhooks to settle")


def test_a_delivery_verifies_and_is_repeated_unchanged_without_following_a_redirect(
    fleet, receiver, operations, collector
):
    receiver.answers = [307, "endless"]
    run = fleet.submit("a", callbackUrl=f"{receiver.url}/hook?key=hunter2", task="Prüfe 試験", **BARE)
    [delivery] = settled(run)

    first, second = receiver.posts
    payload = Webhook(operations.webhook_secret()).verify(second.body, second.headers)
    assert (payload["type"], payload["data"]) == ("run.unverified", run.summary().model_dump(mode="json"))
    assert first.body == second.body
    assert first.headers["webhook-id"] == second.headers["webhook-id"] == delivery.webhook_id
    assert {first.path, second.path} == {"/hook?key=hunter2"}
    assert all(sent.path.endswith("/v1/traces") for sent in collector.posts)
    assert (delivery.status, [one.status_code for one in delivery.tries]) == ("delivered", [307, 200])
    assert "Redirects are not followed" in delivery.tries[0].error
    assert operations.webhooks(run.run_id) == [delivery]
    assert "hunter2" not in delivery.model_dump_json() + fleet.workers[0].log


def test_a_refused_webhook_shows_on_its_run_until_it_arrives_or_is_given_up(fleet, receiver):
    def notices(run):
        return [notice for notice in run.receipt().notices if "webhook" in notice]

    receiver.answers = [400, "trickle"]
    run = fleet.submit("a", callbackUrl=f"{receiver.url}/hunter2?key=hunter2", **BARE)
    [notice] = until(lambda: notices(run), "the notice")
    assert notice == (
        f"The webhook run.unverified to {receiver.url} has not been delivered. "
        "The receiver answered 400. It is tried again for up to a day."
    )
    assert run.summary().webhook_failure == notice
    for command in ("status", "logs"):
        said = fleet.cli(command, run.run_id).stdout
        assert "answered 400" in " ".join(said.split()) and "hunter2" not in said, command
    receiver.released.set()
    settled(run)
    assert (notices(run), run.summary().webhook_failure) == ([], None)

    receiver.answers = [400, 410]
    settled(run := fleet.submit("a", callbackUrl=receiver.url, **BARE))
    assert notices(run) == [
        f"The webhook run.unverified to {receiver.url} was given up on try 2. The receiver answered 410."
    ]


def test_each_tenant_has_its_own_secret_and_sees_its_own_deliveries(fleet, receiver, operations):
    ours, theirs = (operations.as_caller(Caller(tenant=name)) for name in ("ours", "theirs"))
    run_id = ours.submit(
        parse_job({"task": "t", "packets": packets("a"), "callbackUrl": receiver.url, **BARE})
    )
    [sent] = receiver.await_posts(1)
    secret = fleet.cli("webhook-secret", "--tenant", "ours").stdout.strip()
    assert secret == ours.webhook_secret()
    assert Webhook(secret).verify(sent.body, sent.headers)["data"]["tenant"] == "ours"
    with pytest.raises(WebhookVerificationError):
        Webhook(theirs.webhook_secret()).verify(sent.body, sent.headers)
    with pytest.raises(NotFound):
        theirs.webhooks(run_id)


def test_waiting_and_each_ending_are_told_as_they_were_then(fleet, receiver):
    receiver.answers = [503]
    run = fleet.submit(callbackUrl=receiver.url, approve="plan", **BARE)
    receiver.await_posts(1)
    run.cancel()
    run.resume()
    until(lambda: run.summary().waiting_reason == "approval")
    run.approve()
    assert run.wait(PATIENCE).status == "unverified"

    deliveries = settled(run, 4)
    last = {sent.headers["webhook-id"]: json.loads(sent.body) for sent in receiver.posts}
    told = [(one.type, (data := last[one.webhook_id]["data"])["status"], data["epoch"]) for one in deliveries]
    assert told == [
        ("run.waiting", "waiting", 1),
        ("run.cancelled", "cancelled", 1),
        ("run.waiting", "waiting", 2),
        ("run.unverified", "unverified", 2),
    ]


def test_a_slow_receiver_delays_no_other_and_one_that_is_gone_is_left_alone(fleet, receiver):
    with Receiver() as slow:
        slow.answers = ["trickle"] * 10
        stuck = [fleet.submit("a", callbackUrl=slow.url, approve="plan") for _ in range(10)]
        for run in stuck:
            run.cancel()
        slow.await_posts(8)
        receiver.answers = [410]
        [delivery] = settled(fleet.submit("a", callbackUrl=receiver.url, **BARE))
        assert (delivery.status, len(delivery.tries), len(slow.posts)) == ("failed", 1, 8)
        slow.released.set()
        until(lambda: all(one.status == "delivered" for run in stuck for one in run.receipt().webhooks))


def test_a_delivery_outlives_its_worker_and_a_configured_secret_signs_it(own_fleet, receiver):
    secret, fleet = new_secret(), own_fleet
    options = {"limits": {"lease_seconds": 1}, "webhook_secret_env": {"local": "HOOK"}}
    receiver.answers = ["trickle"]
    run = fleet.submit("a", callbackUrl=receiver.url)
    run.cancel()
    first = fleet.start_worker(command=["env", f"HOOK={secret}", *COMMAND, "worker"], **options)
    receiver.await_posts(1)
    leases = set()
    queue = f"{PREFIX}scope::webhooks"
    until(
        lambda: leases.add(fleet.server.redis.zrange(queue, 0, 0, withscores=True)[0][1]) or len(leases) > 2
    )
    assert len(receiver.posts) == 1, "a lease is renewed while its try lasts"
    first.kill()
    fleet.start_worker("heir")

    [delivery] = settled(run)
    assert (delivery.tries[0].error, delivery.tries[-1].worker_name) == ("Its worker was lost.", "heir")
    assert {sent.headers["webhook-id"] for sent in receiver.posts} == {delivery.webhook_id}
    assert {Webhook(secret).verify(sent.body, sent.headers)["type"] for sent in receiver.posts} == {
        "run.cancelled"
    }


def test_an_embedded_run_delivers_before_its_command_ends(fleet, receiver, tmp_path):
    job = tmp_path / "job.json"
    job.write_text(json.dumps({"task": "t", "packets": packets("a"), "callbackUrl": receiver.url, **BARE}))
    done = fleet.cli("run", job, "--json", config=fleet.config(redis_url=None, state_dir=str(tmp_path)))
    assert done.returncode == 0, done.stderr
    assert [one["status"] for one in json.loads(done.stdout)["webhooks"]] == ["delivered"]
    assert len(receiver.posts) == 1


def test_the_timeout_covers_the_whole_try_and_a_closed_port_is_tried_again(receiver):
    receiver.answers = ["trickle"]
    assert "did not answer within 0.3 s" in post(receiver.url, "msg_1", new_secret(), "{}", 0.3).error
    refused = post(f"http://127.0.0.1:{free_port()}", "msg_1", new_secret(), "{}")
    assert (refused.error.startswith("Could not connect"), refused.permanent) == (True, False)


def test_retries_last_about_a_day_and_heed_retry_after():
    waits = [retry_ms(tries) for tries in range(1, len(RETRY_SECONDS) + 2)]
    assert waits.pop() is None
    assert 23 < sum(waits) / 3_600_000 < 27
    assert (retry_ms(1, 60), retry_ms(1, 10**9)) == (60_000, 3_600_000)


@pytest.mark.parametrize("value", ["", "hunter2", "whsec_aHVudGVyMg=="])
def test_a_missing_or_weak_secret_is_refused_without_being_shown(value):
    with pytest.raises(InvalidInput, match=r"webhook_secret_env\.local: HOOK is not (set|valid)$"):
        configured_secrets({"local": "HOOK"}, {"HOOK": value})
