"""Posting a run's findings as one review. The forge itself is the record of what has been said."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import cache

from okstra_workers.delivery.review_lines import Shown, line_for, meant, numbers_now, shown_in
from okstra_workers.delivery.turn import Turn
from okstra_workers.forges.forge import Forge
from okstra_workers.ledger.texts import MissingText
from okstra_workers.model.errors import DeliveryRefused, ForgeAway
from okstra_workers.model.forge import Comment, LineComment, PullRequest
from okstra_workers.model.receipt import Receipt
from okstra_workers.service.runs import setup_of
from okstra_workers.views.findings import Finding, Place, findings_in
from okstra_workers.views.findings_seen import Sighting, unseen
from okstra_workers.views.private import public
from okstra_workers.views.pull_request import keys_in, reviews
from okstra_workers.workspace.archive import BadArchive, is_safe_path
from okstra_workers.workspace.clone import Clone
from okstra_workers.workspace.excerpts import Excerpts

_LARGEST_FILE = 2 * 1024 * 1024


def post_review(turn: Turn, run_id: str) -> None:
    forge, number = turn.forge, turn.order.terms.review
    assert number
    run = public(turn.operations.receipt(run_id))
    request = forge.pull_request(number)
    marked = [each for each in forge.comments(number) if each.kind != "comment" and keys_in(each.body)]
    note = None
    if posted := next((each for each in marked if reviews.key_of(run) in keys_in(each.body)), None):
        url = posted.url
    elif review := _review(turn, run, request, earlier := _ours(forge, marked)):
        turn.save()  # The lease must still hold.
        url = forge.review(number, request.head, *review)
    else:
        url = next((each.url for each in reversed(earlier) if reviews.REVIEW in keys_in(each.body)), None)
        note = "It found nothing that an earlier review has not said, so no other was posted."
    url = url or request.url
    delivered = list(dict.fromkeys([*turn.progress.delivered, run_id]))
    event = note or f"Posted the review {url}"
    turn.save(event, url=url, number=number, state=request.state, delivered=delivered, note=note)


def _ours(forge: Forge, marked: Sequence[Comment]) -> list[Comment]:
    """Otherwise a request's author could silence a finding with a copy of its marker."""
    is_trusted = cache(lambda login: forge.is_me(login) or forge.may_write(login))
    return [each for each in marked if is_trusted(each.author)]


def _review(
    turn: Turn, run: Receipt, request: PullRequest, earlier: Sequence[Comment]
) -> tuple[str, list[LineComment]] | None:
    """None if it has nothing new to say."""
    keys = {key for comment in earlier for key in keys_in(comment.body)}
    head, longest = request.head, turn.forge.longest_text
    if (findings := findings_in(run.data)) is None:
        is_said = reviews.key_of_output(run) in keys
        return None if is_said else (reviews.of_output(run, head=head, longest=longest), [])
    sightings, lines = _sighted(turn, run, findings, request)
    new = unseen(sightings, keys)
    if reviews.REVIEW in keys and not new:
        return None
    return reviews.of_findings(run, new, lines, repeated=len(findings) - len(new), head=head, longest=longest)


def _sighted(
    turn: Turn, run: Receipt, findings: Sequence[Finding], request: PullRequest
) -> tuple[list[Sighting], dict[Finding, Place]]:
    """Each finding in its file, and the places in the diff of those that have one."""
    folder = turn.order.target.folder
    named = {place.path for finding in findings for place in finding.places}
    diff = _diff(turn.forge, request) if named else {}
    guesses = {meant(path, folder, diff) for path in named} | {folder + path for path in named}
    files = _files_seen(turn, run, guesses)
    paths = {path: meant(path, folder, {*diff, *files}) for path in named}
    is_of_head = (
        run.workspace and run.workspace.commit == request.head and not turn.order.target.has_uncommitted
    )

    @cache
    def numbers(path: str) -> dict[int, int]:
        if path in files:
            return numbers_now(files[path], diff[path])
        return {number: number for number in diff[path]} if is_of_head else {}

    sightings = []
    lines: dict[Finding, Place] = {}
    for finding in findings:
        for place in finding.places:
            if (path := paths[place.path]) in diff and (line := line_for(place, numbers(path), diff[path])):
                lines.setdefault(finding, Place(path, line))
        first = next(iter(finding.places), Place(""))
        path = paths.get(first.path, "")
        sightings.append(Sighting(finding, path, first.line or 0, files.get(path, ())))
    return sightings, lines


def _diff(forge: Forge, request: PullRequest) -> dict[str, Shown]:
    try:
        diff = forge.diff(request.number)
    except DeliveryRefused:  # It is too large, so the findings go into the review's text.
        return {}
    if forge.pull_request(request.number).head != request.head:
        raise ForgeAway(f"Pull request {request.number} was pushed to while its diff was read.")
    return shown_in(diff)


def _files_seen(turn: Turn, run: Receipt, paths: Collection[str]) -> dict[str, tuple[str, ...]]:
    """The lines of those that the run had and that can still be read, by their paths in the repository."""
    ledger, folder = turn.operations.ledger, turn.order.target.folder
    state = ledger.reads.stored_summary(run.run_id).state
    pin = setup_of(state, ledger.texts.read).workspace if state.setup and paths else None
    wanted = [path.removeprefix(folder) for path in paths if path.startswith(folder) and is_safe_path(path)]
    contents: dict[str, bytes] = {}
    with suppress(MissingText, BadArchive, DeliveryRefused):
        if pin and pin.chunks:
            contents = {
                each.path: each.content for each in Excerpts(pin.chunks, ledger.texts.chunk).find(wanted)
            }
        elif pin and pin.commit:
            top = (
                Clone(turn.scratch, turn.reach.url, turn.reach.git_environment)
                .checkout(pin.commit)[0]
                .resolve()
            )
            files = {path: top / folder / path for path in wanted}
            with suppress(OSError, RuntimeError):  # a name that is too long, or links in a loop
                plain = {
                    path: file for path, file in files.items() if file.resolve() == file and file.is_file()
                }
                contents = {path: file.read_bytes() for path, file in plain.items()}
    return {
        folder + path: tuple(line.rstrip() for line in content.decode(errors="replace").split("\n"))
        for path, content in contents.items()
        if len(content) <= _LARGEST_FILE
    }
