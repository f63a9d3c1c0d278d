"""The phase that settles a planner's questions, by a person's answers or by its own recommendations."""

from collections.abc import Mapping, Sequence

from okstra_workers.model.answers import chosen
from okstra_workers.model.errors import InvalidInput, Problem
from okstra_workers.model.pins import Clarification, Decision
from okstra_workers.rules.kinds.plan import plan_step
from okstra_workers.rules.plans import assumptions, current_plan
from okstra_workers.rules.run import DONE, Move, Run
from okstra_workers.rules.step import Change


def begin(run: Run) -> Change | Move:
    settled = {decision.id for decision in run.setup.decisions}
    asked = current_plan(run).clarifications if run.state.plan else []
    unsettled = [question for question in asked if question.id not in settled]
    # A person is asked once. What a later plan asks is assumed.
    if unsettled and not settled and run.setup.job.clarifications == "ask":
        run.events.append(("waiting", "Waiting for a person to answer the planner's questions."))
        return Change(wait="answers")
    if unsettled:
        _settle(run, [assumed(question) for question in unsettled])
    return DONE


conclude = begin  # a run that is resumed here waits again


def answered(run: Run, answers: Mapping[str, str], *, assume: bool) -> Move:
    asked = current_plan(run).clarifications
    decisions = decide(asked, answers, assume=assume)
    _settle(run, decisions)
    run.events.append(("answered", "Answered."))
    # The plan was made on the recommendations. Any other answer needs a new one.
    if [decision.answer for decision in decisions] == [assumed(question).answer for question in asked]:
        return DONE
    return Move("answers_differ", [plan_step(run.setup)])


def _settle(run: Run, decisions: Sequence[Decision]) -> None:
    run.update_setup(decisions=[*run.setup.decisions, *decisions])
    run.notices += assumptions(decisions)


def assumed(question: Clarification) -> Decision:
    answer = next((option.answer for option in question.options if option.recommended), None)
    how = "unanswered" if answer is None else "assumed"
    return Decision(id=question.id, question=question.question, answer=answer, how=how)


def decide(asked: Sequence[Clarification], answers: Mapping[str, str], *, assume: bool) -> list[Decision]:
    ids = [question.id for question in asked]
    known = ", ".join(ids)
    problems = [Problem(name, f"is not a question; they are {known}") for name in answers if name not in ids]
    decisions = []
    for question in asked:
        name, given = question.id, answers.get(question.id, "").strip()
        if answer := chosen(question, given):
            decisions.append(Decision(id=name, question=question.question, answer=answer, how="answered"))
        elif given:
            remedy = f'choose 1 to {len(question.options)}, or write "{given}" with its quotes for the number'
            problems.append(Problem(name, f"has no option {given}; {remedy}"))
        elif assume:
            decisions.append(assumed(question))
        else:
            problems.append(Problem(name, "has no answer; give one, or assume the rest"))
    if problems:
        raise InvalidInput("The answers cannot be used.", problems)
    return decisions
