"""Finds each `path:line` in a text.

A name that the workspace has is a citation. Any other is one only if it can be nothing but a file, since a
false citation refuses sound work.
"""

import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from functools import cached_property
from urllib.parse import unquote

from okstra_workers.model.checks import Citation
from okstra_workers.rules.citation_excuses import is_frame
from okstra_workers.rules.citation_forms import LINES, with_colons

_LONGEST_PATH = 1024
_LONGEST_GLUED_PROSE = 64

_COLUMN = re.compile(r"[:C][0-9]+")

_STOPS = r"""\s"'`*<>|,;:=()\[\]{}!?#&\u00ab\u00bb\u2013-\u2025\u2190-\u27bf\u3001-\u3004\u3008-\u301f"""
_STOPS += r"\uff01-\uff0f\uff1a-\uff1f"
# Read backwards from the colon. Brackets belong to a path in routes such as app/(shop)/[id].tsx.
_PATH_BACKWARDS = re.compile(rf"(?:[^{_STOPS}]++|(?<=[/.])\]++[\w.-]++\[++|(?<=/)\)[\w.-]++\()*+")
_URL = re.compile(r"""://[^\s"`<>)\]|\\]*+""")
_ESCAPE = re.compile(r"\\(?:u(?![dD][89a-fA-F])([0-9a-fA-F]{4})|([/_]))")
_ESCAPED_SPACE = re.compile(r"\\[nrt]")
_UNSPACED_SCRIPT = re.compile(r"[\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af]")
_ANY_EXTENSION = re.compile(r"\w\.[a-z]+\Z")
_ATTRIBUTE = re.compile(r"(self|this)\.(?!py\Z).*")
_NEVER_A_FILE = re.compile(r"[\W\d_]*|[\d-]+T\d+|localhost")


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_EXTENSIONS = _words("""
    adoc asm astro bash bat bzl c cc cfg cjs clj cljs cmake conf cpp cs csproj css csv cts cu cxx dart
    dockerfile el elm erb erl ex exs f90 fish fs gemspec go gql gradle graphql groovy h hbs hcl hh hpp hrl hs
    htm html ini ipynb j2 java jinja jl js json jsonc jsonl jsx kt kts less lisp lock lua m md mdx mjs mk ml
    mli mm mts nim nix php pl pm properties proto ps1 pxd py pyi pyx r rake rb rs rst sass scala scss sh sol
    sql svelte svg swift tex tf tfvars tmpl toml tpl ts tsv tsx txt vue xml yaml yml zig zsh
""")
_FILE_NAMES = _words("""
    CMakeLists.txt CODEOWNERS Containerfile Dockerfile Gemfile Jenkinsfile Justfile LICENSE Makefile Pipfile
    Procfile README Rakefile Vagrantfile .dockerignore .editorconfig .env .gitattributes .gitignore go.mod
""")
_ALSO_DOMAINS = _words("cc java md ml mk mm pl pm properties py rs sh tf")
_ONLY_DOMAINS = _words("ai app cloud co com dev edu gov internal io lan local localhost net org svc test")
_PORTS = _words("""
    22 80 443 1433 1883 2222 2375 2376 2379 3000 3001 3128 3306 4000 4200 4222 4317 4318 4443 5000 5001 5173
    5432 5555 5601 5671 5672 6379 6380 6443 8000 8001 8008 8080 8081 8082 8088 8443 8888 9000 9090 9092 9200
    9418 9443 11211 11434 15672 26379 27017 50051
""")
_PRODUCTS = _words("angular.js chart.js d3.js express.js next.js node.js nuxt.js react.js three.js vue.js")
_NOT_THE_PROJECT = _words("site-packages dist-packages node_modules")


def citations_in(
    text: str, files: Callable[[], Collection[str]], root: str = "", most: int | None = None
) -> list[Citation]:
    """Each once, in order. `files` is called at most once, and only for a text with a candidate."""
    found: dict[tuple[str, int, int], None] = {}
    for place in _places(_cleaned(text, root), _Files(files)):
        found[place] = None
        if len(found) == most:
            break
    return [Citation(path=path, line=line, end_line=end) for path, line, end in found]


def _places(text: str, workspace: "_Files") -> Iterator[tuple[str, int, int]]:
    done = 0
    for match in LINES.finditer(text):
        before = text[max(done, match.start() - _LONGEST_PATH) : match.start()].rstrip("`*")
        done = match.end()
        path = _cited(before, match[0], text[done : done + 1], workspace)
        if path and not _is_foreign_frame(path, before, text[done : done + 80], workspace):
            yield from ((path, *span) for span in _spans(match[1]))


def candidates_for(path: str, files: Collection[str]) -> list[str]:
    """The files that a cited path may mean: itself, and each one that ends with it."""
    path = posixpath.normpath(path)
    return [path] * (path in files) + sorted(file for file in files if file.endswith(f"/{path}"))


