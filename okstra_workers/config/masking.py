"""The one masker: this process's secret values, and the shapes of common tokens.

Every pattern starts with a literal and cannot backtrack far, so masking is linear in the text.
"""

import base64
import io
import json
import os
import re
import threading
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import TYPE_CHECKING, Any, TypeVar, cast
from urllib.parse import quote, unquote

from okstra_workers.config.private_files import learn_private, private_paths_in

if TYPE_CHECKING:
    from okstra_workers.config.settings import Gate, McpServer, ModelSettings, Settings
    from okstra_workers.model.job import Job

Value = TypeVar("Value")

MASK = "***"
GITHUB_TOKEN_VARIABLES = ("GH_TOKEN", "GITHUB_TOKEN")
_SHORTEST = 6
_FRAGMENT = 8
_ENCODINGS = ("utf-8", "utf-16-le", "utf-16-be")
_ALWAYS_READ = """
    ANTHROPIC_API_KEY ANTHROPIC_AUTH_TOKEN CLAUDE_CODE_OAUTH_TOKEN CODEX_API_KEY OPENAI_API_KEY
    GEMINI_API_KEY OKSTRA_WORKERS_TOKEN GH_TOKEN GITHUB_TOKEN AWS_SECRET_ACCESS_KEY AWS_SESSION_TOKEN
    HTTP_PROXY HTTPS_PROXY ALL_PROXY http_proxy https_proxy all_proxy
"""
_SECRET_NAME = r"(KEY|TOKEN|SECRETS?|PASSWORD|PASSWD|PASSPHRASE|CREDENTIALS?|COOKIE)(_|$)"
_SECRET_WORD = r"(^|_)(PASS|PWD|PAT|AUTH|AUTHORIZATION|HEADERS|WEBHOOK|DSN)(_|$)"
_SECRET_OPTION = r"(API_?KEY|(ACCESS|SECRET)_KEY|TOKEN|SECRET|PASSWORD|AUTHORIZATION)$"
_PLAIN_NAME = r"_(FILE|PATH|DIR|SOCK|MODE|TYPE|METHOD|NAME|USER|HOST|SHA|COMMIT|REV|DIGEST|VERSION)$"
_URL_PASSWORD = r"://[^\s/:@]*+:([^\s/]+)@|[?&]password=([^\s&;]+)"
_GAP = r"(\n\[[\d,]+ bytes left out\]\n)"
_BREAKS = ("\n", "\r", "\0", "\\n", "\\r")
_PIECE = 3
_WORD_ENDS = " \t\n\r\u3001\u3002\uff0c"  # Chinese and Japanese have no spaces.
_TOKEN_CHARACTERS = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+="


def _token(prefix: str, rest: str) -> str:
    """At a word's start, or after an escape such as \\n. Looking behind last keeps the search fast."""
    return rf"(?a){prefix}(?:(?<![A-Za-z0-9_-]{prefix})|(?<=\\[nrt]{prefix})){rest}"


# Between a key's lines: also what a tool puts there when it numbers them, or lists them as a diff.
_BETWEEN = r'(?:\s|\\++[nrt]|\d{1,6}(?=\s|\\+t|:)|", ?"|\+(?=\s|\\+t)|[:|-])*+'
_PRIVATE_KEY = (
    rf"(?a)-----BEGIN [A-Z0-9 ]{{0,20}}PRIVATE KEY[A-Z ]{{0,6}}-----(?:{_BETWEEN}[A-Za-z0-9+/=]{{16,}})*"
    r"(?:[\w\s\\+/=]{0,40}-----END [A-Z0-9 ]{0,40}-----)?"
)
_SHAPES = {
    _token("sk-", r"[\w-]{20,}"): MASK,
    _token("[sr]k_live_", r"\w{16,}"): MASK,
    _token("gh[pousr]_", r"\w{20,}"): MASK,
    _token("github_pat_", r"\w{20,}"): MASK,
    _token("glpat-", r"[\w-]{20,}"): MASK,
    _token("xox[abeprs]-", r"[\w-]{10,}"): MASK,
    _token("A[KS]IA", r"[A-Z0-9]{16}\b"): MASK,
    _token("AIza", r"[\w-]{30,}"): MASK,
    _token("hf_", r"[A-Za-z0-9]{30,}"): MASK,
    _token("npm_", r"[A-Za-z0-9]{30,}"): MASK,
    _token("pypi-", r"[\w-]{50,}"): MASK,
    _token("okw_", r"[\w-]{30,}"): MASK,
    _token("whsec_", r"[\w+/=]{20,}"): MASK,
    _token("eyJ", r"[\w-]{8,}+\.[\w-]{8,}+\.[\w-]*"): MASK,
    _PRIVATE_KEY: MASK,
    r"(://[^\s/:@\"']*+:)(?:(?!\\n)[^\s/\"])+@": rf"\1{MASK}@",
    r"Bearer [\w.~+/=-]{16,}": f"Bearer {MASK}",
    r"uthorization: Basic [\w.~+/=-]{16,}": f"uthorization: Basic {MASK}",
}
"""Each pattern with its replacement."""


