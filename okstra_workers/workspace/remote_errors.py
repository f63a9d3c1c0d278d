"""What git's words about a remote mean: wait, make the commit again, or tell a person what to change."""

import re

from okstra_workers.config.masking import masked_with_url
from okstra_workers.model.codes import PROGRAM
from okstra_workers.model.errors import DeliveryRefused, ForgeAway, OkstraError
from okstra_workers.process.disks import speaks_of_no_room
from okstra_workers.workspace.selection import printable

_LIMIT_SECONDS = 60
_RACED = re.compile(
    r"\[rejected\] .*\((fetch first|non-fast-forward)\)|is at \w+ but expected|reference already exists"
    r"|incorrect old value"
)
_LIMITED = re.compile(r"(?i)(error:|HTTP) 429\b|rate limit|too many requests")
_AWAY = re.compile(
    r"(?i)(error:|HTTP) (5\d\d|408)\b|internal server error|service unavailable|bad gateway"
    r"|did not finish in|timed out|too slow|could(n't| not) (resolve|connect)|(failed|unable) to connect"
    r"|unable to look up|connection (refused|reset|closed|was reset)|is unreachable|no route to host"
    r"|empty reply|(recv|send) failure|early EOF|unexpected (disconnect|EOF)|hung up unexpectedly"
    r"|RPC failed; curl|transfer closed|broken pipe|SSL_ERROR_SYSCALL|non-properly terminated"
    r"|\((failure|failed to update ref)\)|try again later|\.lock': File exists"
)
_CAUSES = {
    r"GH013.*secret|push protection|contain secrets": (
        "found what looks like a secret in the commit",
        f"Take it out with `{PROGRAM} revise`",
    ),
    r"refusing to allow .* workflow": (
        "does not let this token change CI workflows",
        "Give the token the `workflow` permission",
    ),
    r"protected branch|branch \S+ is protected|GH006|GH013|rule violations": (
        "protects that branch",
        "Name another with --branch, or change the repository's rules",
    ),
    r"is archived|was archived|read.only|is a mirror": (
        "is archived or read-only",
        "Make it writable, or deliver to another repository",
    ),
    r"permission denied for writing": ("does not let us push", "Give the token's user write access"),
    r"hook declined": ("has a hook that declined the push", "Change what it objects to"),
    r"(error:|HTTP) 413\b": ("takes no push of this size", "Raise its limit, or make the change smaller"),
    r"refname conflict|exists; cannot create|checked out": (
        "cannot take a branch of that name",
        "Name another with --branch",
    ),
    r"(error:|HTTP) 30\d\b": ("has moved", "Give the remote its new URL, and run the job again"),
    r"certificate|host key": (
        "could not prove who it is",
        "Make this machine trust its certificate or host key, so that `git ls-remote` works",
    ),
    r"(error:|HTTP) 40[13]\b|authentication failed|could not read (username|password)|denied"
    r"|not allowed to|unauthorized|insufficient permission|unable to create temporary": (
        "does not let us in, or does not let us push",
        "Check that the token, or else git's own login, is valid, needs no prompt, and has write access",
    ),
    r"not found|does not appear to be a git repository|not exported": (
        "was not found",
        "Check the remote's URL, and that the token or git's own login may read it",
    ),
    r"not our ref|no branch, tag or single commit": ("lacks a commit that is needed", "Push that commit"),
}


class PushRaced(OkstraError):
    """Someone else has pushed to the branch. The commit must be made again, on its new tip."""


def explained(said: str, url: str) -> OkstraError:
    words = printable(masked_with_url(said, url), 1200).rstrip(". ")
    name = printable(masked_with_url(url, url))
    # A name may hold any word.
    said = re.sub(r"\S+ -> \S+", "", said.replace(url.rstrip("/"), ""))
    if _RACED.search(said):
        return PushRaced(f"Someone else has pushed to that branch of {name} meanwhile.")
    if _LIMITED.search(said):
        return ForgeAway(f"{name} is limiting requests. Git said: {words}.", _LIMIT_SECONDS)
    cause = next((found for pattern, found in _CAUSES.items() if re.search(pattern, said, re.I)), None)
    # A refusal often ends in a dropped connection too. But a forge's own hook fails when the forge does.
    is_down = re.search(r"(?i)(error:|HTTP) 5\d\d\b|internal server (connection )?error", said)
    if is_down or speaks_of_no_room(said) or (not cause and _AWAY.search(said)):
        return ForgeAway(f"Git could not finish with {name}. It said: {words}.")
    what, fix = cause or ("could not be used", "Check that `git push` works there without a prompt")
    return DeliveryRefused(f"{name} {what}. {fix}. Git said: {words}.")
