"""Anybody's text, made to stay text in a spreadsheet or in Markdown."""

import re

_NUMBER = re.compile(r"-[0-9]+(\.[0-9]+)?")
# Also after whatever a spreadsheet may split at, as some locales do at semicolons, heedless of our quotes.
_FORMULA = re.compile(
    r'\A(?=[\t\r])|(?:\A|(?<=[;\t\r\n]))(?=(?:"|[^\S\t\r\n])*+[=+\-@\uff1d\uff0b\uff0d\uff20])'
)
_MARKUP = re.compile(r"[\\`*\[\]|#~$!{}]|(?<![^\W_])_|_(?![^\W_])|^[-+=]|(?<=\d)[.)](?= |$)")
_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})


def csv_text(text: str) -> str:
    """With `'` before what would be taken for a formula."""
    return text if _NUMBER.fullmatch(text) else _FORMULA.sub("'", text)


def markdown_text(text: object) -> str:
    """On one line, and escaped so that it adds no markup in any dialect."""
    return _MARKUP.sub(r"\\\g<0>", " ".join(str(text).split())).translate(_ENTITIES)
