"""A batch's summary: one call where the results fit the model's context, else a tree. Nothing is cut."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from okstra_workers.model.codes import FailureCode
from okstra_workers.model.job import Job
from okstra_workers.model.pins import Setup
from okstra_workers.model.step import ReadText
from okstra_workers.rules.kinds.item import item_sections, items_table
from okstra_workers.rules.model_step import ModelStep
from okstra_workers.rules.run import DONE, Move, Run, failed
from okstra_workers.rules.step import Change, Node

_PROMPT = """\
# Results

The task was done once for each of many items, with the item's values in place of each name in double \
braces. These are {{ "some" if step.partial else "all" }} of the results, or summaries of them.
{% for source in step.sources %}

{{ read(source) | data("result") }}
{% endfor %}

# Your part: the summary

Sum these up{{ ", for a later summary of summaries" if step.partial else " for the person who asked" }}: \
what they have in common, what stands out, and which items failed. Name items, keep counts exact, and claim \
nothing that is not above. Reply with the summary alone{{ ", in under " ~ summary_words ~ " words" if \
step.partial }}. It is refused if it is empty, is over {{ reply_mib }} MiB, or holds raw tool-call markup \
outside code.

{{ tools }}
{% if job.synthesis_brief %}

{{ job.synthesis_brief }}
{% endif %}
"""

# Fewer than any tokenizer gives for prose or code, so that the estimate errs towards a smaller prompt.
_BYTES_A_TOKEN = 3
_SHARE_FOR_RESULTS = 0.6
_WRAPPING_BYTES = 80
_LEAST_ROOM_BYTES = 600
_ROOM_BYTES_A_WORD = 60  # so that about eight partial summaries fit one prompt


class Summary(ModelStep):
    kind = "summary"
    stage = "synthesis"
    prompt = _PROMPT
    fails_as = FailureCode.SYNTHESIS_FAILED

    sources: list[str]
    """The results to sum up."""
    partial: bool = False
    """Whether it is one of several."""

    def prompt_values(self, setup: Setup, inputs: Sequence[Node], read: ReadText) -> dict[str, Any]:
        return {"summary_words": _room_bytes(setup) // _ROOM_BYTES_A_WORD}

    def reuse_key(self, setup: Setup, submitted: Job) -> None:
        return None


def begin(run: Run) -> Change | Move:
    if not run.batch.summarize:
        return _finish(run)
    return Change(steps=_level(run, _groups(dict(item_sections(run)), _room_bytes(run.setup)), 1))


def conclude(run: Run) -> Move:
    level = run.state.summary_level
    parts = [run.text(name) for name in run.nodes if name.startswith(f"summary:{level}:")]
    if len(parts) == 1:
        run.update(output=run.keep(f"{parts[0].strip()}\n\n{items_table(run)}"))
        run.notices.append("The summary was not verified. Each item's own result is on the receipt.")
        return _finish(run)
    sections = {f"Summary {number} of {len(parts)}": part for number, part in enumerate(parts, 1)}
    groups = _groups(sections, _room_bytes(run.setup))
    if len(groups) >= len(parts):
        message = "The partial summaries are no shorter than their sources. Use a model with more context."
        return failed(FailureCode.SYNTHESIS_FAILED, message, final=True)
    return Move("partial", _level(run, groups, level + 1))


def _finish(run: Run) -> Move:
    return DONE if run.setup.job.verify else Move("unchecked")


def _level(run: Run, groups: list[list[str]], level: int) -> list[Summary]:
    run.update(summary_level=level)
    steps = [
        Summary(node=f"summary:{level}:{index}", sources=list(map(run.keep, group)), partial=len(groups) > 1)
        for index, group in enumerate(groups)
    ]
    return [step.given_to(run.setup, "synthesis", run.setup.synthesis) for step in steps]


def _room_bytes(setup: Setup) -> int:
    """For results in one prompt. The rest of the context is for the instructions and the reply."""
    context = setup.models[setup.synthesis].context_tokens * _BYTES_A_TOKEN
    briefing = len(setup.job.task.encode()) + len((setup.job.synthesis_brief or "").encode())
    return max(_LEAST_ROOM_BYTES, int(context * _SHARE_FOR_RESULTS) - briefing)


def _pieces(title: str, text: str, room: int) -> Iterator[str]:
    heading, data = title[:_WRAPPING_BYTES], text.encode()
    size = room - _WRAPPING_BYTES - len(heading.encode()) - len(" (continued)\n")
    while True:
        piece = data[:size].decode(errors="ignore")
        yield f"{heading}\n{piece}"
        if not (data := data[len(piece.encode()) :]):
            return
        heading = f"{title[:_WRAPPING_BYTES]} (continued)"


def _groups(sections: Mapping[str, str], room: int) -> list[list[str]]:
    groups: list[list[str]] = []
    free = 0
    for piece in (piece for title, text in sections.items() for piece in _pieces(title, text, room)):
        size = len(piece.encode()) + _WRAPPING_BYTES
        if size > free:
            groups.append([])
            free = room
        groups[-1].append(piece)
        free -= size
    return groups
