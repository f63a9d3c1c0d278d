"""Pins an uploaded archive as a snapshot, by the rules for a folder. Git never sees it."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, partial

from pydantic import ValidationError

from okstra_workers.model.base import Document
from okstra_workers.model.chunks import ChunkSink
from okstra_workers.model.errors import InvalidInput
from okstra_workers.model.job import Workspace
from okstra_workers.model.pins import WorkspacePin
from okstra_workers.workspace.archive import MAX_FILE_BYTES, MB, Kind
from okstra_workers.workspace.extras import extras_of
from okstra_workers.workspace.folder import VERSION_CONTROL, snapshot_of
from okstra_workers.workspace.members import Listing, Member, listing_of
from okstra_workers.workspace.selection import Candidate, Reason, Selection, printable
from okstra_workers.workspace.trees import folders_above, is_git_path
from okstra_workers.workspace.worktree import Scope, lines_in

_COMMIT = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")
_MACOS_EXTRA = re.compile(r"(\A|/)(__MACOSX/|\._[^/]*\Z|\.DS_Store\Z)")
_ON_A_DRIVE = re.compile(r"[A-Za-z]:/")
_MAX_PATH_BYTES, _MAX_NAME_BYTES, _MAX_DEPTH = 1024, 255, 100
_MAX_NOTICES, _MAX_NOTICE_CHARACTERS = 20, 2000

_ORIGIN_HEADER = "OKSTRA.origin"

Members = dict[str, Member]


class Origin(Document):
    """In a global header of an archive whose files the first release's client has chosen."""

    commit: str | None = None
    notices: list[str] = []


def snapshot_upload(
    data: bytes,
    spec: Workspace,
    max_mb: float,
    sink: ChunkSink,
    protected: Sequence[str] = (),
    *,
    for_gates: bool = False,
) -> WorkspacePin:
    selection = Selection.of(spec, protected)
    with listing_of(data, max_mb) as listing:
        origin = _origin_of(listing)
        if spec.base:
            raise InvalidInput(
                "workspace.base needs the git history, which this archive lacks. "
                "Submit the folder with the command line or the Python client, or use workspace.repo."
            )
        members = _by_path(listing, selection, as_is=origin is not None)
        if origin is None and "." not in listing.folders:
            members = _below_sole_folder(members, selection)
        # `git archive` notes its commit. It holds only tracked files, and those are never ignored.
        commit = _as_commit(origin.commit if origin else listing.headers.get("comment"))
        is_chosen = bool(origin or commit)
        _offer(members, selection, _no_rule if is_chosen else _rules_in(members), tracked=is_chosen)
        selection.check_size(max_mb)
        extras = partial(extras_of, selection, None, 0, for_gates=for_gates)
        pin = snapshot_of(selection, spec, sink, extras, commit or _head_in(members))
    told = bounded_notices(origin.notices if origin else [])
    return pin.model_copy(update={"notices": list(dict.fromkeys([*told, *pin.notices]))})


def bounded_notices(told: Sequence[str]) -> list[str]:
    """Of a remote caller's."""
    return [printable(text, _MAX_NOTICE_CHARACTERS) for text in told[:_MAX_NOTICES]]


def _origin_of(listing: Listing) -> Origin | None:
    if _ORIGIN_HEADER not in listing.headers:
        return None
    try:
        return Origin.model_validate_json(listing.headers[_ORIGIN_HEADER].encode(errors="replace"))
    except ValidationError:
        raise InvalidInput(f"The archive's header {_ORIGIN_HEADER} is damaged. Pack it again.") from None


def _by_path(listing: Listing, selection: Selection, *, as_is: bool) -> Members:
    """As when it is extracted, the last entry of a name wins."""
    members = {}
    for member in listing.members:
        name = member.name if as_is else member.name.replace("\\", "/")
        path = "/".join(part for part in name.split("/") if part not in ("", "."))
        if name.startswith("/") or _ON_A_DRIVE.match(name) or not _can_be_created(path):
            selection.leave_out(Reason.UNSAFE_NAME, member.name)
        elif as_is or not _MACOS_EXTRA.search(path):
            members[path] = member
    return members


def _can_be_created(path: str) -> bool:
    encoded = path.encode(errors="surrogateescape")
    names = encoded.split(b"/")
    fits = len(encoded) <= _MAX_PATH_BYTES and len(names) <= _MAX_DEPTH
    return fits and all(0 < len(name) <= _MAX_NAME_BYTES and name != b".." for name in names)


def _below_sole_folder(members: Members, selection: Selection) -> Members:
    tops = {path.partition("/")[0] for path in members}
    if len(tops) != 1 or (top := tops.pop()) in members or top.startswith("."):
        return members  # Without its name, a folder such as .ssh would not be known for a secret.
    selection.remarks.append(f"The workspace's top is the archive's only folder, {top}/.")
    return {path.partition("/")[2]: member for path, member in members.items()}


def _offer(
    members: Members, selection: Selection, rule_against: Callable[[str], Reason | None], *, tracked: bool
) -> None:
    for path, member in members.items():
        if not VERSION_CONTROL.isdisjoint(path.split("/")) or not selection.wants(path):
            continue
        too_long = member.kind is Kind.LINK and member.size > _MAX_PATH_BYTES
        if too_long or is_git_path(path) or any(folder in members for folder in folders_above(path)):
            selection.leave_out(Reason.UNSAFE_NAME, path)
        elif member.kind is None:
            selection.leave_out(Reason.SPECIAL, path)
        elif reason := rule_against(path):
            selection.leave_out(reason, path)
        else:
            whole = partial(member.read, MAX_FILE_BYTES + 1) if tracked else None
            selection.offer(Candidate(path, member.kind, member.size, member.read, whole))


def _no_rule(path: str) -> None:
    return None


def _rules_in(members: Members) -> Callable[[str], Reason | None]:
    @cache
    def scope_at(folder: str) -> Scope:
        above, _, name = folder.rpartition("/")
        scope = scope_at(above).inside(name) if folder else Scope()
        ignore, attributes = (_lines(members, scope.prefix + n) for n in (".gitignore", ".gitattributes"))
        return scope.with_rules(ignore, attributes)

    def rule_against(path: str) -> Reason | None:
        folder, _, name = path.rpartition("/")
        if scope_at(folder).ignores(name, False):
            return Reason.IGNORED
        return Reason.LFS if scope_at(folder).is_lfs(name) else None

    return rule_against


def _lines(members: Members, path: str) -> list[str]:
    member = members.get(path)
    return lines_in(member.read(MB)) if member and member.kind in (Kind.FILE, Kind.EXECUTABLE) else []


def _as_commit(text: str | None) -> str | None:
    return text if text and _COMMIT.fullmatch(text) else None


def _head_in(members: Members) -> str | None:
    with suppress(IndexError):
        head = _lines(members, ".git/HEAD")[0].strip().removeprefix("ref: ")
        packed = [line for line in _lines(members, ".git/packed-refs") if line.endswith(f" {head}")]
        return _as_commit([*_lines(members, f".git/{head}"), *packed, head][0].split()[0])
    return None
