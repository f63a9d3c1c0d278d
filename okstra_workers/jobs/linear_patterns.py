"""Matching an ECMA-262 pattern in linear time, where it has no look-around and no back-reference.

pydantic brings Rust's engine, which never backtracks. Its classes mean other characters than ECMA-262's, so
each is replaced by the very characters that the ECMA-262 engine matches with it.
"""

import re
from collections.abc import Callable
from functools import cache, lru_cache

import regress
from pydantic_core import SchemaError, SchemaValidator, core_schema

_TOKEN = re.compile(
    r"(?P<same>[|)^$]|(?:[*+?]|\{[0-9]{1,4}(?:,[0-9]{0,4})?\})\??)"
    r"|(?P<group>\((?:\?:|\?<\w+>|(?!\?)))"
    r"|(?P<edge>\\b)"
    r"|(?P<property>\\[pP]\{[\w=]+\})"
    r"|(?P<set>\.|\[(?:[^\]\\]|\\.)*+\]|\\(?:[dDsSwWfnrtv]|x[0-9A-Fa-f]{2}|u(?![Dd])[0-9A-Fa-f]{4}))"
    r"|\\(?P<escaped>[^A-Za-z0-9])"
    r"|(?P<plain>[^\\(\[{])"
    r"|.",
    re.DOTALL,
)
_ALPHABETS = (0x80, 0x800, 0x10000, 0x110000)
"""Only as many characters are tried as the text can hold."""


def linear_matcher(pattern: str, flags: str, text: str) -> Callable[[str], bool] | None:
    """For this text. `flags` are those with which the pattern is valid."""
    highest = 0 if text.isascii() else ord(max(text))
    return _compiled(pattern, flags, next(size for size in _ALPHABETS if highest < size))


@lru_cache(maxsize=256)
def _compiled(pattern: str, flags: str, size: int) -> Callable[[str], bool] | None:
    parts = []
    for token in _TOKEN.finditer(pattern):
        match token.lastgroup:
            case "same":
                parts.append(token[0])
            case "group":
                parts.append("(?:")
            case "edge":
                parts.append(r"(?-u:\b)")
            case "escaped" | "plain":
                parts.append(_code(token[0][-1]))
            case kind if kind == "set" or (kind == "property" and flags):
                parts.append(_characters(token[0], flags, size))
            case _:
                return None
    try:
        schema = core_schema.str_schema(pattern="".join(parts), regex_engine="rust-regex")
        return SchemaValidator(schema).isinstance_python
    except SchemaError:  # too large, once its counts are written out
        return None


def _code(character: str) -> str:
    return rf"\x{{{ord(character):x}}}"


@cache
def _alphabet(size: int) -> str:
    return "".join(chr(code) for code in range(size) if not 0xD800 <= code <= 0xDFFF)


@lru_cache(maxsize=1024)
def _characters(one: str, flags: str, size: int) -> str:
    alphabet = _alphabet(size)
    encoded = alphabet.encode()
    matches = regress.Regex(f"{one}+", flags).find_iter(alphabet) or ()
    runs = (encoded[found.range()].decode() for found in matches)
    ranges = "".join(f"{_code(run[0])}-{_code(run[-1])}" for run in runs)
    return f"[{ranges}]" if ranges else r"[^\s\S]"
