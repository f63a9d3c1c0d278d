"""What is said of an evaluation, in whichever format. Nothing here is escaped but control characters."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence

from okstra_workers.model.checks import WHOLE_GATE
from okstra_workers.model.codes import ENDED_STATUSES
from okstra_workers.model.eval_terms import MAX_TASKS
from okstra_workers.model.evaluation import Evaluation, Interval, Pair, Score, Task, cost_of
from okstra_workers.views import format
from okstra_workers.views.cells import CONTROLS, one_line

NOTHING = "-"
TERMS = (
    "Solved: the commit's hidden tests passed. False pass: the run passed, or a model alone said that it "
    "was done, and they failed. Calls, time and cost are all that was spent, over the tasks solved."
)
LIMITS = (
    "Few tasks show only large gaps. Too few to tell does not mean that two are as good as each other.",
    "A commit's message may not say what its hidden tests need, such as a new function's name. So a sound "
    "fix can count as unsolved and as a false pass. Reword such a task in the tasks file, or remove it.",
    "A model may have seen a public history in its training, and then does better here than on new work.",
    "The tasks are past commits with tests, each tried once by each contender. Your next work may differ.",
    "Only the share solved is tested between contenders. Calls and time have no interval.",
)
INTERVALS = "Other 95% intervals"
WINS = "A win is a task that one solved and the other did not."
PASTE = "Put these lines in your configuration, in place of the roles that it has:"
MOST_PAIRS = 6
_MOST_REASONS = 5


def is_compared(evaluation: Evaluation) -> bool:
    return bool(evaluation.tasks and evaluation.results)


def left_over(evaluation: Evaluation) -> int:
    return sum(score.pending + score.not_run for score in evaluation.results)


def state_of(evaluation: Evaluation) -> str:
    """Not the run's status: that it passed says nothing of the contenders."""
    if evaluation.status not in ENDED_STATUSES:
        return "running"
    if not evaluation.tasks:
        return "cancelled" if evaluation.status == "cancelled" else "failed"
    is_cut_short = not evaluation.results and evaluation.status in ("failed", "cancelled")
    return "partial" if left_over(evaluation) or is_cut_short else "completed"


def outcome(evaluation: Evaluation) -> str:
    state, tasks = state_of(evaluation), format.counted(len(evaluation.tasks), "task")
    why = _sentence(evaluation.failure) if evaluation.failure and evaluation.status != "cancelled" else ""
    if not is_compared(evaluation):
        found = f"Found {tasks}" if evaluation.tasks else "Found no task"
        if state == "running":
            return f"{found} so far."
        if evaluation.status == "cancelled":
            return f"{found} before it was cancelled."
        return f"{found}. {why if evaluation.tasks or not evaluation.dropped else ''}".strip()
    contenders = format.counted(len(evaluation.results), "contender")
    if state == "completed":
        return f"{contenders} ran {tasks} from the history."
    total = len(evaluation.runs)
    graded = f"{total - left_over(evaluation):,} of {format.counted(total, 'run')} ({contenders}, {tasks})"
    if state == "running":
        return f"Still running, with results for {graded}. The figures will change."
    is_cut_short = any(score.pending for score in evaluation.results)
    how = "Cancelled" if evaluation.status == "cancelled" else "Stopped early" if is_cut_short else "Ended"
    return f"{how}, with results for {graded}. {why}".strip()


def resume_command(evaluation: Evaluation) -> str:
    can_go_on = state_of(evaluation) in ("partial", "cancelled")
    return f"okstra-workers eval --resume {one_line(evaluation.run_id)}" if can_go_on else ""


def _sentence(text: str) -> str:
    line = one_line(text, 2000)
    return line if line.endswith((".", "!", "?")) else f"{line}."


