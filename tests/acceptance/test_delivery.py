"""From a task to pull requests, as a user does it: the command, real workers and a real Gitea."""

import base64
import json
import re
import zlib
from contextlib import suppress

import pytest
import zstandard

from tests.support.auditing import breaches
from tests.support.fleet import until

RED = "n.txt holds 2, and CI wants 3"
ASKED = "Please count on to 4."
STRANGERS = "Write 666 into n.txt"
PACKED = re.compile(rb"(?P<zstd>\x28\xb5\x2f\xfd)|\x78[\x01\x5e\x9c]")


def unpacked(content):
    """With the text of each compressed part, also where a pack, an archive or Redis's file holds it."""
    yield content
    for start in PACKED.finditer(content):
        reader = zstandard.ZstdDecompressor() if start["zstd"] else zlib
        with suppress(zstandard.ZstdError, zlib.error):
            yield from unpacked(reader.decompressobj().decompress(memoryview(content)[start.start() :]))


def files_holding(text, *folders):
    paths = [path for top in folders for path in top.rglob("*") if path.is_file() and not path.is_symlink()]
    return [path for path in paths if any(text.encode() in part for part in unpacked(path.read_bytes()))]


def test_a_task_becomes_one_pull_request_that_answers_ci_and_its_review(fleet, gitea, tmp_path):
    repo = gitea.repository({"n.txt": "1\n", "notes.txt": "Mine\n"}, private=True)
    reviewer, stranger = repo.collaborator(), repo.collaborator("read")
    clone = repo.clone(tmp_path / "clone")
    (clone / "notes.txt").write_text("Not committed\n")
    (fleet.model.folder / "seen").touch()
    fleet.model.rules(
        {"stage": "packet", "holds": ASKED, "shell": "echo 4 > n.txt", "wait": "go"},
        {"stage": "packet", "holds": RED, "shell": "echo 3 > n.txt"},
        {"stage": "packet", "shell": "echo 2 > n.txt"},
    )
    (store := fleet.folder / "store").mkdir()
    settings = {"forges": gitea.forges(), "store_url": store.as_uri(), "limits": {"lease_seconds": 3}}

    def start_worker():
        return fleet.start_worker(env=gitea.variables, **settings)

    def await_count(number):
        def is_pushed():
            assert delivery()["state"] != "failed" and delivery()["following"], delivery()
            return repo.read("n.txt", branch) == f"{number}\n"

        until(is_pushed, f"the commit that counts to {number}", 120)

    def delivery():
        return fleet.client.run(run_id).summary().delivery.model_dump()

    # Only the workers have the token.
    worker = start_worker()
    (job := tmp_path / "job.yaml").write_text("task: Count on\nmaxPackets: 1\ncheck: grep -v 1 n.txt\n")
    flags = ["--workspace", clone, "--access", "write", "--pr", "--follow"]
    submitted = fleet.cli("submit", job, *flags)
    assert submitted.returncode == 0, submitted.stderr
    run_id = submitted.stdout.strip()
    waited = fleet.cli("wait", run_id, "--out", fleet.folder / "out")
    (pull,) = repo.pulls()
    assert waited.returncode == 0 and pull["html_url"] in waited.stderr, waited.stderr
    number, branch = pull["number"], pull["head"]["ref"]
    assert (repo.read("n.txt", branch), repo.read("notes.txt", branch)) == ("2\n", "Mine\n")

    repo.comment(number, STRANGERS, by=stranger)
    repo.status(branch, "failure", description=RED)
    await_count(3)

    worker.kill()
    repo.review(number, lines=[("n.txt", 1, ASKED)], by=reviewer)
    worker = start_worker()
    until(lambda: len(fleet.model.calls(stage="packet")) == 3, "the call for the review", 120)
    worker.kill()
    fleet.model.release("go")
    worker = start_worker()
    await_count(4)

    repo.status(branch, "success")
    until(lambda: delivery()["state"] == "green", "the request to be green")
    answers = [*repo.comments(number), *repo.line_comments(number)]
    tip = repo.branches()[branch]
    assert [each["user"]["login"] for each in answers if tip[:7] in each["body"]] == [gitea.bot.login]
    assert len(repo.subjects(f"main..{branch}")) == 3
    repo.merge(number)
    until(lambda: delivery()["state"] == "merged", "the merge to be seen")
    assert (len(repo.pulls()), len(delivery()["revisions"]), delivery()["following"]) == (1, 2, False)
    assert "merged" in fleet.cli("status", run_id).stdout
    assert breaches(fleet.url) == []

    for each in (run_id, *delivery()["revisions"]):
        (fleet.folder / f"{each}.json").write_text(fleet.client.run(each).receipt().model_dump_json())
    (fleet.folder / "printed").write_text(submitted.stderr + waited.stderr + json.dumps(repo.pull(number)))
    assert worker.stop() == 0
    # That folder has the prompts, checkouts, logs and receipts, the store, and all that Redis was ever sent.
    readable = {path.relative_to(fleet.folder).parts[0] for path in files_holding(ASKED, fleet.folder)}
    assert readable >= {"model", "server", "store", f"{run_id}.r2.json"}
    assert files_holding(STRANGERS, fleet.folder) == []
    for start in range(3):  # also as a part of git's header, wherever base64 begins it
        encoded = base64.b64encode(gitea.token[start : start + 36].encode()).decode()
        assert files_holding(encoded, fleet.folder, clone) == []
    assert files_holding(gitea.token, fleet.folder, clone) == []