class Masker:
    def __init__(self, secrets: Iterable[str] = ()) -> None:
        self.secrets = frozenset(secret for secret in secrets if len(secret) >= _SHORTEST)
        spellings = {spelling for secret in self.secrets for spelling in _spellings(secret)}
        self._values = sorted(spellings, key=len, reverse=True)
        # A password such as "postgres" is also a word, and a reply must keep its words.
        self._unmistakable = [value for value in self._values if not _may_be_prose(value)]
        self._encoded = {
            value.encode(encoding, "replace"): MASK.encode(encoding)
            for value in self._unmistakable
            for encoding in _ENCODINGS
        }

    def work(self, text: str) -> str:
        """For a reply: only whole values that cannot be anything but the secret."""
        for value in self._unmistakable:
            text = text.replace(value, MASK)
        return text

    def is_in(self, data: bytes) -> bool:
        wide = b"\0" in data
        return any(value in data for value in self._encoded if wide or b"\0" not in value)

    def data(self, data: bytes) -> bytes:
        """Like `work`, for a file."""
        for value, mask in self._encoded.items():
            data = data.replace(value, mask)
        return data

    def log(self, text: str, *, has_gaps: bool = True) -> str:
        """`has_gaps`: it may have been cut before it was masked."""
        for value in self._values:
            text = text.replace(value, MASK)
        text = self._without_wrapped(self._without_cut_ends(text) if has_gaps else text)
        return self._without_fragments(_without_shapes(text), _FRAGMENT)

    def conversation(self, text: str) -> str:
        """Like `log`, but a CLI and its model read it again, so what may be a word or a number stays."""
        text = _without_shapes(self._without_wrapped(self.work(text)))
        return self._without_fragments(text, 2 * _FRAGMENT)

    def piece_at_end(self, text: str) -> int:
        """Where the text begins to end like a piece of a value, over several lines too. Or its length."""
        values = "\0".join(map(_flat, self._values))
        tail = re.sub(r"\\[nr]", "\0\0", text[-MaskedSoFar.MARGIN :])  # No cut may split one.
        piece = tail[bisect_left(range(len(tail)), True, key=lambda start: _flat(tail[start:]) in values) :]
        return len(text) - (len(piece.lstrip("\n\r\0")) if len(_flat(piece)) >= _PIECE else 0)

    def _without_wrapped(self, text: str) -> str:
        """A value that runs over several lines, or is in UTF-16."""
        flat = _flat(text) if self._unmistakable else text
        for value in self._unmistakable if len(flat) < len(text) else ():
            if value in flat:
                between = f"(?:{'|'.join(map(re.escape, _BREAKS))}){{0,8}}+"
                text = re.sub(between.join(map(re.escape, value)), MASK, text)
        return text

    def _without_fragments(self, text: str, shortest: int) -> str:
        """What is left of a value where a message was shortened. Its spellings may overlap there."""
        spans: list[tuple[int, int]] = []
        for value in self._unmistakable:
            if len(value) >= 2 * _FRAGMENT:
                spans += _openings(text, value)
                if value[-_FRAGMENT:] in text:
                    backwards = _openings(text[::-1], value[::-1])
                    spans += [(len(text) - end, len(text) - start) for start, end in backwards]
        pieces, done = [], 0
        for start, end in sorted(span for span in spans if span[1] - span[0] >= shortest):
            if start >= done:
                pieces += [text[done:start], MASK]
            done = max(done, end)
        return "".join([*pieces, text[done:]])

    def _without_cut_ends(self, text: str) -> str:
        parts = re.split(_GAP, text)
        for gap in range(1, len(parts), 2):
            parts[gap - 1] = _without_cut_end(parts[gap - 1], self._values)
            backwards = [value[::-1] for value in self._values]
            parts[gap + 1] = _without_cut_end(parts[gap + 1][::-1], backwards)[::-1]
        return "".join(parts)