def search_line(found: Evaluation) -> str:
    """With a colon at its end where `dropped_lines` follow."""
    dropped = sum(kind.count for kind in found.dropped)
    looked = f"Looked at {format.counted(found.looked_at, 'commit')}"
    checked = f", and ran the check {format.counted(found.check_runs, 'time')}" if found.check_runs else ""
    return f"{looked}{checked}. Kept {len(found.tasks):,}" + (
        f" and dropped {dropped:,}:" if dropped else "."
    )


def dropped_lines(found: Evaluation) -> list[str]:
    """One for each reason, the commonest first."""
    lines = []
    for kind in sorted(found.dropped, key=lambda kind: -kind.count):
        shown = [commit[:8] for commit in kind.commits[:3]]
        examples = f" ({', '.join(shown + ['...'] * (kind.count > len(shown)))})" if shown else ""
        lines.append(one_line(f"{kind.count:,} {kind.message}{examples}"))
    return lines


def dropped_details(found: Evaluation) -> Iterator[tuple[str, str]]:
    """What is known of the first commit of each kind, under a caption."""
    for kind in found.dropped:
        if kind.detail and kind.detail.strip():
            which = kind.commits[0][:8] if kind.commits else "One"
            yield one_line(f"{which} {kind.message}:"), kind.detail.strip("\n")


def shortfall(evaluation: Evaluation) -> str:
    is_short = 0 < len(evaluation.tasks) < evaluation.tasks_wanted and evaluation.status in ENDED_STATUSES
    return f"That is fewer than the {evaluation.tasks_wanted:,} tasks asked for." if is_short else ""


def subject_of(message: str, length: int = 100) -> str:
    return one_line(message.strip().partition("\n")[0], length)


def tests_of(task: Task) -> str:
    """A check that names no tests is judged as a whole."""
    return "all" if task.fail_to_pass == [WHOLE_GATE] else format.count(len(task.fail_to_pass))


def share(part: float) -> str:
    """Never rounded to none or to all."""
    percent = round(part * 100)
    return f"{min(max(percent, 1), 99) if 0 < part < 1 else percent}%"


def _span(shares: Interval) -> str:
    return f"{share(shares.low)[:-1]}-{share(shares.high)}"


def interval_lines(evaluation: Evaluation) -> Iterator[str]:
    for score in evaluation.results:
        if score.false_pass_interval:
            line = f"{one_line(score.name)}: false passes in {_span(score.false_pass_interval)} of runs"
            if cost := score.per_solved and score.per_solved.cost_interval:
                low, high = (format.cost(float(f"{end:.2g}")) for end in (cost.low, cost.high))
                line += f", {low} to {high} per solved"
            yield line


def figures(score: Score, table: Sequence[Score] = ()) -> tuple[str, ...]:
    """Solved, its share with the interval, false passes, calls, time and cost for each solved, all cost."""
    interval, each = score.solved_interval, score.per_solved
    if interval is None:
        return "0/0", *[NOTHING] * 6
    spent = [NOTHING] * 3
    if each:
        column = (row.per_solved.cost_usd for row in table if row.per_solved)
        cost = format.cost(each.cost_usd, score.cost_is_complete, column)
        spent = [f"{each.calls:,.1f}", format.duration(each.seconds), cost]
    return (
        f"{score.solved}/{score.ran}",
        f"{share(score.solved / score.ran)} ({_span(interval)})",
        f"{score.false_passes}",
        *spent,
        format.cost(score.cost_usd, score.cost_is_complete, (row.cost_usd for row in table)),
    )


def cost_note(evaluation: Evaluation) -> str:
    if all(score.cost_is_complete for score in evaluation.results):
        return ""
    return "Some calls had no price or reported no usage: such a cost is unknown, or a lower bound (+)."


def unnamed_note(evaluation: Evaluation) -> str:
    if not (marked := {task.commit for task in evaluation.tasks if task.unnamed}):
        return ""
    tasks = f"{len(marked):,} of {format.counted(len(evaluation.tasks), 'task')}"
    said = f"In {tasks} the hidden tests use a new name that the task does not give, so a sound fix may fail"
    if false := [run.commit in marked for run in evaluation.runs if run.is_false_pass]:
        said += f"; that part has {sum(false):,} of the {len(false):,} false passes"
    return f"{said}. The tasks file marks each: add the names to the task, or remove it."


