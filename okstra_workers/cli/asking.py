"""Putting a run's questions, plan, and changes to tests or workflows to the person at the terminal."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import yaml

from okstra_workers.cli import terminal
from okstra_workers.client import Run
from okstra_workers.jobs.reading import load_plan
from okstra_workers.model.answers import chosen, own_words, recommended
from okstra_workers.model.errors import Conflict, InvalidInput
from okstra_workers.model.pins import Clarification
from okstra_workers.model.receipt import ProposedPlan
from okstra_workers.views.cells import as_text, bullet
from okstra_workers.views.run import RunView
from okstra_workers.views.text import plan_text, question_text

_LEAVE = ("l", "leave", "n", "no", "q")


def has_person() -> bool:
    return sys.stdin is not None and sys.stdin.isatty() and sys.stderr.isatty()


def ask(run: Run) -> bool:
    """Whether the run goes on. Ctrl-C, Ctrl-D and a closed terminal leave it waiting."""
    receipt = run.receipt()
    try:
        if receipt.questions:
            _ask_questions(run, receipt.questions)
        elif receipt.proposed_plan:
            return _ask_approval(run, receipt.proposed_plan)
        elif receipt.waiting_reason == "test_changes":
            return _ask_about_tests(run, RunView(receipt))
    except Conflict as error:
        terminal.say(str(error))  # Someone else was quicker.
    except (KeyboardInterrupt, EOFError):
        terminal.say()
        return False
    return True


def _read(prompt: str) -> str:
    terminal.prompt(prompt)
    try:
        line = sys.stdin.buffer.readline()
    except OSError:
        raise EOFError from None
    if not line:
        raise EOFError
    return line.decode(sys.stdin.encoding, "replace").strip()


def _ask_questions(run: Run, questions: list[Clarification]) -> None:
    terminal.say("\nThe planner asks. Ctrl-C leaves the run waiting.")
    while True:
        replies = {question.id: _reply_to(question) for question in questions}
        answers = {name: reply for name, reply in replies.items() if reply}
        try:
            run.answer(answers, assume=len(answers) < len(questions))
        except Conflict:
            raise
        except InvalidInput as error:
            terminal.say(f"error: {error}")
        else:
            return


def _reply_to(question: Clarification) -> str:
    """Empty only for a fact that the person does not know."""
    terminal.say(f"\n{question_text(question)}")
    if not question.options:
        return _read("Your answer (Enter leaves it unanswered): ")
    numbered = {str(number): option.answer for number, option in enumerate(question.options, 1)}
    advised = recommended(question)
    while reply := _read(f"A number, or your own answer [{advised}]: "):
        answer = chosen(question, reply)
        if answer is None:
            itself = f'Or type "{reply}" with its quotes for the number itself.'
            terminal.say(f"There is no option {reply}. Choose from 1 to {len(numbered)}. {itself}")
        elif numbered.get(reply, answer) != answer:
            ways = f"Type {own_words(answer)} or {own_words(numbered[reply])}."
            terminal.say(f"That could be the answer {answer}, or option {reply}. {ways}")
        else:
            return reply
    return advised


def _ask_approval(run: Run, proposed: ProposedPlan) -> bool:
    edited = _EditedPlan(proposed)
    terminal.say(f"\n{plan_text(proposed)}")
    try:
        while True:
            choice = _read("[a]pprove, [e]dit, or [l]eave it waiting? ").lower()
            try:
                if choice in _LEAVE:
                    return False
                if choice in ("e", "edit"):
                    edited.edit()
                    terminal.say(f"\n{plan_text(edited.plan() or proposed)}")
                elif choice in ("a", "approve", "y", "yes"):
                    run.approve(edited.plan())
                    edited.discard()
                    return True
            except Conflict:
                raise
            except InvalidInput as error:
                terminal.say(f"error: {error}")
    finally:
        if edited.path:
            terminal.say(f"Your edits are kept in {edited.path}; give that file to `answer --plan`.")


def _ask_about_tests(run: Run, view: RunView) -> bool:
    terminal.say(f"\n{view.test_changes}\n")
    while True:
        choice = _read(
            "[a]ccept these changes, [r]efuse them and redo the work, or [l]eave it waiting? "
        ).lower()
        if choice in ("l", "leave", "q"):
            return False
        if choice in ("a", "accept", "approve", "y", "yes"):
            run.approve()
            return True
        if choice in ("r", "refuse"):
            run.refuse()
            return True


def approves_workflows(run_id: str, paths: list[str], changes: str) -> bool:
    terminal.say(f"\n{changes.rstrip()}\n\nRun {run_id} changes CI workflows, which can use secrets:")
    terminal.say("\n".join(map(bullet, paths)))
    try:
        while (choice := _read("[a]pprove and push, or [l]eave it waiting? ").lower()) not in _LEAVE:
            if choice in ("a", "approve", "y", "yes"):
                return True
    except EOFError:
        terminal.say()
    return False


class _EditedPlan:
    """The plan's file, from the first edit until it is approved."""

    def __init__(self, proposed: ProposedPlan) -> None:
        self._proposed = proposed
        self.path: Path | None = None

    def edit(self) -> None:
        editor = os.environ.get("VISUAL") or os.environ.get("EDITOR") or "vi"
        try:
            if self.path is None:
                self.path = Path(tempfile.mkdtemp(prefix="okstra-plan-"), "plan.yaml")
                self.path.write_text(plan_yaml(self._proposed), "utf-8")
            # Stdout may be a pipe that waits for the run's output.
            done = subprocess.run([*shlex.split(editor), self.path], stdout=sys.stderr, check=False)
        except (OSError, ValueError) as error:
            raise InvalidInput(f"The editor {editor} did not start: {error}. Set EDITOR.") from None
        if done.returncode:
            raise InvalidInput(f"The editor {editor} exited with code {done.returncode}.")

    def plan(self) -> ProposedPlan | None:
        """None while it is as proposed."""
        plan = load_plan(self.path) if self.path else None
        return None if plan and plan.model_dump() == self._proposed.model_dump() else plan

    def discard(self) -> None:
        if self.path:
            shutil.rmtree(self.path.parent, ignore_errors=True)
        self.path = None


class _Dumper(yaml.SafeDumper):
    def represent_text(self, text: str) -> yaml.ScalarNode:
        # Only in double quotes do the escapes that protect a terminal read back as the same text.
        needs_quotes = as_text(text) != text or re.fullmatch(r"[-+.\deE]*\d", text)
        style = '"' if needs_quotes else "|" if "\n" in text else None
        return self.represent_scalar("tag:yaml.org,2002:str", text, style)


_Dumper.add_representer(str, _Dumper.represent_text)


def plan_yaml(plan: ProposedPlan) -> str:
    """For a person to edit."""
    fields = plan.model_dump(mode="json", exclude_defaults=True)
    text = yaml.dump(fields, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=100)
    return "# Packets take the same fields as in a job.\n" + as_text(text)
