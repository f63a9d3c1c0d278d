"""Model ids and efforts that codex's catalog has, and those that it lacks."""

import pytest

from okstra_workers.runtimes.catalog import check_model
from tests.support.codex_mock import called
from tests.support.vendor_clis import WRITE_TOOLS, model_config, tools_offered, write_step
from tests.support.vendor_mock import Step


@pytest.mark.parametrize(("model_id", "is_plain"), [("qwen/coder:32b", True), ("eu.gpt-6.2-sol", False)])
def test_a_model_that_the_catalog_lacks_can_edit(mock, make_call, checkout, model_id, is_plain):
    mock.script = [write_step("codex", "new.txt", "new"), Step(text="Done.")]

    result = called(make_call(model_config("codex", mock, model_id=model_id), access="write"))

    body = mock.model_requests[0]["body"]
    assert (body["model"], result.model_id, tools_offered(body)) == (model_id, model_id, WRITE_TOOLS["codex"])
    assert (checkout / "new.txt").read_text() == "new\n"
    assert bool(body.get("tools")) is is_plain  # Only the newest models take theirs inside `input`.


@pytest.mark.parametrize(
    ("model_id", "effort"), [("gpt-6.2-sol", "hgih"), ("gpt-5.5", "max"), ("theirs", "High")]
)
def test_an_unknown_effort_is_refused_with_the_valid_ones(mock, make_call, model_id, effort):
    call = make_call(model_config("codex", mock, model_id=model_id, effort=effort))

    result, [problem] = called(call), check_model("mine", call.model).problems

    assert (result.error_class, result.message) == ("bad_invocation", " ".join(problem))
    assert effort in result.message and "models.mine.effort" in result.message
    assert "low, medium, high, xhigh" in result.message
    assert mock.requests == []