class _Files:
    def __init__(self, listing: Callable[[], Collection[str]]) -> None:
        self._listing = listing

    @cached_property
    def paths(self) -> frozenset[str]:
        return frozenset(self._listing())

    @cached_property
    def folders(self) -> frozenset[str]:
        return frozenset(posixpath.dirname(path) for path in self.paths) - {""}

    @cached_property
    def extensions(self) -> frozenset[str]:
        own = {_extension(path) for path in self.paths}
        return _EXTENSIONS | ({ending for ending in own if ending.isalpha()} - _ONLY_DOMAINS)

    @cached_property
    def _by_suffix(self) -> dict[str, str]:
        """A suffix that several files share stands for itself."""
        meanings: dict[str, str] = {}
        for path in self.paths:
            suffix = path
            while suffix := suffix.partition("/")[2]:
                meanings[suffix] = suffix if suffix in meanings else path
        return meanings | {path: path for path in self.paths}

    @cached_property
    def _longer_names(self) -> dict[str, list[int]]:
        """The lengths of the names that hold spaces or punctuation, by their last word."""
        lengths = defaultdict(set)
        for name in self._by_suffix:
            if (word := _last_word(name)) != name:
                lengths[word].add(len(name))
        return {word: sorted(found, reverse=True) for word, found in lengths.items()}

    def meant_by(self, name: str) -> str | None:
        path = posixpath.normpath(name)
        # `redis:7` does not cite bin/redis.
        if name.isalnum() and name.islower() and path not in self.paths:
            return None
        return self._by_suffix.get(path)

    def longer_names(self, before: str, word: str) -> Iterator[str]:
        for length in self._longer_names.get(word, ()):
            lead = _ESCAPED_SPACE.split(_last_word(before[:-length]))[-1]
            if lead.strip("_~") in ("", "./"):
                yield before[-length:]


def _cleaned(text: str, root: str) -> str:
    text = _ESCAPE.sub(lambda match: match[2] or chr(int(match[1], 16)), text)
    if folder := re.escape(root.rstrip("/").removeprefix("/private")):
        # On macOS, temporary folders go by two names.
        text = re.sub(rf"(?:(?<![\w./-])|(?<=\\[nt]))(?:file://)?(?:/private)?{folder}/", "./", text)
    return with_colons(_URL.sub(" ", text))


def _last_word(text: str) -> str:
    match = _PATH_BACKWARDS.match(text[::-1])
    return match[0][::-1] if match else ""


def _cited(before: str, lines: str, after: str, workspace: _Files) -> str | None:
    word = _last_word(before)
    if _NEVER_A_FILE.fullmatch(word):
        return None
    for name in (*workspace.longer_names(before, word), *_readings(word)):
        if path := workspace.meant_by(name):
            return path
    if _is_code(before[: -len(word)], after):
        return None
    name = _ESCAPED_SPACE.split(word)[-1].lstrip("-")
    name = name.lstrip(after) if after in ("_", "~") else name
    is_address = after == "/" or (lines[1:] in _PORTS and "/" not in name)
    if is_address and _extension(name) in _ALSO_DOMAINS and "_" not in name:
        return None
    return name if _is_a_file_name(name, workspace) else None


def _is_foreign_frame(path: str, before: str, after: str, workspace: _Files) -> bool:
    """A traceback also runs through dependencies and scratch files."""
    is_own = workspace.meant_by(path) or posixpath.dirname(path) in workspace.folders
    return not is_own and is_frame(before.removesuffix(_last_word(before)), after)


def _readings(word: str) -> Iterator[str]:
    """The word, then what is left of it without the marks that may cling to a path."""
    yield word
    if "\\" in word:
        yield re.sub(r"\\+", "/", word)
        word = _ESCAPED_SPACE.split(word)[-1]
        yield word
    if "%" in word:
        yield unquote(word)
    if marks := re.match(r"[ab]/(?=.*/)|[-+@~_]{1,2}(?!/)", word):
        yield word[1:]
        yield word[marks.end() :]
    if "..." in word or "\u2026" in word:
        yield re.split(r"(?:\.\.\.|\u2026)/?", word)[-1]
    for letter in _UNSPACED_SCRIPT.finditer(word.partition("/")[0], 0, _LONGEST_GLUED_PROSE):
        yield word[letter.end() :]


def _is_code(before: str, after: str) -> bool:
    """A slice, a format specification or a map's entry, whose `row.c` is an attribute."""
    is_subscript = before.endswith("[") and (before[-2:-1].isalnum() or before[-2:-1] in ("]", ")", "_"))
    return is_subscript or before.endswith("{") or after == "}"


def _extension(path: str) -> str:
    stem, _, ending = path.rpartition("/")[2].rpartition(".")
    return ending.lower() if stem else ""


def _is_a_file_name(name: str, workspace: _Files) -> bool:
    *folders, base = name.split("/")
    if name.startswith(("/", "\\", "~", "$", "%")) or _NOT_THE_PROJECT.intersection(folders):
        return False
    if folders and _extension(folders[0]) in _ONLY_DOMAINS:
        return False  # a URL without its scheme, or an image
    if not folders and (base.lower() in _PRODUCTS or "@" in base or _ATTRIBUTE.fullmatch(base)):
        return False
    if "/".join(folders) in workspace.folders and _ANY_EXTENSION.search(base):
        return True
    return base in _FILE_NAMES or _extension(base) in workspace.extensions


def _spans(lines: str) -> Iterator[tuple[int, int]]:
    for span in _COLUMN.sub("", lines).split(","):
        numbers = [int(number) for number in re.findall("[0-9]+", span)]
        yield numbers[0], max(numbers)
