"""The TEXT of `tell` and `revise`, as people type it."""

import sys
from typing import Annotated, Any

from typer.core import TyperCommand

from okstra_workers.cli import terminal
from okstra_workers.cli.options import argument
from okstra_workers.model.errors import InvalidInput
from okstra_workers.text import decode

Words = Annotated[list[str], argument("TEXT", "The instruction, with or without quotes; - for stdin.")]


class TakesText(TyperCommand):
    """A sentence that starts with a dash, such as "-v should be the default", is not an option."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        valued = {flag for each in self.params if not getattr(each, "is_flag", True) for flag in each.opts}

        def as_meant(previous: str, word: str) -> str:
            is_sentence = word.startswith("-") and len(word.split()) > 1
            is_value = previous in valued or word.partition("=")[0] in valued
            return f" {word}" if is_sentence and not is_value else word

        return super().parse_args(ctx, list(map(as_meant, ["", *args], args)))


def instruction_in(words: list[str]) -> str:
    if words == ["TEXT"]:  # a suggested command, pasted as it was
        raise InvalidInput('Put your instruction in place of TEXT, as in "Keep the old name as an alias".')
    if words != ["-"]:
        return " ".join(word.strip() for word in words)
    from okstra_workers.jobs.tree import MAX_JOB_BYTES  # every command loads this module

    if sys.stdin is None:
        return ""
    if sys.stdin.isatty():
        terminal.say("Type the instruction, and end it with Ctrl-D.")
    if len(content := sys.stdin.buffer.read(MAX_JOB_BYTES + 1)) > MAX_JOB_BYTES:
        raise InvalidInput(f"The instruction on stdin is over {MAX_JOB_BYTES // 2**20} MiB. Shorten it.")
    return decode(content, "The instruction on stdin is not text:").strip()
