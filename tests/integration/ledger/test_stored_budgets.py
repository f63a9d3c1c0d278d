"""A run that format 1 stored without a budget is bounded once it is resumed."""

from tests.support.fleet import PATIENCE


def test_a_stored_run_gets_the_default_when_it_is_resumed(stored):
    run = stored.client.run(stored.ids["resumable"])
    stored.model.rules({"worker": "bounded", "packet": "broken", "used": [{"costUsd": 51}], "wait": "never"})
    stored.start_worker("bounded")
    run.resume()
    assert run.wait(PATIENCE).failure.budget_limit == "default"
    stored.model.rules()
    run.resume()
    assert run.wait(PATIENCE).status == "passed"
