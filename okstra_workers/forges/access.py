"""Which forge serves a remote, with which token, and for whom."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from okstra_workers.forges.forge import Forge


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
