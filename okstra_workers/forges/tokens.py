"""Finding a forge's token, and handing it to git."""

import os
import re
import subprocess
from contextlib import suppress

from okstra_workers.config.masking import GITHUB_TOKEN_VARIABLES, basic_credentials, learn_forge_token
from okstra_workers.config.settings import Settings, programs_of
from okstra_workers.model.errors import DeliveryRefused

_GH_SECONDS = 20


def token_fault(variable: str) -> str | None:
    """What is wrong with the variable, and the fix. It never quotes the value."""
    if not (token := os.environ.get(variable, "").strip()):
        return f"{variable} is empty or not set. Set it to a token that may write to the repository."
    if not re.fullmatch(r"[\w.~+/=-]+", token, re.ASCII):
        return (
            f"{variable} holds a space, a line break, a quote or another sign that no token has. "
            "Set it to the token alone."
        )
    return None


def token_in(variable: str) -> str:
    if fault := token_fault(variable):
        raise DeliveryRefused(f"The forge's token cannot be used: {fault}")
    learn_forge_token(token := os.environ[variable].strip())
    return token


def own_github_token() -> str:
    for variable in GITHUB_TOKEN_VARIABLES:
        if os.environ.get(variable, "").strip():
            return token_in(variable)
    with suppress(OSError, subprocess.SubprocessError):
        said = subprocess.run(
            ["gh", "auth", "token", "--hostname", "github.com"],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_GH_SECONDS,
            check=True,
        ).stdout.strip()
        if re.fullmatch(rb"[\w.-]+", said):
            learn_forge_token(said.decode())
            return said.decode()
    raise DeliveryRefused(
        "There is no token for github.com. Run `gh auth login`, or set GH_TOKEN to a token that may write "
        "to the repository."
    )


def require_unshared(token: str, settings: Settings) -> None:
    """Whoever holds the token could push without the checks of a delivery."""
    for place, program in programs_of(settings).items():
        given = {name: os.environ.get(name, "") for name in program.pass_env} | program.env
        for name, value in given.items():
            if token in value:
                raise DeliveryRefused(
                    f"The forge's token is also given to {place}, in {name}, and no model or gate may have "
                    "it. Give that one a token of its own."
                )


def git_environment(url: str, token: str) -> dict[str, str]:
    """The user's proxy and certificates still count. Their rewritten URLs and stored logins do not."""
    settings = [
        (f"http.{url}.extraHeader", ""),  # Forgets those that are configured, such as a CI job's own token.
        (f"http.{url}.extraHeader", f"Authorization: Basic {basic_credentials(token)}"),
        (f"http.{url}.followRedirects", "false"),
        # Of all the rules that fit, git takes the longest.
        (f"url.{url}.insteadOf", url),
        (f"url.{url}.pushInsteadOf", url),
        ("credential.helper", ""),
    ]
    variables = {"GIT_ASKPASS": "", "GIT_TRACE_REDACT": "1"}
    settings = [*_inherited_settings(), *settings]
    for index, (key, value) in enumerate(settings):
        variables |= {f"GIT_CONFIG_KEY_{index}": key, f"GIT_CONFIG_VALUE_{index}": value}
    return variables | {"GIT_CONFIG_COUNT": str(len(settings))}


def _inherited_settings() -> list[tuple[str, str]]:
    try:
        indexes = range(int(os.environ["GIT_CONFIG_COUNT"]))
        return [(os.environ[f"GIT_CONFIG_KEY_{n}"], os.environ[f"GIT_CONFIG_VALUE_{n}"]) for n in indexes]
    except (KeyError, ValueError):
        return []
