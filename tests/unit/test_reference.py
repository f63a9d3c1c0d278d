"""The generator of the reference, and the one list in it that is written by hand."""

import re
import shutil

import pytest

from okstra_workers.config.variables import apply_environment
from okstra_workers.model.codes import ErrorClass, FailureCode
from scripts import reference


@pytest.fixture
def pages(tmp_path):
    folder = shutil.copytree(reference.PAGES, tmp_path / "docs")
    assert reference.update(folder, write=True) == []
    return folder


def edit(page, old, new):
    assert old in page.read_text()
    page.write_text(page.read_text().replace(old, new))
    return page.read_text()


def test_a_stale_part_is_reported_and_then_rewritten_with_the_prose_kept(pages):
    page = pages / "reference/configuration.md"
    current = edit(page, "# Configuration", "# Our own title")
    stale = edit(page, "`3600`", "`5`")

    assert reference.update(pages, write=False) == [f"{page} does not match the code; run: make format"]
    assert page.read_text() == stale

    assert reference.update(pages, write=True) == []
    assert page.read_text() == current


def test_every_part_needs_its_markers_and_every_marker_its_part(pages):
    edit(pages / "reference/jobs.md", "generated: job.budget", "generated: job.wallet")

    missing, unknown = reference.update(pages, write=True)

    assert "job.budget; add its markers" in missing
    assert "job.wallet; remove its markers" in unknown


def test_a_lost_end_marker_costs_no_prose(pages):
    page = pages / "reference/jobs.md"
    start, _, rest = page.read_text().partition("<!-- end generated -->")
    page.write_text(start + rest)

    assert reference.update(pages, write=True) != []
    assert page.read_text() == start + rest


def test_every_listed_variable_names_a_setting():
    variables = re.findall(r"<br>`(\w+)`", "".join(reference.parts().values()))
    assert "OKSTRA_WORKERS_MODELS__NAME__PRICE__INPUT" in variables
    for variable in variables:
        sources, problems = apply_environment({}, {variable: "1"})
        assert (list(sources.values()), problems) == ([variable], [])


def test_every_error_class_and_failure_code_is_explained():
    calls, _, runs = (reference.PAGES / "reference/failures.md").read_text().partition("## Why a run failed")
    assert set(ErrorClass) <= set(re.findall(r"`(\w+)`", calls))
    assert set(FailureCode) == set(re.findall(r"`(\w+)`(?=[^|\n]*\|.*\|$)", runs, re.MULTILINE))
