"""Asking for deliveries: what is refused before a call, and what a worker's courier then does on a Gitea."""

from contextlib import closing

import pytest

from okstra_workers.config.loading import load_settings
from okstra_workers.delivery.courier import carrying
from okstra_workers.jobs.reading import parse_job
from okstra_workers.ledger.retention import Retention
from okstra_workers.model.delivery import Target
from okstra_workers.model.errors import Conflict, DeliveryRefused, Forbidden, InvalidInput
from okstra_workers.model.pins import Caller
from okstra_workers.service.archives import export_run, import_run, open_archive
from okstra_workers.service.direct import DirectOperations
from okstra_workers.service.ordering import check_deliverable
from okstra_workers.service.sent_snapshots import sent_target
from okstra_workers.service.usage import prune_runs, why_it_stays
from okstra_workers.views.run import RunView
from tests.formats.keys import contents
from tests.support.auditing import breaches
from tests.support.fleet import BARE, packets, until
from tests.support.repositories import commit, git, write

REMOTE = Caller(tenant="them", token="ci")


class Asker:
    """A submitter on Redis. It has the forge's token only once a test sets that."""

    def __init__(self, fleet, gitea, monkeypatch):
        self.fleet, self.gitea, self._monkeypatch = fleet, gitea, monkeypatch
        self.settings = load_settings(fleet.config(forges=gitea.forges()))
        self.operations = DirectOperations(fleet.url, self.settings)
        self.ledger = self.operations.ledger
        monkeypatch.delenv("FORGE_TOKEN", raising=False)
        fleet.model.rules({"stage": "packet", "shell": "echo more >> README.md"})

    def take_token(self):
        self._monkeypatch.setenv("FORGE_TOKEN", self.gitea.token)

    def start_courier(self, **forge):
        self.fleet.start_worker(forges=self.gitea.forges(**forge), env=self.gitea.variables)

    def job(self, where, **fields):
        workspace = {"repo": where} if isinstance(where, str) else {"path": str(where)}
        job = {"task": "Add more.", "packets": packets("p"), "workspace": workspace, "access": "write"}
        return parse_job(job | BARE | fields)

    def submit(self, where, caller=None, **fields):
        return self.operations.as_caller(caller or Caller()).submit(self.job(where, **fields))

    def revise(self, run_id, **fields):
        return self.operations.submit(parse_job({"task": "Again.", "revises": run_id} | fields))

    def settled(self, run_id):
        def is_settled():
            summary = self.operations.summary(run_id)
            under_way = summary.delivery or summary.deliveries
            return summary.finished_at and not (under_way and under_way.pending)

        until(is_settled, f"run {run_id} and its delivery")
        return self.operations.summary(run_id)

    def deliver(self, run_id, **terms):
        self.operations.deliver(run_id, **terms)
        return self.settled(run_id)


@pytest.fixture
def asker(fleet, gitea, monkeypatch):
    asker = Asker(fleet, gitea, monkeypatch)
    with closing(asker.operations):
        yield asker
    assert breaches(fleet.url) == []


def test_what_needs_no_forge_is_refused_at_submission_and_by_validate(asker, gitea, tmp_path):
    plain, lone, empty = (write(tmp_path / name, {"a": "a"}) for name in ("plain", "lone", "empty"))
    commit(lone, {})
    git(empty, "init")
    git(empty, "remote", "add", "origin", str(lone))
    url = f"{gitea.url}/{gitea.owner.login}/app.git"
    batch = {"forEach": {"items": [{"n": "a"}, {"n": "b"}]}}
    cases = [
        (plain, {}, "is in no git repository"),
        (lone, {}, "has no remote"),
        (empty, {}, "has no commit"),
        (url, {}, "FORGE_TOKEN is empty or not set"),
        (url.replace("app", "{{n}}"), batch, "FORGE_TOKEN is empty or not set"),
        (f"file://{lone}", {"deliver": {"review": 1}}, "A review needs a forge"),
    ]
    for where, fields, cause in cases:
        job = asker.job(where, **{"deliver": True} | fields)
        with pytest.raises(DeliveryRefused, match=cause):
            asker.operations.submit(job)
        with pytest.raises(DeliveryRefused, match=cause):
            check_deliverable(job, asker.settings, on_fleet=False)
    assert [key for key in contents(asker.fleet.server.redis) if ":run:" in key or ":blob" in key] == []


