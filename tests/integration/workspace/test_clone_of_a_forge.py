"""What a real Gitea answers to git, and what is made of it."""

import pytest

from okstra_workers.forges.tokens import basic_credentials, git_environment
from okstra_workers.model.delivery import Target
from okstra_workers.model.errors import DeliveryRefused, ForgeAway
from okstra_workers.workspace.clone import Clone, PushRaced
from okstra_workers.workspace.committing import Work, commit_work
from okstra_workers.workspace.originals import Source
from tests.support.repositories import lines


def clone_of(repo, token, folder):
    return Clone(folder / "scratch", repo.url, git_environment(repo.url, token))


def test_a_private_repository_is_pushed_to_and_no_file_holds_the_token(gitea, fleet, tmp_path):
    repo = gitea.repository({"a.txt": lines()}, private=True)
    repo.clone(own := tmp_path / "own")
    pin = fleet.pin(own)
    work = Work(fleet.patch(pin, {"a.txt": lines(l3="new")}), Source(pin.commit, True), Target(url=repo.url))
    repo.push({"b.txt": "later\n"}, "main")
    clone = clone_of(repo, gitea.token, tmp_path)

    clone.check_push()
    assert (clone.has(pin.commit), clone.has("1" * 40)) == (True, False)
    made = commit_work(clone, work, pin.commit, "Fix\n\nOkstra-Run: r1\n")
    clone.push(made.commit, "fix")
    clone.push(made.commit, "fix")

    assert repo.read("a.txt", "fix") == lines(l3="new")
    assert sorted(clone.branches()) == ["fix", "main"]
    assert clone_of(repo, gitea.token, tmp_path).find(made.commit, "r1") == made.commit
    with pytest.raises(PushRaced):
        clone.push(made.commit, "main")
    with pytest.raises(DeliveryRefused, match="branch of that name"):
        clone.push(made.commit, "fix/more")
    folder, _ = clone.checkout(made.commit, clone.branches()["main"])
    assert fleet.files(fleet.snapshot(folder)) == {"a.txt": lines(l3="new"), "b.txt": "later\n"}
    written = b"".join(path.read_bytes() for path in (tmp_path / "scratch").rglob("*") if path.is_file())
    assert gitea.token.encode() not in written
    assert basic_credentials(gitea.token).encode() not in written


def test_what_stops_a_push_is_named(gitea, tmp_path):
    archived, readable = gitea.repository({"a": "a"}), gitea.repository({"a": "a"}, bot="read")
    archived.archive()
    for repo, token, cause in [
        (archived, gitea.token, "is archived"),
        (readable, "0" * 40, "write access"),
        (gitea.repository({"a": "a"}, private=True, bot=None), gitea.token, "was not found"),
    ]:
        with pytest.raises(DeliveryRefused, match=cause):
            clone_of(repo, token, tmp_path).check_push()
    clone = clone_of(readable, gitea.token, tmp_path)
    clone.fetch(tip := clone.branches()["main"])
    with pytest.raises(DeliveryRefused, match="write access"):
        clone.push(tip, "fix")
    gitea.server.kill()
    try:
        with pytest.raises(ForgeAway):
            clone_of(readable, gitea.token, tmp_path).branches()
    finally:
        gitea.server.start()
