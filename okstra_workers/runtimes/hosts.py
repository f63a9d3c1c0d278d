"""How the host that gets a call's prompt and files is named to the user."""

import re
from pathlib import Path

UNKNOWN_HOST = "an unknown host"


class UnknownRoute(Exception):
    """A CLI's own settings cannot be read. Without them, a call might pass the user's gateway by."""

    def __init__(self, source: Path | str, cause: str | None) -> None:
        self.problem = (
            f"{source} may name a gateway, and cannot be read ({cause}).",
            "Correct it: until then the model is not called.",
        )
        super().__init__(" ".join(self.problem))


def host_of(url: str) -> str:
    """With its port, and without a user, a password or a path, any of which may be a secret."""
    authority = re.split(r"[/?#]", url.strip().split("://", 1)[-1])[0].rpartition("@")[2]
    return authority.lower().removesuffix(":443")


def recipient(vendor: str, own_host: str, url: str | None = None) -> str:
    """The vendor with its own host, or another host alone."""
    host = host_of(url) if url else own_host
    return f"{vendor} ({host})" if host == own_host else host
