"""YAML takes an unquoted ` #` for the start of a comment, even in the middle of a sentence."""

import re

from okstra_workers.model.faults import Location

LOST_WORDS = (
    "would lose its words from # on, which YAML takes for a comment; "
    "put the text in quotes or, for a comment, write two spaces before the # and one after"
)

# Unicode keeps this character for a program's inner use.
_STAND_IN = "\ufdd0"
_NUMBER_SIGN = re.compile(r"(?<=\S )#(?=\d)")
_LINE_BREAK = re.compile("[\n\x85\u2028\u2029]")
_COMMENT_OR_END = re.compile(r"[ \t]*(#|$)")
_PLAIN_COMMENT = re.compile(r"(\t|[ \t]{2})[ \t]*#+(\s|$)|[ \t]*#+\s*$")
_SENTENCES = {
    *("task", "objective", "criteria", "inputs", "title", "description", "pattern", "const", "enum"),
    *("donewhen", "expectedoutput", "synthesisbrief", "verifierbrief"),
}
_OWN_VALUES = (("labels",), ("foreach", "items"))


def hide_number_signs(text: str) -> str:
    """So that the parser reads `issue #123` as text."""
    return text if _STAND_IN in text else _NUMBER_SIGN.sub(_STAND_IN, text)


class Comments:
    def __init__(self, text: str, parsed: str) -> None:
        self._lines = _LINE_BREAK.split(text) if "#" in text else []
        self._is_hidden = parsed != text

    def restored(self, value: str) -> str:
        return value.replace(_STAND_IN, "#") if self._is_hidden else value

    def heads_a_list(self, value: str, line: int, end_line: int) -> bool:
        """As in `criteria: #1 matters most`, which the parser joins with the list below it."""
        return value.startswith("#") and end_line > line and self._lines[line + 1].lstrip().startswith("- ")

    def after(self, line: int, column: int) -> str | None:
        """The comment right after a value that ends at that place, with the space before it."""
        own, following = [*self._lines[line : line + 2], "", ""][:2]
        if not _COMMENT_OR_END.match(own, column):
            return None
        if own[column:].strip():
            return own[column:]
        goes_on = re.match(r"\s*#\d", following) and _indent(following) > _indent(own)
        return following if goes_on else None


def may_be_words(comment: str, location: Location, value: str) -> bool:
    is_number = comment.startswith(" #") and comment[2:3].isdigit()
    return is_number or (_is_sentence(location, value) and not _PLAIN_COMMENT.match(comment))


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())


def _is_sentence(location: Location, value: str) -> bool:
    keys = tuple(step.replace("_", "").lower() for step in location if isinstance(step, str))
    if keys[:-1] in _OWN_VALUES:
        return not value or value.isalpha() or " " in value  # `./api` and `1.10` start no sentence
    return bool(keys) and keys[-1] in _SENTENCES
