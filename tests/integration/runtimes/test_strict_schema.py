import os
from unittest.mock import patch

import pytest

from okstra_workers.runtimes.call import CallMonitor
from okstra_workers.runtimes.runner import run_call
from tests.support.vendor_clis import model_config, safe_environment
from tests.support.vendor_mock import Step, VendorMock
from tests.unit.runtimes.test_strict_forms import TEXT, holding


@pytest.mark.parametrize(
    ("schema", "is_sent", "reply", "text"),
    [
        (holding(a=TEXT, b=TEXT), True, '{"a": "x", "b": null}', '{"a": "x"}'),
        ({"type": "object"}, False, 'Here: {"b": null}', 'Here: {"b": null}'),
    ],
)
def test_codex_sends_a_strict_schema_or_none(schema, is_sent, reply, text, make_call, tmp_path):
    with (
        VendorMock([Step(text=reply)]) as mock,
        patch.dict(os.environ, safe_environment(tmp_path / "home", mock), clear=True),
    ):
        result = run_call(make_call(model_config("codex", mock), schema=schema), CallMonitor())

    assert (result.error_class, result.text) == (None, text)
    assert ("format" in mock.model_requests[0]["body"].get("text", {})) == is_sent
