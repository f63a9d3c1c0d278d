"""Whose configuration gives a run its default budget, and what binds beside it."""

import pytest

from okstra_workers.config.settings import Limits
from okstra_workers.jobs.reading import parse_job
from okstra_workers.model.pins import ModelPin, Request, Roles, Setup, Staff
from okstra_workers.rules.budgets import default_budget
from okstra_workers.rules.staffing import pin_run

INF = float("inf")


def terms(submitter, worker, *, priced=True, **job):
    """The run's own dollar budget, and its default with whether that is planned ahead."""
    model = ModelPin(name="m", runtime="command", reports_cost=priced)
    theirs, ours = (Limits(**limits).model_dump(exclude_unset=True) for limits in (submitter, worker))
    request = Request(job=parse_job({"task": "Work.", **job}), staff=Staff(limits=theirs))
    starter = Staff(roles=Roles(worker="m"), models={"m": model}, limits=ours)
    setup, _ = pin_run(Request.model_validate_json(request.model_dump_json()), starter, {})
    default = default_budget(request.job, Setup.model_validate_json(setup.model_dump_json()))
    return setup.job.budget.usd, default and (default.usd, default.forecast)


@pytest.mark.parametrize(
    ("submitter", "worker", "expected"),
    [
        ({}, {}, (None, (50, False))),
        ({}, {"default_budget_usd": 5}, (None, (5, True))),
        ({}, {"default_budget_usd": INF}, (None, None)),
        ({"default_budget_usd": 200}, {"default_budget_usd": 5}, (None, (200, True))),
        ({"default_budget_usd": INF}, {"default_budget_usd": 5}, (None, None)),
        ({"default_budget_usd": INF}, {"max_budget_usd": 80}, (80, None)),
        ({}, {"max_budget_usd": 10}, (10, None)),
        ({}, {"max_budget_usd": 80}, (80, (50, False))),
    ],
)
def test_the_submitters_setting_wins_and_a_ceiling_stands(submitter, worker, expected):
    assert terms(submitter, worker) == expected


def test_a_jobs_own_dollar_budget_replaces_the_default():
    assert terms({}, {}, budget={"usd": 500}) == (500, None)


def test_no_default_refuses_or_waits_for_a_model_without_a_price():
    assert terms({}, {}, priced=False) == (None, (50, False))
    assert terms({"default_budget_usd": 5}, {}, priced=False) == (None, (5, False))
