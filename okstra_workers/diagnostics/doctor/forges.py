"""Whether this machine could deliver to each configured forge. It only reads."""

from collections.abc import Iterator
from contextlib import closing
from urllib.parse import urlsplit

from okstra_workers.config.settings import ForgeSettings, Settings
from okstra_workers.config.urls import is_loopback
from okstra_workers.diagnostics.doctor import Finding
from okstra_workers.forges.access import adapter
from okstra_workers.forges.tokens import require_unshared, token_fault, token_in
from okstra_workers.model.errors import DeliveryRefused, ForgeAway

_MOST_REPOS = 10


def forge_findings(settings: Settings) -> Iterator[Finding]:
    for name, forge in settings.forges.items():
        subject, address = f"forge {name}", urlsplit(forge.url)
        if address.scheme == "http" and not is_loopback(address.hostname or ""):
            yield Finding(subject, "warning", "Its token is sent unencrypted.", "Use its https:// address.")
        if fault := token_fault(forge.token_env):
            # No problem: a submitter may share the file with workers that have the token.
            yield Finding(subject, "warning", "Nothing is delivered to it from this machine.", fault)
            continue
        try:
            yield from _token_findings(subject, forge, settings)
        except DeliveryRefused as error:
            yield Finding(
                subject, "problem", str(error), f"Check the token, and `url` and `kind` in forges.{name}."
            )
        except ForgeAway as error:
            yield Finding(subject, "warning", f"{error} Deliveries would wait.", f"Check forges.{name}.url.")


def _token_findings(subject: str, forge: ForgeSettings, settings: Settings) -> Iterator[Finding]:
    require_unshared(token := token_in(forge.token_env), settings)
    with closing(adapter(forge, "any/repository", token)) as anywhere:
        anywhere.is_me("")  # The one question that is about no repository.
    where = ", ".join(forge.repos) or "your own commands, but for no fleet, since `repos` is empty"
    yield Finding(subject, "ok", f"{forge.url} accepts the token in {forge.token_env}. It is for {where}.")
    for name in [name for name in forge.repos if not set(name) & set("*?")][:_MOST_REPOS]:
        try:
            with closing(adapter(forge, name.removesuffix(".git"), token)) as repository:
                repository.facts(to_push=True)
        except DeliveryRefused as error:
            yield Finding(subject, "warning", f"No pull request can be opened in {name}.", str(error))
