"""A private `repo` is fetched with the forge's token, for a job that may deliver there and no other."""

from tests.support.commands import User
from tests.support.fleet import BARE, Model, toml, until


def test_a_worker_lends_the_token_only_to_a_job_that_delivers(fleet, gitea):
    repo = gitea.repository({"a.txt": "one\n"}, private=True)
    fleet.model.rules({"stage": "packet", "shell": "echo two > a.txt"})
    fleet.start_worker(env=gitea.variables, forges=gitea.forges(), limits={"max_attempts": 1})
    job = {"workspace": {"repo": repo.url.removesuffix(".git")}, "access": "write", **BARE}
    assert repo.read("a.txt", fleet.run("fix", deliver=True, **job).delivery.branch) == "two\n"
    assert fleet.run("fix", **job).failure.code == "workspace_unavailable"


def test_an_embedded_run_fetches_with_its_users_token(tmp_path, gitea):
    repo, model, user = gitea.repository(private=True), Model(tmp_path / "scripted"), User(tmp_path)
    model.rules({"stage": "packet", "shell": "echo more >> README.md"})
    settings = {"models": {"mine": model.settings()}, "forges": gitea.forges(repos=[])}
    user.config.write_text("".join(f"{key} = {toml(value)}\n" for key, value in settings.items()))
    job = user.job("edit", workspace=repo.url, access="write", **BARE)
    done = user.command("run", job, "--pr", **gitea.variables)
    until(lambda: not user.leftovers(), "every process to end")
    assert (done.returncode, len(repo.pulls())) == (0, 1), done.stderr