class MaskedInPieces:
    """Masks a text of any length as if it had come at once, wherever it was split."""

    MARGIN = 32 * 1024
    """How much is held back. A secret of half this length is always seen whole."""
    _BLOCK = 8 * MARGIN

    def __init__(self, mask: Callable[[str], str]) -> None:
        self._mask, self._held = mask, io.StringIO()
        self._skip = 0
        """What is held may begin inside a secret. Once masked, this much of it is the rest of that secret."""

    def add(self, text: str) -> str:
        """The part that can no longer change."""
        self._held.write(text)
        if self._held.tell() < self._BLOCK:
            return ""
        held = self._held.getvalue()[-self.MARGIN :]
        whole, margin = self.end(), self._mask(held)
        alike = bisect_left(
            range(len(margin)), True, key=lambda size: not whole.endswith(margin[-size - 1 :])
        )
        self._held.write(held)
        self._skip = len(margin) - alike
        return whole[: len(whole) - alike]

    def end(self) -> str:
        rest = self._mask(self._held.getvalue())[self._skip :]
        self._held, self._skip = io.StringIO(), 0
        return rest


class MaskedSoFar:
    """Masks a text that is read while it is written. It holds back only what may yet become a secret."""

    MARGIN = MaskedInPieces.MARGIN // 2
    _CONTEXT = 128  # For a secret that is known by the words before it.
    _MOST_STEPS = 8

    def __init__(self, mask: Callable[[str], str]) -> None:
        self._mask, self._given, self._held, self._has_news = mask, "", io.StringIO(), False

    def add(self, text: str) -> int:
        """How much it now holds."""
        self._has_news = True
        self._held.write(text)
        return self._held.tell()

    def settled(self) -> str:
        """The next part that can no longer change."""
        if not self._has_news:
            return ""
        text, self._has_news = self._given + self._held.getvalue(), False
        cut = self._safe_cut(text)
        if len(text) - cut <= 2 * self.MARGIN:
            return (
                self._give(text, cut, self._mask(text[:cut]), self._CONTEXT) if cut > len(self._given) else ""
            )
        # An endless word. A secret that lies across this cut is seen whole, now and the next time.
        cut = len(text) - self.MARGIN
        masked = self._mask(text[:cut])
        return self._give(text, cut, masked[: _alike(masked, self._mask(text))], self.MARGIN)

    def end(self) -> str:
        text = self._given + self._held.getvalue()
        return self._give(text, len(text), self._mask(text), 0)

    def _safe_cut(self, text: str) -> int:
        cut = len(text)
        for _ in range(self._MOST_STEPS):
            cut = max(text.rfind(each, 0, cut) for each in _WORD_ENDS) + 1
            key = text.rfind("-----BEGIN", max(0, cut - self.MARGIN), cut)
            is_open = key >= 0 and not re.search(r"-----END [A-Z0-9 ]{0,40}-----", text[key:cut])
            earlier = key if is_open else _of_process.piece_at_end(text[:cut])
            if earlier == cut:
                return max(cut, len(self._given))
            cut = earlier
        return len(self._given)

    def _give(self, text: str, cut: int, masked: str, context: int) -> str:
        skip = _alike(self._mask(self._given), masked) if self._given else 0
        self._given, self._held = text[max(0, cut - context) : cut], io.StringIO()
        self._held.write(text[cut:])
        return masked[skip:]


def _flat(text: str) -> str:
    for each in _BREAKS:
        text = text.replace(each, "")
    return text


def _alike(one: str, other: str) -> int:
    """The length of the opening that they share."""
    return bisect_left(range(len(one)), True, key=lambda size: not other.startswith(one[: size + 1]))


def _without_shapes(text: str) -> str:
    for shape, replacement in _SHAPES.items():
        text = re.sub(shape, replacement, text)
    return text


def lines_with_shapes(text: str) -> list[str]:
    """Those that hold what looks like a token. A key that takes several is one."""
    spans = {
        (text.rfind("\n", 0, found.start()) + 1, text.find("\n", found.end()) + 1 or len(text))
        for shape in _SHAPES
        for found in re.finditer(shape, text)
    }
    return list(dict.fromkeys(text[start:end].rstrip("\n") for start, end in sorted(spans)))


