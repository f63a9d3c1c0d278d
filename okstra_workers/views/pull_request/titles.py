"""A title, a commit message and a branch's name, from the task's own words."""

import hashlib
import re
import textwrap
import unicodedata
from collections import Counter
from collections.abc import Sequence
from pathlib import PurePosixPath

from okstra_workers.model.receipt import Receipt
from okstra_workers.views import format
from okstra_workers.views.inert import inert_plain
from okstra_workers.views.private import public, without_private
from okstra_workers.views.pull_request.accounts import account_of, chains, is_sound, shortfall
from okstra_workers.views.pull_request.styles import AREA, CONVENTIONAL, TAG, Style
from okstra_workers.views.signals import BREAK

_LONGEST_MESSAGE = 2000
_WIDTH = 72
_DECORATION = re.compile(
    r"(?i)(?:[\s>*•-]|#+ |\d+[.)] |\[[ x]\] |(?:please|kindly|(?:can|could|would) you)\b,? |"
    r"(?:task|title|todo|goal|wip|draft):\**|\[(?:wip|draft)\]|(?:fixup|squash|amend)! )*+"
)
_MERE_LABEL = re.compile(
    r"(?i)(?:summary|description|context|background|problem|task|goal|hi|hello|hey|describe the bug)\W*"
)
_SENTENCE_END = re.compile(r"(?<!\be\.g)(?<!\bi\.e)(?<!\bvs)(?<!\betc)[.?!](?= )|[\u3002\uff01\uff1f]")
_CLAUSE_END = re.compile(
    r"[,;:] | [(\u2013\u2014-]| (?:so that|so|because|and|which|when|but|by) |[\u3001\uff0c]"
)
_LOOSE_END = re.compile(r"(?i)(?: (?:a|an|the|to|of|in|on|for|with|and|or|that|is|from|at|by))+$")
_TYPE_BY_WORDS = {
    "fix": r"^(?:fix|repair|correct|resolve|prevent|handle|stop|avoid|address)",
    "perf": r"^(?:speed|optimi[sz]e)|\bfaster\b",
    "refactor": r"^(?:refactor|rename|move|extract|simplify|split|clean|inline|replace|migrate|convert)",
    "build": r"^(?:bump|upgrade|pin)\b",
    "feat": r"^(?:add|implement|support|introduce|allow|create|let|enable)",
}
_BROKEN = re.compile(r"(?i)\b(?:bug|crash\w*|fail\w*|broken|wrong|error|regression)\b")
_TYPE_BY_FILES = {
    "docs": r"(?i)(?:^|/)docs?/|\.(?:md|rst|adoc)$",
    "ci": r"^\.(?:github|gitea|forgejo)/workflows/|^\.circleci/|^\.gitlab-ci",
    "build": r"(?:^|/)(?:package(?:-lock)?\.json|[\w-]+\.lock|requirements[\w-]*\.txt|go\.(?:mod|sum)|"
    r"pyproject\.toml|Cargo\.toml|pom\.xml|Makefile|Dockerfile)$",
}
_MERE_FOLDERS = {"src", "lib", "pkg", "internal", "packages", "crates", "apps", "source"}
_TAGS = {"fix": ("bug",), "feat": ("enh", "add", "new"), "docs": ("doc",), "test": ("tst",)}


def title(runs: Sequence[Receipt], subjects: Sequence[str], folder: str = "") -> str:
    """`folder` is the workspace's place in the repository."""
    runs = [public(run) for run in runs]
    openings = list(dict.fromkeys(_opening(chain[0].task) for chain in chains(runs)))
    return _subject(_shared(openings), runs, Style.of(subjects), folder)


def commit_message(run: Receipt, subjects: Sequence[str], folder: str = "") -> str:
    run = public(run)
    opening = _opening(run.instruction or run.task)
    subject = _subject(opening, [run], Style.of(subjects), folder)
    warning = "" if is_sound(run) else f"This work did not pass: {shortfall(run)}."
    paragraphs = [subject, warning, _wrapped(account_of(run))]
    return "\n\n".join(filter(None, paragraphs)) + "\n"


