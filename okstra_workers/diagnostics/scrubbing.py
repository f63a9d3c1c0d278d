"""Reduces a message to words that name nobody. What is not on the list goes: no secret can be foreseen."""

import builtins
import re

from okstra_workers.config.masking import masked
from okstra_workers.model.codes import ErrorClass, FailureCode

_BLANK = "_"
_LONGEST_INPUT = 2000
_MOST_WORDS = 60
_WORDS = """
    aborted access account address after allowed already and api argument arguments assertion at attempt
    attribute authentication available bad be been before broken budget busy by bytes call callable called
    can cannot certificate changed checkout child closed code codec command configuration conflict connect
    connection context convert could crashed credit deadline decode defined denied depth descriptor device
    did directory disconnected disk does dumped during empty encode end ended error event exceeded exception
    exist exists exit exited expected failed failure fatal fault fetched field file files final finish flag
    for forbidden format found from gate has have heartbeat host http in incomplete index input instance
    internal interrupted invalid is it item iterable its json key killed large launch lease left length
    limit line list lock login long lost malformed many maximum memory message missing model module more
    must network new no none nonetype not nothing null object of on open operand operation option or out
    output overflow overloaded packet panic panicked parse patch peer permission permitted pipe plan printed
    process program progress prompt property protocol quota range rate reached read recursion redis refused
    reply request required reset resolve resource response result retry run sandbox schema script
    segmentation server session set signal socket space stack start status step stopped stream subscriptable
    such supported syntax synthesis than the thread timed timeout tls to token tokens too took tool
    traceback truncated type unable unauthorized unavailable undefined unexpected unhandled unknown
    unreachable unrecognized unsupported usage valid validation value verdict verifier version was were
    while with without worker workspace write wrong
    econnrefused econnreset enoent enomem enospc epipe etimedout eacces sigkill sigsegv sigterm sigabrt
    validationerror responseerror jsondecodeerror
"""
_KNOWN = frozenset(
    {
        *_WORDS.split(),
        *ErrorClass,
        *FailureCode,
        *(name.lower() for name in dir(builtins) if name.endswith(("Error", "Exception"))),
    }
)
_NAMED = re.compile(r"""(?<!\w)(['"`])[^\s'"`]*\1|(?<=\b[Pp]acket )\S+(?= (?:failed|could|was))""")


def scrubbed(message: str) -> str:
    """The same for the same fault with other ids, paths, numbers and times."""
    text = masked(message)[:_LONGEST_INPUT]
    words: list[str] = []
    for piece in re.findall(r"[^\s()\[\]{},]+", _NAMED.sub(f" {_BLANK} ", text)):
        word = piece.strip(".:;!?'\"`")
        if word.isascii() and word.lower() in _KNOWN:
            words.append(word)
        elif word and words[-1:] != [_BLANK]:
            words.append(_BLANK)
    return " ".join(words[:_MOST_WORDS])
