"""Amounts of money, as people type them."""

import re

from okstra_workers.model.errors import InvalidInput

_UNIT = re.compile(r"^(US\$|USD|\$)\s*|\s*(USD|\$)$", re.IGNORECASE)
_PLAIN = re.compile(r"\d{1,12}\.?|\d{0,12}[.]\d+|\d{1,12},\d\d?|0,\d+", re.ASCII)
_GROUPED = re.compile(r"\d{1,3}(,\d{3}){1,3}\.\d+", re.ASCII)
_TWO_READINGS = re.compile(r"\d{1,3},\d{3}", re.ASCII)


def usd_in(typed: str) -> float | None:
    """None if nothing was typed."""
    if not typed.strip():
        return None
    text = _UNIT.sub("", typed.strip()[:100])
    if _GROUPED.fullmatch(text):
        text = text.replace(",", "")
    if _PLAIN.fullmatch(text):
        if amount := float(text.replace(",", ".")):
            return amount
    elif _TWO_READINGS.fullmatch(text):
        large, small = text.replace(",", ""), float(text.replace(",", "."))
        raise InvalidInput(f"The budget {text} could mean {large} or {small:g}. Write it without the comma.")
    raise InvalidInput("The budget must be a number of US dollars above 0, such as 2.50.")
