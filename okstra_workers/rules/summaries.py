"""A batch's summary: one call where the results fit the model's context, else a tree. Nothing is cut."""

from collections.abc import Iterator, Mapping

from okstra_workers.model.base import digest_of
from okstra_workers.model.codes import FailureCode
from okstra_workers.model.pins import Setup
from okstra_workers.model.step import Change, Step
from okstra_workers.rules import steps
from okstra_workers.rules.failures import failure
from okstra_workers.rules.run import Run

# Fewer than any tokenizer gives for prose or code, so that the estimate errs towards a smaller prompt.
_BYTES_A_TOKEN = 3
_SHARE_FOR_RESULTS = 0.6
_WRAPPING_BYTES = 80
_LEAST_ROOM_BYTES = 600


def room_bytes(setup: Setup) -> int:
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


def _level(run: Run, groups: list[list[str]], level: int) -> Change:
    work = [
        steps.staffed(
            run.setup,
            Step(
                node=f"summary:{level}:{index}",
                stage="synthesis",
                sources=[digest_of(piece) for piece in group],
                partial=len(groups) > 1,
            ),
            "synthesis",
            run.setup.synthesis,
        )
        for index, group in enumerate(groups)
    ]
    state = run.moved(phase="summaries", summary_level=level).state
    return Change(state=state, steps=work, texts=[piece for group in groups for piece in group])


def begin(run: Run, sections: Mapping[str, str]) -> Change:
    return _level(run, _groups(sections, room_bytes(run.setup)), 1)


def next_level(run: Run) -> Change | str:
    """The next level of the tree, or the summary itself."""
    level = run.state.summary_level
    parts = [run.text(name) for name in run.nodes if name.startswith(f"summary:{level}:")]
    if len(parts) == 1:
        return parts[0]
    sections = {f"Summary {number} of {len(parts)}": part for number, part in enumerate(parts, 1)}
    groups = _groups(sections, room_bytes(run.setup))
    if len(groups) >= len(parts):
        message = "The partial summaries are no shorter than their sources. Use a model with more context."
        return Change(end=failure(FailureCode.SYNTHESIS_FAILED, message, final=True))
    return _level(run, groups, level + 1)
