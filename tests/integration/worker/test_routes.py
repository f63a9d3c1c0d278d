"""What is said and checked of a run's models before its first call."""

from tests.support.fleet import until
from tests.support.vendor_clis import model_config
from tests.support.vendor_mock import Step, VendorMock


def test_the_hosts_that_are_named_are_those_of_the_workers(fleet):
    def models(url):
        return {
            "strong": {"runtime": "openai", "model_id": "m", "base_url": url, "command": None, "output": None}
        }

    for port in (1, 2):
        fleet.start_worker(models=models(f"http://127.0.0.1:{port}/v1"))
    fleet.model.rules({"wait": "never"})

    run = fleet.submit("a", client=fleet.submitter(models=models("http://127.0.0.1:3/v1")))

    roles = until(lambda: run.summary().roles)
    assert {role.vendor for role in roles if role.model == "strong"} == {"127.0.0.1:1 or 127.0.0.1:2"}


def test_a_wrong_effort_of_the_lead_is_refused_before_the_worker_is_paid(fleet):
    with VendorMock([Step(text="Never sent.")]) as mock:
        lead = model_config("claude", mock, effort="hihg", command=None, output=None)
        alone = fleet.config(redis_url=None, models={"strong": lead})

        run = fleet.cli("run", "-", config=alone, input="{task: t, packets: [{packetId: a, objective: o}]}")
        worker = fleet.cli("worker", config=fleet.config(models={"strong": lead}))

        assert (run.returncode, worker.returncode, fleet.model.calls(), mock.requests) == (2, 2, [], [])
    assert "models.strong" in run.stderr and "hihg" in worker.stderr
