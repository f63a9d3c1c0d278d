"""How an answer to a planner's question is written: an option's number, or words.

Where there are options, a number in double quotes is words, and so is a number that is an option's text.
"""

import re

from okstra_workers.model.pins import Clarification

_QUOTED_NUMBER = re.compile(r'"+\d+"+')


def own_words(text: str) -> str:
    """What to give where there are options, so that the answer is this text, and never an option."""
    text = text.strip()
    return f'"{text}"' if text.isdecimal() or _QUOTED_NUMBER.fullmatch(text) else text


def chosen(question: Clarification, given: str) -> str | None:
    """The answer that `given` stands for. None for a number that is no option's."""
    texts = [option.answer for option in question.options]
    if texts and _QUOTED_NUMBER.fullmatch(given):
        return given[1:-1]
    if texts and given not in texts and given.isdecimal():
        number = float(given)  # `int` refuses a text of thousands of digits
        return texts[int(number) - 1] if 1 <= number <= len(texts) else None
    return given


def recommended(question: Clarification) -> str:
    """What to give for the recommended option: its number, unless that is another option's text."""
    for number, option in enumerate(question.options, 1):
        if option.recommended:
            return str(number) if chosen(question, str(number)) == option.answer else own_words(option.answer)
    return ""
