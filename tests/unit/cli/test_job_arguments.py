import pytest

from okstra_workers.cli.job_arguments import with_additions
from okstra_workers.jobs.reading import parse_job
from okstra_workers.model.errors import InvalidInput


def test_gate_flags_add_to_the_jobs_gates():
    job = parse_job({"task": "t", "workspace": ".", "gates": ["tests"]})
    assert with_additions(job, ["lint", "tests"], None, None).gates == ["tests", "lint"]


def test_a_gate_flag_needs_a_workspace():
    with pytest.raises(InvalidInput, match="gates: needs a workspace"):
        with_additions(parse_job({"task": "t"}), ["tests"], None, None)
