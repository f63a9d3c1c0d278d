from okstra_workers.cli.commands.start import JobOptions
from okstra_workers.cli.options import DeliveryOptions
from okstra_workers.config.settings import Settings
from okstra_workers.service.importing import Importer
from tests.support.repositories import commit, git


def test_a_base_that_is_a_branch_s_name_is_merged_into(tmp_path):
    commit(tmp_path, {"a": "a\n"})
    for ref in ("heads/dev", "remotes/origin/release", "remotes/origin/HEAD", "tags/v1"):
        git(tmp_path, "update-ref", f"refs/{ref}", "HEAD")
    bases = {"dev": "dev", "release": "release", "origin/release": None, "v1": None, "HEAD": None}
    for given, merged_into in bases.items():
        options = JobOptions(task="t", workspace=tmp_path, access="write", base=given)
        job = options.job(Importer(Settings), DeliveryOptions(pr=True))
        assert (job.workspace.base, job.deliver.base) == (given, merged_into)