def test_a_submitter_with_the_token_has_the_forge_refuse_at_once(asker, gitea, tmp_path):
    asker.take_token()
    repo, read_only = gitea.repository(), gitea.repository(bot="read")
    repo.push({"b": "b"}, "theirs/x")
    ahead = repo.clone(tmp_path / "ahead")
    commit(ahead, {"c": "c"})
    cases = [
        (read_only.url, {}, "push|write"),
        (repo.url, {"base": "mian"}, "no branch 'mian' to merge into"),
        (repo.url, {"branch": "main"}, "is the branch to merge into"),
        (repo.url, {"branch": "theirs/x"}, "this run did not make it"),
        (repo.url, {"branch": "theirs"}, "cannot have 'theirs' beside"),
        (repo.url, {"review": 7}, "7"),
        (ahead, {}, "push it first"),
    ]
    for where, terms, cause in cases:
        with pytest.raises(DeliveryRefused, match=cause):
            asker.submit(where, deliver=terms or True)
    # A caller can choose its run's id, and a merged commit names that of its own.
    repo.push({"d": "d"}, message="Old\n\nOkstra-Run: nightly")
    onto_main = asker.job(repo.url, deliver={"branch": "main", "base": "theirs/x"})
    with pytest.raises(DeliveryRefused, match="this run did not make it"):
        asker.operations.submit(onto_main, run_id="nightly")
    repo.open("theirs/x")
    repo.api("DELETE", "/branches/theirs/x")
    with pytest.raises(DeliveryRefused, match="is on no branch"):
        asker.submit(repo.url, deliver=True, workspace={"repo": repo.url, "ref": "refs/pull/1/head"})
    assert asker.fleet.client.runs() == []

    run_id = asker.submit(write(repo.clone(tmp_path / "dirty"), {"new": "n"}), deliver=True)
    receipt = asker.operations.receipt(run_id)
    assert (receipt.waiting_reason, receipt.delivery.by_fleet) == ("worker", False)
    assert "uncommitted changes" in receipt.notices[0]


def test_a_remote_caller_gets_only_what_is_configured_for_its_tenant(asker, gitea, tmp_path):
    asker.take_token()
    url, elsewhere = f"{gitea.url}/{gitea.owner.login}/app.git", f"{gitea.url}/other/app.git"
    local = Caller(token="ci")
    for where, caller in ((url, REMOTE), (elsewhere, local), (f"file://{tmp_path}", local)):
        with pytest.raises(DeliveryRefused, match="may not deliver to"):
            asker.submit(where, caller, deliver=True)
    with pytest.raises(DeliveryRefused, match="may not deliver to"):
        asker.operations.submit(asker.job(elsewhere, deliver=True), attended=False)
    held = asker.operations.summary(asker.submit(url, local, deliver=True))
    assert (held.status, held.delivery.by_fleet) == ("waiting", True)
    with pytest.raises(Forbidden, match="max_access"):
        asker.operations.as_caller(Caller(token="ci", max_access="read")).deliver(held.run_id)

    # Nor does an operator push there for it, with credentials of their own.
    theirs = asker.submit(f"file://{tmp_path}", REMOTE)
    asker.operations.cancel(theirs)
    with pytest.raises(DeliveryRefused, match="may not deliver to"):
        asker.revise(theirs, deliver=True)
    with pytest.raises(DeliveryRefused, match="may not deliver to"):
        asker.operations.deliver(asker.revise(theirs))


def test_a_sent_target_is_dropped_unless_git_could_have_given_it():
    for fields in ({"folder": "../"}, {"folder": ".git/"}, {"filters": {"/etc/": ""}}, {"author": "a\nb"}):
        assert sent_target(Target(url="https://forge.example/a/b", **fields)) is None
    sound = sent_target(Target(url="https://user:word@forge.example/a/b", folder="src/"))
    assert sound == Target(url="https://forge.example/a/b", folder="src/", is_sent=True)


def test_a_folder_is_looked_at_later_only_for_a_local_caller(asker, tmp_path):
    folder = tmp_path / "folder"
    commit(folder, {"a": "a"})
    run_id = asker.submit(folder)
    git(folder, "remote", "add", "origin", "git@forge.invalid:a/b")
    with pytest.raises(DeliveryRefused, match="No remote was recorded"):
        asker.operations.as_caller(Caller(token="ci")).deliver(run_id)
    assert asker.operations.deliver(run_id).delivery.pending
    order = asker.ledger.deliveries.of_run(run_id).order
    assert (order.target.url, order.to_forge, order.by_fleet) == ("git@forge.invalid:a/b", False, False)