def makeup(score: Score) -> str:
    if score.alone:
        return one_line(f"{score.roles.worker} alone, in one call")
    held: dict[str, list[str]] = {}
    for role, models in _roles(score).items():
        held.setdefault(" + ".join(models), []).append(role)
    parts = [f"{model} as {', '.join(roles)}" for model, roles in held.items()]
    return one_line("; ".join(parts + [f"{score.candidates} candidates"] * (score.candidates > 1)))


def apart_lines(evaluation: Evaluation) -> list[str]:
    """The tasks that are in no figure."""
    lines = []
    for score in evaluation.results:
        counts = [f"{score.not_run:,} that the fleet failed to run"] * bool(score.not_run)
        counts += [f"{score.pending:,} pending"] * bool(score.pending)
        lines += [f"{one_line(score.name)}: {', '.join(counts)}"] if counts else []
    reasons = Counter(one_line(r.reason, 200) for r in evaluation.runs if r.outcome == "not_run" and r.reason)
    for reason, count in reasons.most_common(_MOST_REASONS):
        lines.append(f"The fleet's failure in {format.counted(count, 'run')}: {reason}")
    if paid := [run for run in evaluation.runs if run.calls and not run.ran]:
        calls = format.counted(sum(run.calls for run in paid), "call")
        lines.append(f"Spent on these: {calls}, cost {format.cost(*cost_of(paid))}")
    return lines


def p_value(pair: Pair) -> str:
    chance = pair.corrected_p_value
    return "< 0.001" if chance < 0.001 else f"{chance:.3f}" if chance < 0.1 else f"{chance:.2f}"


def needed(pair: Pair) -> str:
    if pair.tasks_needed is None:
        return ""
    return f"over {MAX_TASKS}" if pair.tasks_needed > MAX_TASKS else f"about {pair.tasks_needed}"


def by_wins(pair: Pair) -> tuple[str, str]:
    return (pair.second, pair.first) if pair.only_second > pair.only_first else (pair.first, pair.second)


def pair_line(pair: Pair) -> str:
    ahead, behind = by_wins(pair)
    if not pair.tasks:
        return one_line(f"{ahead} and {behind} cannot be compared: there is no task that both ran.")
    wins = f"{format.counted(pair.only(ahead), 'win')} to {pair.only(behind)}"
    split = f"{wins} in {format.counted(pair.tasks, 'task')} that both ran"
    if pair.better:
        chance = p_value(pair) if p_value(pair).startswith("<") else f"= {p_value(pair)}"
        return one_line(f"{ahead} solved more than {behind}: {split} (p {chance}).")
    more = f" If that gap is real, it would take {needed(pair)} tasks to show." if needed(pair) else ""
    return one_line(f"Too few tasks to tell {ahead} from {behind}: {split}.{more}")


def pair_lines(evaluation: Evaluation) -> list[str]:
    """Of many pairs, only the leader's."""
    pairs = evaluation.pairs
    if pairs and not any(pair.tasks for pair in pairs):
        return ["No two contenders can be compared: there is no task that both ran."]
    if len(pairs) > MOST_PAIRS:
        pairs = [pair for pair in pairs if pair.has(evaluation.leader or evaluation.results[0].name)]
    lines = [pair_line(pair) for pair in sorted(pairs, key=lambda pair: pair.better is None)]
    if rest := len(evaluation.pairs) - len(pairs):
        lines.append(f"The other {rest} pairs are in the page's table of pairs, and in the JSON.")
    return lines


