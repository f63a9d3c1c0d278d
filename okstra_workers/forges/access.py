"""Which forge serves a remote, with which token, and for whom. Nothing here uses the network."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from okstra_workers.config.masking import GITHUB_TOKEN_VARIABLES, masked_with_url
from okstra_workers.config.settings import ForgeSettings, Settings
from okstra_workers.forges.addresses import forge_of, name_on, repo_of
from okstra_workers.forges.forge import Forge
from okstra_workers.forges.tokens import (
    git_environment,
    own_github_token,
    require_unshared,
    token_fault,
    token_in,
)
from okstra_workers.model.errors import DeliveryRefused
from okstra_workers.model.offers import Offer
from okstra_workers.model.pins import EVERY_TENANT, LOCAL_TENANT

__all__ = ["Offer", "Reach", "adapter", "forge_of", "offers", "permits", "reach", "repo_of", "unoffered"]

_GITHUB = "https://github.com"


@dataclass(frozen=True)
class Reach:
    """One remote, and the means to use it."""

    url: str
    """For git. It holds no token."""
    forge: Forge | None = None
    """None for any other remote, which git reaches with the user's own credentials."""
    git_environment: Mapping[str, str] = field(default_factory=dict, repr=False)
    """Variables that give git the token, for that URL alone."""
    poll_seconds: float = 15


def offers(settings: Settings, *, need_token: bool = True) -> list[Offer]:
    """What this process can carry for a fleet. An API server needs no token to know what is permitted."""
    return [
        Offer(url=forge.url, repos=forge.repos, tenants=forge.tenants, ssh_hosts=forge.ssh_hosts)
        for forge in settings.forges.values()
        if forge.repos and not (need_token and token_fault(forge.token_env))
    ]


def unoffered(settings: Settings) -> list[str]:
    """For a worker's log: why it does not offer a forge that is meant for a fleet."""
    return [
        f"This worker does not deliver to the forge {name}: {fault}"
        for name, forge in settings.forges.items()
        if forge.repos and (fault := token_fault(forge.token_env))
    ]


def permits(offers: Iterable[Offer], url: str, tenant: str) -> bool:
    return any(
        (name := name_on(offer.url, url, offer.ssh_hosts)) and _serves(offer, tenant) and _lists(offer, name)
        for offer in offers
    )


def reach(settings: Settings, url: str, tenant: str, *, own: bool) -> Reach:
    """`own`: this is the submitter's process, whose user's own credentials may be used."""
    hosts = [
        (forge, name)
        for forge in settings.forges.values()
        if (name := name_on(forge.url, url, forge.ssh_hosts))
    ]
    serving = [(forge, name) for forge, name in hosts if _serves(forge, tenant)]
    if own and not serving and (name := name_on(_GITHUB, url)):
        github = ForgeSettings(kind="github", url=_GITHUB, token_env=GITHUB_TOKEN_VARIABLES[0])
        return _reach_with(settings, github, name, own_github_token())
    if own and not hosts:
        return Reach(url)
    shown = masked_with_url(url, url)
    allowed = [(forge, name) for forge, name in serving if _lists(forge, name) or (own and not forge.repos)]
    if not allowed:
        remedy = "Add it to `repos` of its [forges.NAME] in the configuration."
        if not hosts:
            remedy = "Add a [forges.NAME] for it, with `repos` and `tenants`, to the workers' configuration."
        elif not serving:
            remedy = "Add the tenant to `tenants` of its [forges.NAME] in the configuration."
        raise DeliveryRefused(f"The tenant {tenant} may not deliver to {shown}. {remedy}")
    if len({repo_of(forge.url) for forge, _ in allowed}) > 1:
        raise DeliveryRefused(
            f"{shown} fits several [forges] with different URLs. Use its https address as the remote."
        )
    forge, name = next((each for each in allowed if not token_fault(each[0].token_env)), allowed[0])
    return _reach_with(settings, forge, name, token_in(forge.token_env))


def _serves(forge: Offer | ForgeSettings, tenant: str) -> bool:
    return bool({tenant, EVERY_TENANT} & set(forge.tenants or [LOCAL_TENANT]))


def _lists(forge: Offer | ForgeSettings, name: str) -> bool:
    return any(fnmatchcase(name.lower(), glob.lower().removesuffix(".git")) for glob in forge.repos)


def _reach_with(settings: Settings, forge: ForgeSettings, name: str, token: str) -> Reach:
    """The remote only gives the name. Git and the token go to the forge's own URL."""
    require_unshared(token, settings)
    url = f"{forge.url}/{name}.git"
    return Reach(url, adapter(forge, name, token), git_environment(url, token), forge.poll_seconds)


def adapter(forge: ForgeSettings, name: str, token: str) -> Forge:
    # They import httpx, which only a command that delivers should wait for.
    from okstra_workers.forges.gitea import Gitea
    from okstra_workers.forges.github import GitHub

    return GitHub(forge.url, name, token) if forge.kind == "github" else Gitea(forge.url, name, token)
