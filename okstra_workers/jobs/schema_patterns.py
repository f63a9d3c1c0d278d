"""A schema's patterns are ECMA-262's regular expressions, not Python's.

jsonschema has no option for that, and matches patterns in five places, so this file replaces the `re`
that its private modules use.
"""

import re
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from importlib import import_module
from types import SimpleNamespace

import regress

_PYTHONS_ALONE = re.compile(r"\\[AZ]|\{,\d")  # Without its `u` flag, ECMA-262 reads these as plain text.


@lru_cache(maxsize=1024)
def matcher(pattern: str) -> Callable[[str], object]:
    """A pattern that only Python can read, as from pydantic, has Python's meaning. Raises `re.error`."""
    for flags in ("u",) if _PYTHONS_ALONE.search(pattern) else ("u", ""):
        with suppress(regress.RegressError):
            return regress.Regex(pattern, flags).find
    return re.compile(pattern).search


def _search(pattern: str, text: str) -> bool:
    return matcher(pattern)(text.encode(errors="replace").decode()) is not None


def use_in_jsonschema() -> None:
    for module in ("_keywords", "_legacy_keywords", "_utils"):
        vars(import_module(f"jsonschema.{module}"))["re"] = SimpleNamespace(search=_search)