def advice(evaluation: Evaluation) -> str:
    scores = {score.name: score for score in evaluation.results}
    if evaluation.best is None or evaluation.leader is None:
        if solvers := [name for name, score in scores.items() if score.solved]:
            if not any(pair.tasks and any(map(pair.has, solvers)) for pair in evaluation.pairs):
                return "No advice: nobody who solved a task has run one that another ran too."
            return "No advice: each contender that solved a task did worse than another."
        if any(score.ran for score in scores.values()):
            return "No advice: nobody solved a task. See whether the tasks say what their tests need."
        return "No advice: no task has a result."
    best, leader = scores[evaluation.best], scores[evaluation.leader]
    record = f"solved {best.solved} of {best.ran}"
    if not evaluation.pairs:
        said = [f"{best.name} {record}. It was compared with nothing, so another choice may do better."]
    else:
        unsettled = [p.other_than(best.name) for p in evaluation.pairs if p.has(best.name) and not p.better]
        verb = "Best guess:" if unsettled else "Use"
        said = [f"{verb} {best.name}. It {record}{_reason(best, leader, evaluation)}."]
        if unsettled:
            others = " or ".join(unsettled) if len(unsettled) <= 2 else format.listed(unsettled, 5)
            who = "which" if len(unsettled) == 1 else "any of which"
            said.append(f"The tasks are too few to tell it from {others}, {who} may be better.")
        else:
            said.append("Its lead over each of the others is more than chance explains.")
    if best.false_passes:
        said.append(
            f"In {best.false_passes} of its {best.ran} runs, work that it passed failed the hidden tests."
        )
    if left_over(evaluation):
        said.append("Some runs have no result, and may change this.")
    return one_line(" ".join(said))


def _reason(best: Score, leader: Score, evaluation: Evaluation) -> str:
    if best is not leader:
        own, other = (
            format.cost(score.per_solved.cost_usd if score.per_solved else None, score.cost_is_complete)
            for score in (best, leader)
        )
        return f" at {own} each, where {leader.name} solved {leader.solved} of {leader.ran} at {other} each"
    level = [s for s in evaluation.results if s is not best and (s.solved, s.ran) == (best.solved, best.ran)]
    if not level:
        return ", the best record here"
    tied = f", as did {format.listed([score.name for score in level], 5)}"
    level = [score for score in level if score.false_passes <= best.false_passes]
    if not level:
        return f"{tied}, and had fewer false passes"
    if best.cost_is_complete:
        if all(score.cost_is_complete and (score.cost_usd or 0) > (best.cost_usd or 0) for score in level):
            return f"{tied}, and cost less"
        if not any(score.cost_is_complete for score in level):
            return f"{tied}, and its cost is known"
    return f"{tied}, and made fewer calls" if all(score.calls > best.calls for score in level) else tied


def _roles(score: Score) -> dict[str, list[str]]:
    """The main three, and those others that do not follow from them."""
    roles = score.roles
    lead = (None if score.alone else roles.lead) or roles.worker
    named = {"worker": [roles.worker], "lead": [lead], "verifier": [lead]}
    if not score.alone:
        named["verifier"] = [*roles.verifier] or [lead]
        named |= {role: [m] for role in ("planner", "synthesis") if (m := getattr(roles, role)) != lead}
        named["critic"] = [roles.critic]
    return {role: found for role, models in named.items() if (found := list(filter(None, models)))}


def roles_toml(evaluation: Evaluation) -> str:
    """Empty where there is no advice."""
    best = next((score for score in evaluation.results if score.name == evaluation.best), None)
    if best is None:
        return ""
    lines = ["[roles]"]
    if best.alone:
        lines += [
            "# This model's result is for one call, alone. With these lines a job also",
            "# gets its gates and a verifier, and so makes more calls.",
        ]
    elif best.candidates > 1:
        lines.append(
            f"# Also give each job `candidates: {best.candidates}`, or --candidates {best.candidates}."
        )
    for role, models in _roles(best).items():
        value = json.dumps(models if role == "verifier" else models[0], ensure_ascii=False)
        lines.append(f"{role} = " + CONTROLS.sub(lambda found: f"\\u{ord(found[0]):04x}", value))
    return "\n".join(lines)
