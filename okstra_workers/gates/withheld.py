"""Masking the values of the tracked files that gates get, and models do not."""

import re
from collections.abc import Iterable, Iterator

from okstra_workers.config.masking import Masker
from okstra_workers.text import encoding_of

_MOST_VALUES = 20_000
_QUOTED = re.compile(r"""(?<!\\)"((?:[^"\\\n]|\\.)*+)"(\s*[:=])?|'([^'\n]*)'(\s*[:=])?""")
_NAME = re.compile(r"""\s*(?:export\s+|-\s+)?["']?[^\s=:"']+["']?\s*[=:]""")


def masker_of(contents: Iterable[bytes]) -> Masker:
    texts = (content.decode(encoding_of(content), "replace") for content in contents)
    values = dict.fromkeys(
        value.strip() for text in texts for line in text.splitlines() for value in _values(line)
    )
    return Masker(list(values)[:_MOST_VALUES])


def _values(line: str) -> Iterator[str]:
    """Names stay, so that an error about a setting can still be read."""
    named = _NAME.match(line)
    value = line[named.end() :] if named and line[named.end() :].strip("= ") else line
    if named and value is line and not re.match(r"[^a-z]*+[a-z].*=\s*+$", line):
        return  # A name alone, and no end of base64.
    in_quotes = list(_QUOTED.finditer(value))
    quoted = [found for found in in_quotes if not (found[2] or found[4])]
    names = {found[0].rstrip(":= ") for found in in_quotes if found[2]}
    for text in [value.partition(" #")[0], *(found[1] or found[3] or "" for found in quoted)]:
        yield from (text, *text.split("\\n"), *re.findall(r"://[^\s/:@]*:([^\s/]+)@", text))
        # A password within a longer value, as in .netrc or .pgpass.
        words = re.split(r"""[\s:;,"']+""", text)
        yield from (word for word in words if not (word.isalpha() or f'"{word}"' in names))
    yield from re.findall(r"(?i)\bpassword\s+(\S+)", line)