def branch_name(task: str, run_id: str) -> str:
    letters = (
        unicodedata.normalize("NFKD", _opening(without_private(task))).encode("ascii", "ignore").decode()
    )
    # Trackers link a branch that holds a ticket's number, and close the ticket with it.
    words = re.findall(r"[a-z][a-z0-9]{0,19}", letters.lower())
    slug = _LOOSE_END.sub("", textwrap.shorten(" ".join(words), 40, placeholder="")).replace(" ", "-")
    return f"okstra/{slug or 'change'}-r{hashlib.sha256(run_id.encode()).hexdigest()[:8]}"


def _opening(task: str) -> str:
    """The first sentence that says something."""
    text = re.sub(r"(?s)<!--.*?(?:-->|\Z)|```.*?(?:```|\Z)", "\n", task[:20_000])
    # A line that goes on in lower case was only wrapped.
    for line in re.sub(r"(?<=[\w,]) ?\n(?=[a-z])", " ", text).splitlines():
        decoration = _DECORATION.match(line)
        words = " ".join(line[decoration.end() if decoration else 0 :].replace("**", "").split())
        if re.search(r"\w", words) and not _MERE_LABEL.fullmatch(words):
            return _SENTENCE_END.split(words)[0].rstrip(".:?! ")
    return ""


def _shared(openings: Sequence[str]) -> str:
    """Items' tasks are one sentence with different values in it."""
    if len(openings) == 1:
        return openings[0]
    words = [opening.split() for opening in openings]
    same = next(
        (n for n, column in enumerate(zip(*words, strict=False)) if len(set(column)) > 1), len(words[0])
    )
    start = _LOOSE_END.sub("", " ".join(words[0][:same]))
    return (
        f"{start} in {len(openings)} places"
        if " " in start
        else f"{openings[0]} and {len(openings) - 1} more"
    )


def _subject(words: str, runs: Sequence[Receipt], style: Style, folder: str) -> str:
    paths = list(dict.fromkeys(path for run in runs for path in run.changed_files))
    tests = {path for run in runs for path in run.changed_tests}
    sources = [folder + path for path in paths if path not in tests] or [folder + path for path in paths]
    words = words or (f"Update {PurePosixPath(paths[0]).name}" if paths else "Update the files")
    own = {"conventional": CONVENTIONAL, "area": AREA, "tag": TAG}.get(
        style.prefix or "", CONVENTIONAL
    ).match(words)
    stated = own or CONVENTIONAL.match(words)
    if (stated and stated["type" if stated.re is CONVENTIONAL else "area"].lower() != "fix") or style.prefix:
        words = words[stated.end() :] if stated else words
    elif stated:
        words = f"Fix {words[stated.end() :]}"
    if own and style.prefix:
        prefix = own[0]
    else:
        kind = "test" if paths and tests.issuperset(paths) else _type(words, sources, runs)
        prefix = _prefix(style, kind, sources)
    stop = "." * style.has_full_stop
    room = max(style.longest - len(prefix) - len(stop), 30)
    subject = prefix + _shortened(_cased(without_private(words), style.is_capital), room)
    return " ".join(inert_plain(subject + stop * (not subject.endswith("…"))).split())


def _type(words: str, paths: Sequence[str], runs: Sequence[Receipt]) -> str:
    for kind, pattern in _TYPE_BY_FILES.items():
        if paths and all(re.search(pattern, path) for path in paths):
            return kind
    for kind, pattern in _TYPE_BY_WORDS.items():
        if re.search(pattern, words, re.IGNORECASE):
            return kind
    proofs = [proof for run in runs for proof in run.proof.values()]
    if _BROKEN.search(words) or any(proof.fixed or proof.before == "failed" for proof in proofs):
        return "fix"
    # These two types make a release, so they are not guessed.
    return "chore"


