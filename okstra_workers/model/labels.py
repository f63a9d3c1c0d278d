"""Labels as text. What would be misread stands in double quotes, as in JSON."""

import json
import re
from collections.abc import Mapping

from okstra_workers.model.errors import InvalidInput

_QUOTED = r'"(?:[^"\\\x00-\x1f]|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})*"'
_QUOTED_KEY = re.compile(rf"({_QUOTED})=(.*)", re.DOTALL)
# A plain value runs on past a comma that no other KEY= follows.
_ONE_OF_MANY = re.compile(
    rf"[\s,]*+(?:({_QUOTED})\s*|([^=,]+))=(?:\s*({_QUOTED})(?=\s*(?:,|\Z))|(.*?)(?=,[^=,]*=|\Z))", re.DOTALL
)


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def pair_text(key: str, value: str) -> str:
    """For an option or a parameter that holds one label, and so takes its value as it is."""
    return (_quoted(key) if re.search('^"|=', key) else key) + f"={value}"


def pair_in(text: str) -> tuple[str, str]:
    if found := _QUOTED_KEY.fullmatch(text):
        return json.loads(found[1]), found[2]
    key, _, value = text.partition("=")
    return key, value


def labels_text(labels: Mapping[str, str]) -> str:
    """For a field that holds several."""

    def written(text: str) -> str:
        is_plain = text == text.strip() and text.isprintable() and not re.search('[,="]', text)
        return text if is_plain else _quoted(text)

    return ", ".join(f"{written(key)}={written(value)}" for key, value in labels.items())


def labels_typed(text: str) -> dict[str, str]:
    labels: dict[str, str] = {}
    text, place = text.strip(", \t"), 0
    while place < len(text):
        if not (found := _ONE_OF_MANY.match(text, place)):
            raise InvalidInput(
                "Write a label as KEY=VALUE, with commas between several. "
                'To keep a key or a value just as it is, put it in double quotes: note="a, b=c".'
            )
        key = json.loads(found[1]) if found[1] else found[2].strip()
        value = json.loads(found[3]) if found[3] else found[4].strip()
        if labels.setdefault(key, value) != value:
            raise InvalidInput(f"A run has only one value for the label {_quoted(key)}. Search for one.")
        place = found.end()
    return labels