def _may_be_prose(value: str) -> bool:
    return len(value) < _FRAGMENT or (len(value) < 2 * _FRAGMENT and (value.isalpha() or value.isdigit()))


def _spellings(secret: str) -> set[str]:
    escaped = {json.dumps(secret)[1:-1], json.dumps(secret, ensure_ascii=False)[1:-1]}
    escaped |= {spelling.replace("/", "\\/") for spelling in escaped}
    twice = {json.dumps(spelling)[1:-1] for spelling in escaped}
    return {secret, repr(secret)[1:-1], quote(secret, safe="", errors="replace"), *escaped, *twice}


def _openings(text: str, value: str) -> Iterator[tuple[int, int]]:
    """Each stretch that starts like the value."""
    end = 0
    while (start := text.find(value[:_FRAGMENT], end)) >= 0:
        end = start + _FRAGMENT
        while end - start < len(value) and text.startswith(value[end - start], end):
            end += 1
        yield start, end


def _without_cut_end(text: str, values: Iterable[str]) -> str:
    """A cut token has lost the shape that would show it, so a long word with a digit goes too."""
    word = text[len(text.rstrip(_TOKEN_CHARACTERS)) :]
    random = _FRAGMENT <= len(word) <= 256 and not word.isdigit() and any(map(str.isdigit, word))
    sizes = [len(word)] if random else []
    for value in values:
        sizes += [size for size in range(3, min(len(value), 256)) if text.endswith(value[:size])]
    return text[: -max(sizes)] + MASK if sizes else text


def _passwords_in(url: str) -> Iterator[str]:
    for found in re.finditer(_URL_PASSWORD, url):
        password = found[1] or found[2]
        yield from (password, unquote(password))


def _secrets_of_variable(name: str, value: str) -> Iterator[str]:
    name, value = name.upper(), value.strip()
    yield from _passwords_in(value)
    if re.search(_PLAIN_NAME, name) or (value.startswith(("/", "~/", "./")) and os.path.lexists(value)):
        return
    random = [run for run in re.findall(r"[A-Za-z0-9]{20,}", value) if not (run.isalpha() or run.isdigit())]
    named = re.search(f"{_SECRET_NAME}|{_SECRET_WORD}", name)
    if re.match(r"[\w+.-]+://", value):
        yield from random if named else []
    elif named or (random and re.fullmatch(r"[\w+/=.:-]+", value) and not value.startswith("/")):
        yield from (value, *random, *(line for line in value.splitlines() if len(line) >= 2 * _FRAGMENT))


def _named_as_secret(name: str, value: str) -> list[tuple[str, str]]:
    """Stricter than for a variable: here `key` or a random word more often stands for a file or an id."""
    name = re.sub(r"(?<=[a-z])(?=[A-Z])|-", "_", name).upper()
    named = re.search(_SECRET_OPTION, name) and re.fullmatch(r"(Bearer )?[^\s<>]+", value)
    return [(name, value)] if named else [("", value)] * ("://" in value)