def _prefix(style: Style, kind: str, paths: Sequence[str]) -> str:
    known = _known_area(style.areas, paths)
    if style.prefix == "conventional":
        spelt = next((each for each in style.types if each.lower().startswith(kind.rstrip("s"))), None)
        spelt = spelt or (kind.capitalize() if style.types[0].istitle() else kind)
        scope = known or (_own_area(paths) if style.always_scoped else None)
        return f"{spelt}({scope}): " if scope and scope.lower() != kind else f"{spelt}: "
    names = (kind, *_TAGS.get(kind, ()))
    by_kind = next((area for area in style.areas if area.lower().startswith(names)), None)
    # Where the tags are kinds of change, a folder's name would be none of them.
    are_kinds = any(area.lower().startswith(("fix", "bug", "feat", "enh")) for area in style.areas)
    area = by_kind if are_kinds else known or by_kind or _own_area(paths)
    return {"area": f"{area}: ", "tag": f"[{area}] "}.get(style.prefix or "", "") if area else ""


def _known_area(areas: Sequence[str], paths: Sequence[str]) -> str | None:
    """The one that most of the files lie in. Of two such, the narrower."""
    places = [f"/{PurePosixPath(path.lower()).with_suffix('')}/" for path in paths[:1000]]
    depths = {
        area: [at for place in places if (at := place.rfind(f"/{area.lower()}/")) >= 0] for area in areas
    }
    fitting = [area for area in areas if 2 * len(depths[area]) > len(places)]
    return max(fitting, key=lambda area: (len(depths[area]), depths[area][0] + len(area)), default=None)


def _own_area(paths: Sequence[str]) -> str | None:
    tops = Counter(
        next(
            part for part in (*PurePosixPath(path).with_suffix("").parts, "all") if part not in _MERE_FOLDERS
        )
        for path in paths
    )
    name = next((name.lstrip(".") for name, _ in tops.most_common(1)), "")
    return name if re.fullmatch(r"[\w.-]{1,24}", name) and name.lower() not in ("wip", "draft") else None


def _cased(words: str, is_capital: bool) -> str:
    """A name from the code, or an acronym, keeps its case."""
    first = words.partition(" ")[0].rstrip(",:")
    if not first.replace("-", "").isalpha() or first[1:] != first[1:].lower():
        return words
    return (words[0].upper() if is_capital else words[0].lower()) + words[1:]


def _shortened(words: str, room: int) -> str:
    if len(words) <= room:
        return words
    if ends := [found.start() for found in _CLAUSE_END.finditer(words) if room // 2 <= found.start() <= room]:
        return _LOOSE_END.sub("", words[: ends[-1]].rstrip(",;:"))
    whole_words = words[:room].rpartition(" ")[0]
    return (
        _LOOSE_END.sub("", whole_words) + "…" if len(whole_words) > room // 2 else format.clipped(words, room)
    )


def _wrapped(account: str) -> str:
    """Its opening paragraphs, as plain text."""
    kept: list[str] = []
    prose = re.sub(r"(?s)(```|~~~).*?(?:\1|\Z)", "", account[: 10 * _LONGEST_MESSAGE])
    prose = re.sub(r"(?<![\w\]])\[([^\[\]]+)\]\((?!https?:)[^\s()]*\)", r"\1", prose)
    for paragraph in re.split(
        r"\n\s*\n", re.sub(r"(?m)^#+ .*|^[-=]{3,}.*|^diff -.*|\*\*", "", prose).strip()
    ):
        if kept and sum(map(len, kept)) + len(paragraph) > _LONGEST_MESSAGE:
            break
        items = re.split(r"\n(?=\s*(?:[-*|]|\d+\.) )", format.clipped(paragraph, _LONGEST_MESSAGE))
        kept.append("\n".join(_filled(" ".join(item.split())) for item in items))
    # A rebase would take a line that starts with # for a comment.
    return re.sub(r"(?m)^#", f"{BREAK}#", inert_plain("\n\n".join(kept)))


def _filled(item: str) -> str:
    indent = "  " * item.startswith(("- ", "* "))
    return textwrap.fill(
        item, _WIDTH, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False
    )
