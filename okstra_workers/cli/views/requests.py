"""What a run asks of a person: its questions, or its plan."""

from okstra_workers.cli.terminal import one_line
from okstra_workers.model.job import Packet
from okstra_workers.model.pins import Clarification, Option
from okstra_workers.model.receipt import ProposedPlan


def question_text(question: Clarification) -> str:
    lines = [one_line(f"Question {question.id}: {question.question}")]
    for number, option in enumerate(question.options, 1):
        lines += _option_lines(number, option)
    return "\n".join(lines if question.options else [*lines, "  Answer in your own words."])


def recommended(question: Clarification) -> str:
    """That option's number; empty for a question without options."""
    return next((str(number) for number, each in enumerate(question.options, 1) if each.recommended), "")


def _option_lines(number: int, option: Option) -> list[str]:
    return [
        f"  {number}. {one_line(option.answer)}{' (recommended)' if option.recommended else ''}",
        f"     Why:        {one_line(option.rationale)}",
        f"     Scope:      {one_line(option.scope_effect)}",
        f"     Added work: {one_line(option.added_work)}",
        f"     Direction:  {'changes' if option.changes_direction else 'stays the same'}",
    ]


def plan_text(plan: ProposedPlan) -> str:
    """Nothing is cut short: a person approves what they have seen."""
    lines = ["The plan:"]
    for packet in plan.packets:
        lines += _packet_lines(packet)
    lines += [f"  Criterion: {one_line(criterion)}" for criterion in plan.criteria]
    lines += [f"  Synthesis: {one_line(plan.synthesis_brief)}"] if plan.synthesis_brief else []
    return "\n".join(lines)


def _packet_lines(packet: Packet) -> list[str]:
    details = [
        ("needs", ", ".join(packet.needs)),
        ("access", packet.access),
        ("may change", ", ".join(packet.write_paths)),
        ("gates", ", ".join(packet.gates)),
        ("model", packet.model),
        *(("input", text) for text in packet.inputs),
        *(("done when", condition) for condition in packet.done_when),
        ("output", packet.expected_output),
    ]
    heading = f"  {packet.packet_id}{'' if packet.required else ' (optional)'}: {one_line(packet.objective)}"
    return [heading, *(f"    {name}: {one_line(value)}" for name, value in details if value)]