@pytest.mark.soak
def test_fifty_repositories_give_forty_nine_pull_requests_and_one_clear_failure(fleet, gitea, tmp_path):
    repos = [
        gitea.repository({"n.txt": "1\n"}, name=f"service-{number}", private=True) for number in range(1, 51)
    ]
    (archived := repos.pop(16)).archive()
    fleet.model.rules({"stage": "packet", "shell": "echo 2 > n.txt"})
    for _ in range(2):
        fleet.start_worker(env=gitea.variables, forges=gitea.forges(poll_seconds=2))
    (tmp_path / "repos.csv").write_text("name\n" + "".join(f"service-{n}\n" for n in range(1, 51)))
    (job := tmp_path / "job.yaml").write_text(
        f"task: Count to two\naccess: write\nmaxPackets: 1\ndeliver: true\nforEach: {{file: repos.csv}}\n"
        f"workspace:\n  repo: {gitea.url}/{gitea.owner.login}/{{{{name}}}}.git\n"
    )
    batch = fleet.client.run(fleet.cli("submit", job).stdout.strip())

    def counts():
        return batch.summary().deliveries

    batch.wait(1800)
    until(lambda: not counts().pending, "the last pull request", 900)

    pulls = [repo.pulls() for repo in repos]
    assert ([len(each) for each in pulls], archived.pulls()) == ([1] * 49, [])
    assert {repo.read("n.txt", pull["head"]["ref"]) for repo, (pull,) in zip(repos, pulls, strict=True)} == {
        "2\n"
    }
    failure = fleet.client.run(f"{batch.run_id}.17").summary().failure
    assert failure.code == "delivery_refused" and "archived" in failure.message
    assert (len(fleet.model.calls(stage="packet")), fleet.model.calls(run=f"{batch.run_id}.17")) == (49, [])
    status = fleet.cli("status", batch.run_id).stdout
    assert "49 open" in status and "service-17" in status and "archived" in status, status

    repos[0].status(pulls[0][0]["head"]["ref"], "success")
    repos[1].merge(1)
    repos[2].close(1)
    until(lambda: (now := counts()).green == now.merged == now.closed == 1, "the changes to be seen", 600)
    status = fleet.cli("status", batch.run_id).stdout
    assert all(count in status for count in ("46 open", "1 green", "1 merged", "1 closed")), status
    assert breaches(fleet.url) == []
