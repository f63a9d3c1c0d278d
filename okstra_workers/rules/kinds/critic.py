"""The critic reads the output for what it leaves out. It gives no verdict: the verifiers weigh its list."""

from typing import ClassVar

from okstra_workers.model.step import RunState
from okstra_workers.rules.model_step import ModelStep
from okstra_workers.rules.run import DONE, Move, Run
from okstra_workers.rules.step import Change

_PROMPT = """\
{% include "output.j2" %}
# Your part: what the output leaves out

List what the task asks for, or a handoff found, that the output omits, softens or hides: findings, \
disagreements, limitations and unfinished work. Give the source of each. Say so if nothing is missing. Do \
not rewrite the output or give a verdict: verifiers will weigh your list. It is refused if it is empty, is \
over {{ reply_mib }} MiB, or holds raw tool-call markup outside code.

{{ tools }}
"""

_FOR_VERIFIERS = """\
# What a critic found missing

Check each point before you rely on it.
{{ read(outcome.text) | data("critique") }}

"""


class Critic(ModelStep):
    kind = stage = "critic"
    prompt = _PROMPT
    on_instructions = "List what the output leaves out of them, too."
    sees_whole_patch = True
    for_verifiers = _FOR_VERIFIERS
    is_optional: ClassVar[bool] = True

    def is_resumed(self, state: RunState) -> bool:
        return False


def begin(run: Run) -> Change | Move:
    setup = run.setup
    if not setup.critic:
        return DONE
    step = Critic(node="critic", round=run.state.round, needs=run.judged_work, hold=len(setup.verifiers))
    return Change(steps=[step.given_to_reader(setup, "critic", setup.critic)])
