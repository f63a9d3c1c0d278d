"""What a caller may ask for. Pure."""

from collections.abc import Iterator
from itertools import islice

from okstra_workers.config.masking import masked_with_url
from okstra_workers.config.urls import is_allowed
from okstra_workers.jobs.batches import MOST_LISTED, item_workspaces
from okstra_workers.model.codes import ACCESS_ORDER
from okstra_workers.model.delivery import Carriers, Target
from okstra_workers.model.errors import Conflict, DeliveryRefused, Forbidden, InvalidInput, Problem
from okstra_workers.model.fields import list_in
from okstra_workers.model.job import Deliver, Job, access_of, eval_of
from okstra_workers.model.pins import Caller, Request
from okstra_workers.rules.entrants import contenders_of


def _local_paths(job: Job, caller: Caller) -> Iterator[Problem]:
    if job.workspace and job.workspace.path is not None and not caller.names_folders:
        message = "a remote job cannot name a path; upload an archive and give its digest"
        yield Problem("workspace.path", message)
    for index, attachment in enumerate(job.attachments):
        if attachment.path is not None:
            yield Problem(f"attachments[{index}].path", "a remote job cannot name a path; upload the file")


def _unread_items(job: Job) -> Iterator[Problem]:
    """A client has read its own file by now. This one would be the server's, or a worker's."""
    if job.for_each and job.for_each.file:
        message = "a remote job cannot name a path; give the file's rows as forEach.items"
        yield Problem("forEach.file", message)


def repos_of(job: Job) -> list[tuple[str, str]]:
    """Each repository that the job would fetch, after its place. In a batch, that is each item's."""
    varied = [
        (f"workspace.repo of forEach.items[{index}]", workspace["repo"])
        for index, workspace in item_workspaces(job)
        if "repo" in workspace
    ]
    own = job.workspace and job.workspace.repo
    return varied or ([("workspace.repo", own)] if own else [])


def _unlisted_urls(job: Job, caller: Caller) -> Iterator[Problem]:
    refusal = "is not on the server's allow-list; ask its operator to add it to"
    if caller.allowed_repos is not None:
        for place, repo in repos_of(job):
            if repo and not is_allowed(repo, caller.allowed_repos):
                yield Problem(place, f"{refusal} api.allowed_repos")
    callbacks = caller.allowed_callbacks
    if job.callback_url and callbacks is not None and not is_allowed(job.callback_url, callbacks):
        yield Problem("callbackUrl", f"{refusal} api.allowed_callbacks")


def _named_models(job: Job) -> Iterator[tuple[str, str]]:
    for role, names in job.roles:
        for name in list_in(names):
            yield f"roles.{role}", name
    for index, packet in enumerate(job.packets):
        if packet.model:
            yield f"packets[{index}].model", packet.model
    for index, contender in enumerate(contenders_of(job)):
        for role in ("worker", "lead", "verifier"):
            for name in list_in(getattr(contender, role)):
                yield f"forEach.eval.compare[{index}].{role}", name


def beyond_budget(usd: float | None, caller: Caller) -> Iterator[Problem]:
    if usd and caller.max_budget_usd and usd > caller.max_budget_usd:
        message = f"{usd:g} is above this token's max_budget_usd ({caller.max_budget_usd:g})"
        yield Problem("budget.usd", message)


def _beyond_limits(job: Job, caller: Caller) -> Iterator[Problem]:
    if ACCESS_ORDER.index(access_of(job)) > ACCESS_ORDER.index(caller.max_access):
        message = f"'{access_of(job)}' is above this token's max_access ('{caller.max_access}')"
        yield Problem("access", message)
    for name in ("check", "setup"):
        if getattr(job, name) and caller.max_access != "write":
            yield Problem(name, "runs commands, which needs a token whose max_access is 'write'")
    if caller.models is not None:
        allowed = ", ".join(caller.models)
        for place, name in _named_models(job):
            if name not in caller.models:
                yield Problem(place, f"this token may not use model '{name}' (it may use: {allowed})")
    yield from beyond_budget(job.budget.usd, caller)


def is_for_the_fleet(target: Target, tenant: str, carriers: Carriers) -> bool:
    """Otherwise its submitter carries it. Raises if neither may."""
    from okstra_workers.forges.access import permits  # `status` need not load that package

    if permits(carriers.fleet, target.url, tenant):
        return True
    # An operator's own credentials never go where a remote caller has pointed.
    if carriers.submitter and (not target.is_sent or permits(carriers.configured, target.url, tenant)):
        return False
    raise DeliveryRefused(
        f"The tenant {tenant} may not deliver to {masked_with_url(target.url, target.url)}: no live worker's "
        "[forges] permits that. An operator can add them to `tenants` and `repos` of a [forges.NAME] whose "
        "token the workers have."
    )


def check_terms(terms: Deliver, caller: Caller) -> None:
    if terms.pull_request and caller.max_access != "write":
        raise Forbidden(
            f"A pull request needs a token whose max_access is 'write', not '{caller.max_access}'."
        )


def refuse_evaluation(run_id: str, request: Request, why: str) -> None:
    """For what makes sense neither for an evaluation nor for one of its items."""
    if request.contender or eval_of(request.job):
        raise Conflict(f"Run {run_id} is {'an item of ' * bool(request.contender)}an evaluation, {why}")


def check_job(job: Job, caller: Caller) -> None:
    invalid = [*(_local_paths(job, caller) if caller.token else ()), *_unread_items(job)]
    invalid += islice(_unlisted_urls(job, caller), MOST_LISTED)
    forbidden = list(_beyond_limits(job, caller))
    if invalid:
        raise InvalidInput("The job cannot be accepted.", invalid + forbidden)
    if forbidden:
        raise Forbidden("The job asks for more than this token allows.", forbidden)
