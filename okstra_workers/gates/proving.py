"""What a gate shows about a run's patches: the runs that this takes, and what follows from them."""

import re
from collections.abc import Callable, Collection, Mapping
from typing import Any, Protocol

from pydantic.alias_generators import to_camel

from okstra_workers.gates import comparing
from okstra_workers.gates.culprits import Packets, Patches, Search
from okstra_workers.gates.judges import Judges
from okstra_workers.model.checks import WHOLE_GATE, GateRun, Proof, Trial
from okstra_workers.workspace.capture import shown

_MOST_LISTED = 500
_ASKS_FOR_A_SKIP = re.compile(r"skip|xfail|todo|mark|expectedFailure|\bx(it|describe|test)\b", re.IGNORECASE)


class Subject(Protocol):
    """A gate, and the patches that it is to judge."""

    def judges(self, tests: Collection[str]) -> Judges: ...

    def run(self, packets: Packets | None = None) -> Trial:
        """With the patches of these packets. Default: all."""

    def run_without(self, paths: Collection[str], texts: Mapping[str, str]) -> Trial:
        """With all but the changes to these paths, of which some get these texts."""

    def run_only(self, paths: Collection[str]) -> Trial: ...

    def text(self, path: str) -> str:
        """Of a file, with the patches."""


class Prover:
    def __init__(self, subject: Subject, baseline: Trial | None, *, allow_known: bool) -> None:
        """Where there is no patch, its first run may be its `baseline`."""
        self._runs, self._flaky = 0, set[str]()
        self._unused = [] if baseline else [subject.run()]
        self.subject, self.before, self.allow_known = subject, baseline or self._unused[0], allow_known
        self._judges = subject.judges(self.before.tests or ())

    def prove(self, patches: Patches | None = None, *, may_guess: bool = False) -> GateRun:
        """With `patches`, it also looks for those that make it fail."""
        before = self.before
        now, objection = self._settled(self.subject.run, replaced_tests=self._judges.replaces_tests)
        is_green, failed = objection is None, now.named("failed")
        broken = comparing.broken(before, now) - self._flaky
        lists = {
            "fixed": comparing.fixed(before, now) - self._flaky,
            "broken": broken,
            "vanished": comparing.vanished(before, now),
            "still_failing": failed - broken - self._flaky,
        }
        needs_changes = is_green and self._weigh_test_changes(now, lists)
        culprits = []
        if patches and not is_green:
            search = Search(
                patches, before, lambda some: self._counted(self.subject.run(some)), self._is_green
            )
            tests = self._judges.paths if self._judges.may_be_tests_alone else set()
            culprits = search.culprits(
                broken, lists["still_failing"], lists["fixed"], tests, may_guess=may_guess
            )
        lists |= {
            "flaky": self._flaky,
            "changed_files": {*self._judges.changed, *self._judges.inline},
            "added_files": set(self._judges.added),
        }
        proof = Proof(
            before="passed" if before.passed else "failed",
            after="passed" if is_green else "failed",
            tests_run=None if now.tests is None else len(comparing.ran(now)),
            needs_test_changes=needs_changes,
            **_bounded(lists),
        )
        judged = {"passed": is_green, "cause": objection or None, "culprits": culprits, "runs": self._runs}
        return GateRun(**{**dict(now), **judged, "proof": proof})

    def _counted(self, trial: Trial) -> Trial:
        self._runs += 1
        return trial

    def _settled(
        self,
        run: Callable[[], Trial],
        *,
        replaced_tests: bool = False,
        is_in_doubt: Callable[[Trial], bool] = lambda _: True,
    ) -> tuple[Trial, str | None]:
        """A run that is not green is made once more. Gives the one that counts, and the objection to it."""

        def judged() -> tuple[Trial, str | None]:
            trial = self._counted(self._unused.pop() if self._unused else run())
            return trial, self._objection(trial, replaced_tests)

        first, objection = judged()
        if objection is None or not is_in_doubt(first):
            return first, objection
        second, objection = judged()
        flaky = comparing.fixed(first, second) | comparing.fixed(second, first)
        self._flaky |= flaky or ({WHOLE_GATE} if objection is None else set())
        # What failed before the patch, and once with it, is not mended by passing once.
        was_red = comparing.failing(self.before, flaky) if flaky else not self.before.passed
        return judged() if objection is None and was_red else (second, objection)

    def _skipped_unasked(self, now: Trial) -> set[str]:
        """In files that did not load before, the tests that are skipped though their file asks for none."""
        skipped = comparing.failing(self.before, now.named("skipped"))
        files = set(map(comparing.file_of, skipped))
        silent = {file for file in files if not _ASKS_FOR_A_SKIP.search(self.subject.text(file))}
        return {test for test in skipped if comparing.file_of(test) in silent}

    def _weigh_test_changes(self, now: Trial, lists: dict[str, set[str]]) -> bool:
        """Whether a green run needs the patch's own changes to its judges. It completes the lists."""
        before, judges = self.before, self._judges
        known = set(before.tests or ())
        lists["vanished"] |= self._skipped_unasked(now)
        is_decided = bool(lists["vanished"] or judges.inline)
        # With no results, nothing could tell that a gate only lacked the file that it names.
        if not (paths := judges.paths.difference(judges.asked_for if now.tests is None else ())):
            # After a red baseline, a test may only now have been reached.
            lists["added"] = set(now.tests or ()) - known if before.passed else set()
            return is_decided
        restored, objection = self._settled(
            lambda: self.subject.run_without(paths, judges.originals),
            is_in_doubt=lambda red: not (is_decided or comparing.failing(before, red.named("failed"))),
        )
        lists["changed"] = restored.named("failed") - now.named("failed") - self._flaky
        lists["vanished"] |= comparing.vanished(restored, now) if objection is None else set()
        lists["added"] = comparing.ran(now) - known - set(restored.tests or ())
        lists["fixed"] -= lists["added"] | comparing.failing(restored, lists["fixed"])
        if lists["added"]:
            unpatched = self._counted(self.subject.run_only(paths))
            lists["failed_before"] = comparing.failing(unpatched, lists["added"] & now.named("passed"))
        # New tests may be what a gate lacked: it found none, or asks for coverage.
        only_lacked_tests = (
            bool(lists["added"])
            and judges.only_touches(set(map(comparing.file_of, now.tests or ())))
            and not (lists["changed"] or comparing.missing(before, restored))
        )
        return bool(lists["vanished"] or judges.inline) or not (objection is None or only_lacked_tests)

    def _objection(self, trial: Trial, replaced: bool) -> str | None:
        return comparing.objection(self.before, trial, allow_known=self.allow_known, replaced_tests=replaced)

    def _is_green(self, trial: Trial) -> bool:
        return self._objection(trial, self._judges.replaces_tests) is None


def _bounded(lists: Mapping[str, set[str]]) -> dict[str, Any]:
    omitted = {to_camel(name): len(found) - _MOST_LISTED for name, found in lists.items()}
    fields = {name: shown(found)[:_MOST_LISTED] for name, found in lists.items()}
    return fields | {"omitted": {name: count for name, count in omitted.items() if count > 0}}
