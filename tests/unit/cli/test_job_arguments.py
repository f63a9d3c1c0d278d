import pytest

from okstra_workers.cli.commands.start import JobOptions
from okstra_workers.config.settings import Settings
from okstra_workers.model.errors import InvalidInput
from okstra_workers.service.importing import Importer


def test_gate_flags_add_to_the_jobs_gates(tmp_path):
    (tmp_path / "job.yaml").write_text("{task: t, workspace: ., gates: [tests]}")
    options = JobOptions(tmp_path / "job.yaml", gates=["lint", "tests"])
    assert options.job(Importer(Settings)).gates == ["tests", "lint"]


def test_a_gate_flag_needs_a_workspace():
    with pytest.raises(InvalidInput, match="gates: needs a workspace"):
        JobOptions(task="t", gates=["tests"]).job(Importer(Settings))
