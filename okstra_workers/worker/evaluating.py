"""An evaluation's runs of the check on this worker: finding its tasks, and grading a patch."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cache

from okstra_workers.gates import standards
from okstra_workers.gates.hiding import Command, Fix, covered, reason_by_paths, text_of
from okstra_workers.gates.judges import is_setting
from okstra_workers.gates.mining import Miner
from okstra_workers.gates.running import CannotStart
from okstra_workers.gates.scripts import Read
from okstra_workers.model.checks import Trial
from okstra_workers.model.errors import GateUnavailable, PatchConflict
from okstra_workers.model.eval_terms import GivenTask
from okstra_workers.model.job import eval_of, job_gates
from okstra_workers.model.mining import Drop, History, Key, PastCommit, Proved, Reason, Standard
from okstra_workers.model.pins import WorkspacePin
from okstra_workers.views.format import listed
from okstra_workers.worker.workbench import Workbench
from okstra_workers.workspace.past import Commit
from okstra_workers.workspace.selection import printable
from okstra_workers.workspace.trees import Edits

_ONLY_COMMITS = "An evaluation has only the files that are committed."


@dataclass(frozen=True)
class Evaluating:
    """Its methods raise what those of a workbench do, for a fault that is no commit's and no patch's."""

    workbench: Workbench
    on_failure: Callable[[str], None] = lambda output: None
    """It raises if the machine is why a run failed."""

    def history(self) -> tuple[History, list[str]]:
        """Also gives the notices. It raises unless the check could start at the newest commit."""
        workspaces, pin = self.workbench.workspaces, self.workbench.pin
        terms = eval_of(self.workbench.setup.job)
        assert terms
        commits = workspaces.commits(pin, terms.commits, [task.commit for task in terms.given])
        newest = workspaces.pin_at(pin, (workspaces.commits(pin, 1) if terms.given else commits)[0].id)
        try:
            working, notices = self._at(newest)._prepared()
        except CannotStart as error:
            raise GateUnavailable(f"{_ONLY_COMMITS} {error}") from None
        with workspaces.pinned(newest) as tree:
            read, commands = cache(lambda path: text_of(tree.read(path))), self._commands
            past = [_listed(commit, given) for commit, given in zip(commits, terms.given, strict=False)] or [
                _listed(commit, GivenTask(commit=commit.id), _reason(commit, commands, read))
                for commit in commits
            ]
        broken = [name for name in newest.projects if name not in working.workbench.setup.projects]
        return History(commits=past, broken_projects=broken), [*newest.notices, *notices]

    def prove(self, commit: PastCommit, broken_projects: Collection[str]) -> Proved:
        pin = self.workbench.workspaces.pin_at(self.workbench.pin, commit.parent)
        here = self._at(pin, [name for name in pin.projects if name not in broken_projects])
        try:
            with suppress(CannotStart):  # A set-up uses the network, so it gets a second try.
                return here._prepared()[0]._proved(commit)
            return here._prepared()[0]._proved(commit)
        except CannotStart as error:
            return Proved(drop=Drop(reason="setup_failed", detail=str(error)))

    def grade(self, key: Key, patch: str) -> tuple[bool, str | None]:
        """Whether the patch solves the task, and else why not."""
        here = self._at(key.pin_in(self.workbench.pin))
        try:
            edits = here.workbench.workspaces.edits(here.workbench.pin, [patch]) if patch else {}
        except PatchConflict as conflict:
            return False, f"Its patch does not apply: {conflict}"
        tests = [test for standard in key.standards.values() for test in standards.tests_of(standard)]
        with here._fix(key.task.commit) as fix:
            hidden = covered([*fix.edits, *edits], key.task.tests)
            graded = fix.graded(edits, hidden, tests)
            if graded == fix.graded({}, hidden, tests):
                return False, "It changed only tests or their settings." if edits else "It changed nothing."
            if weakened := fix.weakened(edits, tests):
                return False, f"It changed the tests within {listed(list(map(printable, weakened)))}."
            complaint = here._complaint(key, fix, graded)
            if complaint and (own := fix.lending_nothing(hidden)).edits != fix.edits:
                with_own, bare = own.graded(edits, hidden, tests), own.graded({}, hidden, tests)
                # Where only the commit's dependencies make the tests fail, they alone can show a solution.
                if with_own != graded and here._meets(key, with_own) and not here._meets(key, bare):
                    complaint = here._complaint(key, fix, with_own)
            if complaint and (
                left_out := [path for path in edits if is_setting(path) and path not in graded]
            ):
                complaint += f" Its changes to {listed(list(map(printable, left_out)))} were left out."
        return complaint is None, complaint

    def _meets(self, key: Key, edits: Edits) -> bool:
        return not any(standards.unmet(one, self._run(gate, edits)) for gate, one in key.standards.items())

    def _complaint(self, key: Key, fix: Fix, edits: Edits) -> str | None:
        for gate, standard in key.standards.items():
            missed = standards.unmet(standard, trial := self._run(gate, edits))
            if missed and standards.may_be_chance(standard, trial):
                again = standards.unmet(standard, trial := self._run(gate, edits))
                missed = again & missed if standards.may_be_chance(standard, trial) and trial.tests else again
            if missed:
                if not (trial.tests and missed <= set(standard.fail_to_pass)):
                    self._require_fair(
                        gate, standard, missed, fix.graded(fix.edits, covered(fix.edits, key.task.tests))
                    )
                return standards.complaint(gate, missed, trial)
            if standards.left_early(standard, trial, fix.new_lines(edits)):
                return f"Its code made gate '{gate}' exit before the hidden tests had ended."
        return None

    def _require_fair(self, gate: str, standard: Standard, missed: set[str], commits_own: Edits) -> None:
        """This may be another worker than the one that proved the task, or another day."""
        if missed <= standards.unmet(standard, trial := self._run(gate, commits_own)):
            why = standards.complaint(gate, missed, trial)
            raise GateUnavailable(f"On this worker the real commit fails as the patch does: {why}")

    def _proved(self, commit: PastCommit) -> Proved:
        bench, terms = self.workbench, eval_of(self.workbench.setup.job)
        with self._fix(commit.asked.commit) as fix:
            if fix.edits and not bench.workspaces.patch_of(bench.pin, fix.edits):
                return Proved(drop=Drop(reason="too_large"))
            miner = Miner(commit, fix, lambda edits: {gate: self._run(gate, edits) for gate in self._gates})
            proved = miner.proved(is_given=bool(terms and terms.given))
        key = proved.key and proved.key.model_copy(update={"projects": bench.setup.projects})
        return proved.model_copy(update={"key": key})

    @property
    def _gates(self) -> list[str]:
        setup = self.workbench.setup
        if lacking := [name for name in setup.gates if name not in self.workbench.settings.gates]:
            raise GateUnavailable(
                f"An evaluation runs all its gates on one worker, and this one lacks {lacking[0]!r}."
            )
        return job_gates(setup.job)

    @property
    def _commands(self) -> list[Command]:
        return [Command(gate.line, gate.settings.cwd) for gate in map(self.workbench.gate, self._gates)]

    def _at(self, pin: WorkspacePin, projects: list[str] | None = None) -> "Evaluating":
        setup = self.workbench.setup
        chosen = [] if setup.job.setup is not None else pin.projects if projects is None else projects
        setup = setup.model_copy(update={"workspace": pin, "projects": chosen})
        bench = replace(self.workbench, setup=setup, patch_texts=list, patched_paths=(), shares_setups=True)
        return replace(self, workbench=bench)

    def _prepared(self) -> tuple["Evaluating", list[str]]:
        """Without the chosen set-ups that fail, as a run goes on without them. Also gives the notices."""
        bench = self.workbench
        try:
            projects, notices, _ = bench.try_environment()
            if projects != bench.setup.projects:
                self.on_failure("\n".join(notices))
            here = self._at(bench.pin, projects)
            for name in set(self._gates).intersection(bench.setup.gates):
                here.workbench.try_gate(name)
        except CannotStart as error:
            self.on_failure(str(error))
            raise
        return here, notices

    @contextmanager
    def _fix(self, commit: str) -> Iterator[Fix]:
        workspaces, pin = self.workbench.workspaces, self.workbench.pin
        assert pin.present
        with workspaces.pinned(pin) as tree:
            yield Fix(
                workspaces.edits_of(pin.present, commit), cache(tree.read), self._commands, tree.paths()
            )

    def _run(self, gate: str, edits: Edits) -> Trial:
        bench = self.workbench
        patch = bench.workspaces.patch_of(bench.pin, edits)
        if edits and not patch:
            raise GateUnavailable("With the hidden tests, the work is more than a patch can hold.")
        trial = bench.run_gate(gate, [patch])
        if not trial.passed:
            self.on_failure(trial.output)
        return trial


def _reason(commit: Commit, commands: Sequence[Command], newest: Read) -> Reason | None:
    return "merge" if len(commit.parents) > 1 else reason_by_paths(commit.paths, commands, newest)


def _listed(commit: Commit, asked: GivenTask, reason: Reason | None = None) -> PastCommit:
    text = asked.task or commit.message
    if not commit.parents or reason or not text:
        drop = Drop(reason=(reason or "empty_message") if commit.parents else "no_parent")
        return PastCommit(asked=GivenTask(commit=commit.id), drop=drop)
    return PastCommit(
        asked=asked.model_copy(update={"commit": commit.id, "task": text}), parent=commit.parents[0]
    )
