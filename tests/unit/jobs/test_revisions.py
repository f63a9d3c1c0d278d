import pytest

from okstra_workers.jobs.reading import parse_job
from okstra_workers.jobs.revisions import revised_job
from okstra_workers.model.errors import InvalidInput

REVISION = {"task": "Again.", "revises": "earlier"}
EARLIER = {
    "task": "Fix it.",
    "workspace": ".",
    "access": "write",
    "check": ["true"],
    "verify": False,
    "reuse": "older",
    "budget": {"usd": 5, "tokens": 100},
    "roles": {"worker": "a", "lead": "b"},
}


def test_what_the_earlier_run_has_settled_is_refused():
    fields = {
        "workspace": ".",
        "access": "write",
        "forEach": {"glob": "*"},
        "reuse": "x",
        "writePaths": ["a"],
    }
    with pytest.raises(InvalidInput, match="cannot be set with revises") as refusal:
        parse_job(REVISION | fields)
    assert {problem.place for problem in refusal.value.problems} == set(fields)


def test_it_replaces_merges_and_adds():
    own = {"verify": True, "budget": {"usd": 1}, "roles": {"lead": "c"}, "check": ["true", "make"]}
    job = revised_job(parse_job(EARLIER), parse_job(REVISION | own))
    merged = {"budget": {"usd": 1, "tokens": 100}, "roles": {"worker": "a", "lead": "c"}, "reuse": None}
    assert job.model_dump(exclude={"revises"}) == parse_job(EARLIER | own | merged).model_dump(
        exclude={"revises"}
    )
    assert not revised_job(parse_job(EARLIER), parse_job(REVISION)).verify


@pytest.mark.parametrize(
    ("earlier", "said"),
    [
        ({"task": "Think."}, "needs a workspace"),
        (EARLIER | {"check": list("abcdefghijklmnop")}, "the limit is 16"),
        (EARLIER | {"gates": ["check-2"]}, "would be named 'check-2'"),
    ],
)
def test_a_check_must_fit_the_earlier_job(earlier, said):
    with pytest.raises(InvalidInput, match=said):
        revised_job(parse_job(earlier), parse_job(REVISION | {"check": ["make"]}))


def test_its_delivery_adds_to_the_earlier_runs():
    earlier = parse_job(EARLIER | {"deliver": {"pullRequest": True, "base": "next"}})
    job = revised_job(earlier, parse_job(REVISION | {"deliver": {"pullRequest": True, "follow": True}}))
    assert (job.deliver.base, job.deliver.follow) == ("next", True)
    assert revised_job(earlier, parse_job(REVISION)).deliver == earlier.deliver