def test_a_run_is_delivered_later_once_and_its_revisions_share_the_request(asker, gitea, tmp_path):
    repo = gitea.repository()
    asker.start_courier()
    first = asker.submit(repo.clone(tmp_path / "clone"))
    assert asker.settled(first).delivery is None

    failed = asker.deliver(first, base="gone").delivery
    assert (failed.state, "no branch 'gone'" in failed.note) == ("failed", True)
    opened = asker.deliver(first, base="main").delivery
    assert (opened.state, opened.note, opened.by_fleet) == ("open", None, True)
    with pytest.raises(Conflict, match="on the branch"):
        asker.operations.deliver(first, branch="other")

    second = asker.revise(first)
    assert "not part of it" in asker.settled(second).delivery.note
    assert asker.deliver(second).delivery.url == asker.deliver(first).delivery.url == opened.url
    assert asker.settled(asker.revise(second, deliver=True)).delivery.url == opened.url
    assert (len(repo.pulls()), repo.read("README.md", opened.branch)) == (1, "Hello\n" + "more\n" * 3)

    export_run(asker.ledger, second, tmp_path / "run.zip")
    until(lambda: [gone for _, gone in prune_runs(asker.ledger, 0)] == [], "all to be pruned")
    assert [key for key in contents(asker.fleet.server.redis) if ":run:" in key or ":to-" in key] == []
    with open_archive(tmp_path / "run.zip") as archive:
        import_run(asker.ledger, archive)
    assert asker.operations.receipt(second).delivery.url == asker.settled(second).delivery.url == opened.url
    with pytest.raises(Conflict, match="was imported"):
        asker.operations.deliver(second)


def test_a_run_that_did_not_pass_or_changes_workflows_needs_a_person(asker, gitea, tmp_path):
    repo = gitea.repository()
    workflow = "mkdir -p .gitea/workflows; echo more >> .gitea/workflows/ci.yml"
    asker.fleet.model.rules(
        {"stage": "packet", "holds": "Nothing."},
        {"stage": "packet", "shell": workflow},
        {"stage": "verify", "fail": ["p"]},
    )
    asker.start_courier()
    idle, rejected = asker.submit(repo.url, task="Nothing."), asker.submit(repo.url, verify=True)
    asker.settled(idle)
    assert asker.settled(rejected).status == "failed"
    for run_id, cause in ((idle, "changed nothing"), (rejected, "--force")):
        with pytest.raises(Conflict, match=cause):
            asker.operations.deliver(run_id)

    with pytest.raises(Conflict, match="nothing to approve"):
        asker.operations.approve_workflows(rejected)
    waiting = asker.deliver(rejected, force=True).delivery
    assert (waiting.needs_approval, waiting.approval_for) == ([".gitea/workflows/ci.yml"], [rejected])
    assert (rejected, False) in list(prune_runs(asker.ledger, 0))
    assert "its delivery" in why_it_stays(asker.ledger, rejected)
    while Retention(asker.ledger.database).drop_some_bulk(0):
        pass
    assert not asker.ledger.reads.head(rejected).expired

    assert asker.deliver(rejected, approve=True).delivery.state == "open"
    assert [pull["draft"] for pull in repo.pulls()] == [True]

    revision = asker.revise(rejected, deliver=True, verify=False)
    assert asker.settled(revision).delivery.approval_for == [revision]
    with pytest.raises(Conflict, match=f"deliver {revision} --approve"):
        asker.operations.deliver(rejected, approve=True)


