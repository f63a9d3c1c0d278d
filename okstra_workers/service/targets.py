"""Where a run's files came from, and whether its result can go there."""

from collections.abc import Collection
from pathlib import Path

from okstra_workers.config.masking import masked_with_url
from okstra_workers.forges.access import Reach
from okstra_workers.model.delivery import Order, Progress, Target
from okstra_workers.model.errors import DeliveryRefused
from okstra_workers.model.faults import nearest, quoted
from okstra_workers.model.job import Workspace
from okstra_workers.workspace.clone import Clone
from okstra_workers.workspace.git import git_line
from okstra_workers.workspace.targets import without_credentials
from okstra_workers.workspace.worktree import is_repository

_NAME_THE_FORGE = "If it is on Gitea, Forgejo or GitHub Enterprise, add a [forges.NAME] to the configuration."


def shown(url: str) -> str:
    return masked_with_url(url, url)


def repo_target(spec: Workspace, *, is_sent: bool) -> Target:
    assert spec.repo
    branch = spec.ref and spec.ref.removeprefix("refs/heads/")
    return Target(url=without_credentials(spec.repo), branch=branch, is_sent=is_sent)


def lack_of_target(spec: Workspace | None) -> DeliveryRefused:
    if spec is None:
        return DeliveryRefused("It has no workspace, so there is no repository to deliver to.")
    if spec.path is None:
        return DeliveryRefused(
            "Its files were uploaded, and name no remote to deliver to. Submit a folder of a git repository "
            "that has one, or give workspace.repo."
        )
    folder = Path(spec.path).expanduser()
    if not folder.is_dir():
        cause = "is no folder on this machine. Deliver it where it was submitted, or use `apply`"
    elif not any(map(is_repository, (folder, *folder.parents))):
        cause = "is in no git repository. Use a clone of the repository, or `apply` in place of a delivery"
    elif git_line("-C", folder, "remote"):
        cause = "has several remotes, and none is `origin`. Choose one: `git config remote.pushDefault NAME`"
    else:
        cause = "has no remote. Add one with `git remote add origin URL`, and push"
    return DeliveryRefused(f"There is nowhere to deliver to: {spec.path} {cause}.")


def lack_of_commit() -> DeliveryRefused:
    return DeliveryRefused(
        "The workspace has no commit that a branch could start from. Commit its files, push them, and run "
        "the job then."
    )


def has_commit(folder: str) -> bool:
    return bool(git_line("-C", Path(folder).expanduser(), "rev-parse", "--verify", "--quiet", "HEAD"))


def check_target(
    order: Order, reach: Reach, commit: str | None, scratch: Path, progress: Progress | None = None
) -> str:
    """Gives the base. Raises DeliveryRefused or ForgeAway. `commit` is the run's, once it is known."""
    terms, url = order.terms, shown(order.target.url)
    facts = reach.forge and reach.forge.facts(to_push=not terms.review, to_answer=terms.follow)
    if terms.review:
        if reach.forge is None:
            raise no_forge_for_reviews(url)
        return reach.forge.pull_request(terms.review).base
    clone = Clone(scratch, reach.url, reach.git_environment)
    try:
        branches = clone.branches()
        clone.check_push()
    except DeliveryRefused as refusal:
        if reach.forge or not url.startswith("http"):
            raise
        raise DeliveryRefused(f"{refusal} {_NAME_THE_FORGE}") from None
    if progress and progress.head and progress.base:
        return progress.base  # The branch is ours already.
    base = _base(order, branches, facts.default_branch if facts else clone.default_branch())
    if terms.branch:
        sent = progress.sent if progress and progress.branch == terms.branch else ()
        _check_branch(order, clone, branches, base, sent)
    if commit is None and (ref := order.target.branch) and ref not in branches:
        commit = clone.resolved(ref)  # A repository's is pinned later, and may be a fork's pull request.
    if commit and not clone.has(commit):
        raise DeliveryRefused(
            f"The workspace is at commit {commit[:12]}, which is on no branch of {url}. A delivery pushes "
            "none of your own commits, so push it first."
        )
    return base


def no_forge_for_reviews(url: str) -> DeliveryRefused:
    return DeliveryRefused(
        f"A review needs a forge, and none is known for {url}. Add a [forges.NAME] for it to the "
        "configuration."
    )


def _base(order: Order, branches: dict[str, str], default: str | None) -> str:
    """The workspace's own may be a tag or a commit, or have been deleted since."""
    url, own = shown(order.target.url), order.target.branch
    base = order.terms.base or (own if own in branches else default)
    if not branches:
        raise DeliveryRefused(f"{url} has no branch to merge into. Push one first.")
    if base is None:
        raise DeliveryRefused(f"{url} has no default branch. Name a base to merge into (--base).")
    if base not in branches:
        near = nearest(base.removeprefix("origin/"), branches)
        hint = f" Did you mean {quoted(near)}?" if near else ""
        raise DeliveryRefused(
            f"{url} has no branch {quoted(base)} to merge into.{hint} Push it, or name another (--base)."
        )
    return base


def _check_branch(
    order: Order, clone: Clone, branches: dict[str, str], base: str, sent: Collection[str]
) -> None:
    branch = order.terms.branch
    assert branch
    remedy = "Name a new branch to make (`deliver --branch`, or in the job)."
    if branch == base:
        raise DeliveryRefused(f"{quoted(branch)} is the branch to merge into. {remedy}")
    # Ours is there if a turn was cut off just after its push.
    if branch in branches and not any(clone.find(branches[branch], run_id) for run_id in sent):
        raise DeliveryRefused(f"The branch {quoted(branch)} exists, and this run did not make it. {remedy}")
    for other in branches:
        if other.startswith(f"{branch}/") or branch.startswith(f"{other}/"):
            raise DeliveryRefused(f"Git cannot have {quoted(branch)} beside {quoted(other)}. {remedy}")
