"""What following idle pull requests costs of GitHub's limits, counted at the stand-in in simulated time."""

import heapq
import shutil
from bisect import bisect_left
from collections import deque
from contextlib import closing
from types import SimpleNamespace
from unittest.mock import patch

from benchmarks.measuring import require
from okstra_workers.config.settings import Settings
from okstra_workers.delivery import following
from okstra_workers.delivery.turn import Turn
from okstra_workers.forges.access import Reach
from okstra_workers.forges.github import GitHub
from okstra_workers.model.delivery import Order, Progress, Target
from okstra_workers.model.job import Deliver
from tests.support.github_standin import HOURLY, GitHubStandIn

_HOUR = 3600
_REQUESTS_A_REPOSITORY = 5
_BASE_MOVES_SECONDS = 300


class _Site:
    """Green pull requests with a review each. What the ledger would keep of them is kept in memory."""

    def __init__(self, stack, plan):
        self.now = 1_800_000_000.0
        self.github = stack.enter_context(GitHubStandIn(plan.folder / "github", lambda: self.now))
        stack.enter_context(patch.object(following, "time", SimpleNamespace(time=lambda: self.now)))
        self.token = self.github.tokens[self.github.token]
        self._folder, self._settings = plan.folder, Settings()
        model = self.github.repository()
        self._head = model.push({"work.txt": "Done\n"}, "work")
        # Enough that no two looks in a row find the same one.
        self._bases = deque(model.push({"other.txt": f"{number}\n"}) for number in range(5))
        self._repositories = [self._copy_of(model) for _ in range(plan.size(200, 1))]
        self.progress = {
            (repo, number): Progress(base="main", number=number, state="open")
            for repo in self._repositories
            for number in repo.requests
        }

    def _copy_of(self, model):
        repo = self.github.repository({})
        shutil.copytree(model.bare, repo.bare, dirs_exist_ok=True)
        repo.check_run(self._head, "success")
        repo.status(self._head, "success")
        for number in range(_REQUESTS_A_REPOSITORY):
            repo.point(f"refs/heads/work-{number}", self._head)
            repo.review(repo.open(f"work-{number}"), state="APPROVED")
        return repo

    def move_bases(self):
        for repo in self._repositories:
            repo.point("refs/heads/main", self._bases[0])
            repo.was_pushed_to()
        self._bases.rotate()

    def _forge(self, repo):
        return closing(GitHub(self.github.url, repo.name, self.token.value))

    def look(self, request):
        """The product's own, with a new adapter as in each turn. Gives the pause that it asks for."""
        repo, _ = request
        terms, target = Deliver(pull_request=True, follow=True), Target(url=repo.url)
        order = Order(run_id="run", tenant="local", terms=terms, target=target, by_fleet=True, wanted=[])
        with self._forge(repo) as forge:
            reach = Reach(repo.url, forge)
            turn = Turn(
                order, self.progress[request], reach, None, self._settings, self._folder, lambda *_: None
            )
            pause = following.follow(turn)
        self.progress[request] = turn.progress
        return pause

    def read_plainly(self, request):
        """The baseline: the same things, without conditional requests."""
        repo, number = request
        with self._forge(repo) as forge:
            forge.checks(forge.pull_request(number).head)
            forge.comments(number)
        return following.rules.LONGEST_PAUSE

    def hour(self, look, *, is_busy=False):
        """A day later. All are due at once, as after a fleet's restart. Gives the requests that were made."""
        self.now += 24 * _HOUR
        start, moves_at, earlier = self.now, self.now, len(self.github.seen)
        due = [(start, place, request) for place, request in enumerate(self.progress)]
        ((most, seconds),) = GitHub.look_limits
        looks = deque(maxlen=most)  # The courier's pace, which Redis keeps on its own clock.
        while True:
            at, place, request = heapq.heappop(due)
            self.now = max(self.now, at, looks[0] + seconds if len(looks) == most else 0)
            if self.now >= start + _HOUR:
                return self.github.seen[earlier:]
            if is_busy and self.now >= moves_at:
                self.move_bases()
                moves_at += _BASE_MOVES_SECONDS
            looks.append(self.now)
            heapq.heappush(due, (self.now + look(request), place, request))

    def look_at_each(self):
        for request in self.progress:
            self.now += 30  # slowly enough for any limit
            self.look(request)
        return {progress.state for progress in self.progress.values()}


def _most_in_a_minute(seen):
    times = [each.at for each in seen]
    return max(bisect_left(times, at + 60) - place for place, at in enumerate(times))


def idle_requests(stack, plan):
    """1,000 pull requests in 200 repositories. In a busy hour, each base moves every five minutes."""
    site = _Site(stack, plan)
    site.look_at_each()
    require(site.look_at_each() == {"green"}, "a pull request was not seen to be green")
    quiet, busy = site.hour(site.look), site.hour(site.look, is_busy=True)
    require(all(each.status in (200, 304) for each in quiet + busy), "a request was refused")
    site.token.hourly = 100 * HOURLY
    plain = site.hour(site.read_plainly)
    for repo, number in site.progress:
        repo.close(number)
    require(site.look_at_each() == {"closed"}, "the end of a pull request was missed")
    hours = {"quiet": quiet, "busy": busy, "plain": plain}
    return {
        **{f"{name}, counted": [sum(each.is_counted for each in seen)] for name, seen in hours.items()},
        **{f"{name}, sent": [len(seen)] for name, seen in hours.items()},
        "most a minute": [max(map(_most_in_a_minute, (quiet, busy)))],
    }
