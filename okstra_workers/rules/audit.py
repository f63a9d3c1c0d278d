"""The mutation audit: whether an attempt changed only what it was allowed to."""

import re
from collections.abc import Iterable, Iterator, Sequence

from okstra_workers.jobs.globs import plain_globs
from okstra_workers.model.checks import Changes
from okstra_workers.model.codes import Access
from okstra_workers.model.job import Job, Packet
from okstra_workers.model.paths import is_test
from okstra_workers.views.format import listed

_NAMED_GLOBS = 50
CHANGED_NOTHING = (
    "It changed nothing. Make the change, or say why with STATUS: NO_CHANGE if nothing needs changing, or "
    "with STATUS: BLOCKED if it cannot be done."
)


def test_files(paths: Iterable[str]) -> list[str]:
    return [path for path in paths if is_test(path)]


def matching(globs: Sequence[str], paths: Sequence[str]) -> set[str]:
    if not globs:
        return set()
    from okstra_workers.jobs.glob_matching import spec_of

    # A plan's globs, and those of forEach, come as they were written.
    lines = (re.sub(r"^(!?)\./", r"\1/", glob) for text in globs for glob in plain_globs(text))
    return set(filter(spec_of(lines).match_file, paths))


def forbidden_paths(job: Job, packet: Packet | None, paths: Sequence[str]) -> set[str]:
    """Those that `writePaths` or `protectedPaths` bar the packet from changing."""
    return {path for barred, _ in _breaches(job, packet, paths) for path in barred}


def _breaches(job: Job, packet: Packet | None, paths: Sequence[str]) -> Iterator[tuple[list[str], str]]:
    """The paths that each rule bars, with where they lie."""
    for globs in (job.write_paths, packet.write_paths if packet else []):
        if globs and (outside := sorted(set(paths) - matching(globs, paths))):
            yield outside, f"outside writePaths ({listed(globs, _NAMED_GLOBS)})"
    if protected := sorted(matching(job.protected_paths, paths)):
        yield protected, f"inside protectedPaths ({listed(job.protected_paths, _NAMED_GLOBS)})"


def unsafe(changes: Changes) -> list[str]:
    links = listed(changes.escaping_links)
    return [*changes.problems, *([f"It made links that leave the checkout: {links}."] if links else [])]


def audit(
    job: Job, packet: Packet | None, access: Access, changes: Changes, claimed: str | None
) -> list[str]:
    """`claimed` is the handoff's status."""
    if access != "write":
        changed = [f"It changed {listed(changes.paths)}, but it may only read."] if changes.paths else []
        return changed + changes.problems
    breaches = _breaches(job, packet, changes.paths)
    problems = [f"It changed {listed(barred)}, {where}." for barred, where in breaches] + unsafe(changes)
    if claimed == "no_change" and changes.paths:
        problems.append(f"It reports NO_CHANGE, but changed {listed(changes.paths)}.")
    if not (changes.paths or problems or claimed in ("no_change", "blocked", "failed")):
        problems.append(CHANGED_NOTHING)
    return problems