def _options_in(options: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    for name, value in options.items():
        if isinstance(value, str):
            yield from _named_as_secret(name, value)
        elif isinstance(value, dict):
            yield from _options_in(value)


def _flags_in(command: Sequence[str]) -> Iterator[tuple[str, str]]:
    """`--token=VALUE`, `--token VALUE`, `TOKEN=VALUE` and passwords in URLs."""
    for before, word in pairwise(["", *command]):
        if assigned := re.fullmatch(r"([\w-]+)=(\S+)", word):
            yield from _named_as_secret(assigned[1], assigned[2])
        elif not word.startswith("-"):
            yield from _named_as_secret(before if re.fullmatch(r"-[\w-]+", before) else "", word)


def basic_credentials(token: str) -> str:
    """A forge's token, as git sends it."""
    return base64.b64encode(os.fsencode(f"x-access-token:{token}")).decode()


def _forge_secrets(token: str) -> set[str]:
    # The header's opening is the same for every token, and a fragment of it would be masked anywhere.
    encoded = basic_credentials(token).removeprefix(basic_credentials("")).rstrip("=")
    return {token, encoded, *(word for word in token.split() if not _may_be_prose(word))}


def secrets_of(settings: "Settings", environment: Mapping[str, str]) -> set[str]:
    models = list(settings.models.values())
    servers = [server for model in models for server in model.mcp_servers.values()]
    programs: list[ModelSettings | McpServer | Gate] = [*models, *servers, *settings.gates.values()]
    passed = [*_ALWAYS_READ.split(), *(name for program in programs for name in program.pass_env)]
    commands = [*(program.command for program in programs), *(g.setup for g in settings.gates.values())]
    variables = [pair for program in programs for pair in program.env.items()]
    variables += [(name, environment[name]) for name in passed if name in environment]
    variables += [pair for model in models for pair in _options_in(model.options)]
    variables += [pair for command in commands for pair in _flags_in(command)]
    declared = [*settings.webhook_secret_env.values(), *(t.token_env for t in settings.api.tokens.values())]
    forges = [*GITHUB_TOKEN_VARIABLES, *(forge.token_env for forge in settings.forges.values())]
    return {
        *(secret for name in forges for secret in _forge_secrets(environment.get(name, "").strip())),
        *(secret for name, value in variables for secret in _secrets_of_variable(name, value)),
        *(environment.get(name or "", "").strip() for name in declared),
        *_passwords_in(f"{settings.redis_url} {settings.broker_url} {settings.store_url}".replace(";", " ")),
    }


_of_process = Masker()
_learning = threading.Lock()


def learn_secrets(settings: "Settings") -> None:
    """From now on, this process masks the secrets that these settings hold or name."""
    _learn(secrets_of(settings, os.environ))
    learn_private(*private_paths_in(settings))


def learn_variables(variables: Mapping[str, str]) -> None:
    """Likewise for the secrets among variables that come from elsewhere, such as a CLI's own settings."""
    _learn({secret for name, value in variables.items() for secret in _secrets_of_variable(name, value)})


def learn_forge_token(token: str) -> None:
    _learn({secret for secret in _forge_secrets(token) if len(secret) >= _SHORTEST})


def _learn(secrets: set[str]) -> None:
    global _of_process  # noqa: PLW0603 - swapped whole, so that readers need no lock
    with _learning:
        if not secrets <= _of_process.secrets:
            _of_process = Masker(_of_process.secrets | secrets)


def masked(text: str) -> str:
    return _of_process.log(text)


def masked_stream(text: str) -> str:
    return _of_process.log(text, has_gaps=False)


def masked_conversation(text: str) -> str:
    return _of_process.conversation(text)


def masked_work(text: str) -> str:
    return _of_process.work(text)


def masked_data(data: bytes) -> bytes:
    return _of_process.data(data)


def masked_within(value: Value) -> Value:
    """`masked_work` on every text in a document, list or map. What holds no secret is returned itself."""
    changed: Any = value
    if isinstance(value, str):
        changed = masked_work(value)
    elif isinstance(value, list):
        changed = [masked_within(each) for each in value]
    elif isinstance(value, dict):
        changed = {key: masked_within(each) for key, each in value.items()}
    elif hasattr(value, "model_copy"):
        fields = {name: new for name, old in vars(value).items() if (new := masked_within(old)) is not old}
        return cast(Value, value.model_copy(update=fields)) if fields else value
    return value if changed == value else cast(Value, changed)


def masked_job(job: "Job") -> "Job":
    """Its addresses stay as they are, since a masked one would lead nowhere."""
    addresses = {name: getattr(job, name) for name in ("workspace", "attachments", "callback_url")}
    given = {name: address for name, address in addresses.items() if address}
    return job if (changed := masked_within(job)) is job else changed.model_copy(update=given)


def holds_configured_secret(data: bytes) -> bool:
    return _of_process.is_in(data)


def configured_secrets() -> frozenset[str]:
    return _of_process.secrets


def masked_with_url(text: str, url: str | None) -> str:
    """For git's words about `url`. Hides a URL's user and query too, since a token often stands there."""
    if credentials := re.match(r"[\w+-]+://([^/].*)@", url or "", re.S):
        text = text.replace(f"{credentials[1]}@", f"{MASK}@")
        # Git cuts a password at an unescaped @ or /, and quotes the pieces as if they were the host.
        for piece in re.split(r"[@/]", credentials[1].partition(":")[2]):
            text = text.replace(piece, MASK) if len(piece) > 2 else text
    text = re.sub(r"://[^\s'\"]*@", f"://{MASK}@", text)
    return masked(re.sub(r"(://[^\s'\"?]*\?)[^\s'\"]+", rf"\1{MASK}", text))