def test_a_batch_counts_its_requests_and_a_refused_item_pays_nothing(asker, gitea, tmp_path):
    sound, archived = gitea.repository(), gitea.repository()
    archived.archive()
    asker.start_courier()
    items = [{"repo": sound.url, "n": "a"}, {"repo": archived.url, "n": "b"}, {"repo": sound.url, "n": "c"}]
    asker.fleet.model.rules(*({"holds": f"Add {n}.", "shell": f"echo {n} > {n}"} for n in "abc"))
    terms = {"task": "Add {{n}}.", "forEach": {"items": items}, "deliver": {"together": True}}
    batch = asker.submit("{{repo}}", **terms)
    assert asker.operations.summary(batch).deliveries.pending

    counts = asker.settled(batch).deliveries
    assert (counts.open, counts.failed, counts.by_fleet) == (1, 1, True)
    one, refused, other = asker.operations.packets(batch).items
    assert (one.delivery.url, len(sound.pulls())) == (other.delivery.url, 1)
    assert [sound.read(name, one.delivery.branch) for name in "ac"] == ["a\n", "c\n"]
    assert "delivery_refused" in refused.error and "archived" in refused.delivery.note
    assert asker.fleet.model.calls(run=refused.run_id) == []
    assert asker.deliver(batch).deliveries == counts
    export_run(asker.ledger, batch, tmp_path / "batch.zip")

    archived.api("PATCH", "", {"archived": False})
    asker.operations.resume(batch)
    counts = asker.settled(batch).deliveries
    assert (counts.open, counts.failed, len(sound.pulls()), len(archived.pulls())) == (2, 0, 1, 1)
    until(lambda: list(prune_runs(asker.ledger, 0)) == [], "the batch to be pruned")
    assert [key for key in contents(asker.fleet.server.redis) if ":run:" in key or ":to-" in key] == []


def test_a_batch_is_approved_once_it_has_ended_and_without_revisions(asker, gitea):
    repo = gitea.repository()
    asker.fleet.model.rules({"stage": "packet", "shell": "echo more >> .travis.yml", "wait": "go"})
    asker.start_courier()
    batch = asker.submit(
        repo.url, task="Add {{n}}.", forEach={"items": [{"n": "a"}, {"n": "b"}]}, deliver=True
    )
    with pytest.raises(Conflict, match="has not ended"):
        asker.operations.deliver(batch, approve=True)
    asker.fleet.model.release("go")
    assert asker.settled(batch).deliveries.needs_approval == 2
    revision = asker.revise(f"{batch}.1")
    asker.settled(revision)
    counts = asker.deliver(batch, approve=True).deliveries
    assert (counts.open, asker.settled(revision).delivery.approval_for) == (1, [revision])


def test_an_item_that_its_tenant_may_not_deliver_fails_until_the_workers_permit_it(asker, gitea):
    sound, other = gitea.repository(), gitea.repository()
    asker.start_courier(repos=[sound.name])
    remote = DirectOperations(asker.fleet.url).as_caller(Caller(token="ci"))
    with closing(remote):
        items = {"items": [{"repo": sound.url}, {"repo": other.url}]}
        batch = remote.submit(asker.job("{{repo}}", forEach=items, deliver=True))
    counts = asker.settled(batch).deliveries
    assert (counts.open, counts.failed, len(asker.fleet.model.calls())) == (1, 1, 1)

    asker.start_courier()
    asker.operations.resume(batch)
    counts = asker.settled(batch).deliveries
    assert (counts.open, counts.failed) == (2, 0)


def test_a_submitter_carries_a_batch_to_a_remote_that_is_no_forge(asker, tmp_path):
    remote, folder = tmp_path / "remote.git", tmp_path / "folder"
    commit(folder, {"README.md": "Hello\n"})
    git(tmp_path, "clone", "--bare", folder, remote)
    git(folder, "remote", "add", "origin", remote)
    asker.fleet.model.rules({"holds": "Add c."}, {"shell": "echo more >> README.md"})
    asker.fleet.start_worker()
    batch = asker.submit(folder, task="Add {{n}}.", forEach={"items": [{"n": n} for n in "abc"]})
    asker.settled(batch)
    for branch, cause in (("same", "would share the branch"), ("{{m}}", "have no {{m}}")):
        with pytest.raises(InvalidInput, match=cause):
            asker.operations.deliver(batch, branch=branch)

    with pytest.raises(DeliveryRefused, match="Did you mean 'trunk'"):
        asker.operations.deliver(batch, base="origin/trunk")

    counts = asker.operations.deliver(batch, branch="fix/{{n}}").deliveries
    assert (counts.pending, counts.by_fleet) == (2, False)
    with carrying(asker.operations, asker.settings, batch):
        counts = asker.settled(batch).deliveries
    assert (counts.pushed, counts.open) == (2, 0)
    view = RunView(asker.operations.receipt(batch))
    assert view.delivery.headline == "Branches: 2 pushed."
    assert view.delivered_to == [f"{remote} fix/a", f"{remote} fix/b"]
    assert git(remote, "branch", "--format=%(refname:short)").split() == ["fix/a", "fix/b", "trunk"]
