"""Transcripts against the real scripts."""

import pytest

from okstra_workers.ledger.database import PREFIX, run_key
from okstra_workers.ledger.retention import Retention
from okstra_workers.ledger.texts import blob_key
from okstra_workers.model.errors import InvalidInput, NotFound
from okstra_workers.model.transcript import TranscriptEntry
from okstra_workers.service import stored_entries
from okstra_workers.store.transcript_pages import PAGE_BYTES, Index, Pages
from tests.integration.ledger.test_checkpoints import prune
from tests.support.fleet import BARE, until


class Call:
    def __init__(self, played):
        self.played, self.redis = played, played.fleet.server.redis
        self.run, self.pages, self.stored = played.fleet.submit("a", **BARE), Pages(), Index()
        self.claim = played.claim()
        self.key = run_key(self.run.run_id, "transcripts")

    def say(self, count):
        for _ in range(count):
            self.pages.add(TranscriptEntry(verb="said", subject=str(self.pages.total), body="." * 1000))
        written = self.pages.since(self.stored, ["a.py"])
        answer = self.played.moves.show(self.claim.ticket, "said: so", written, self.stored.total)
        self.stored = {"stored": written.index, "lost": Index(), "refused": self.stored}[answer]
        return answer

    def finish(self):
        self.pages.turn()
        self.played.finish(self.claim, transcript=self.pages.since(Index(), ["a.py"]))

    def read(self, **where):
        return self.run.transcript(self.claim.ticket.attempt, **where)

    def subjects(self, position=0):
        found = []
        while (part := self.read(after=position)).entries:
            found, position = found + [entry.subject for entry in part.entries], part.end
        return found


def numbers(*limits):
    return list(map(str, range(*limits)))


@pytest.fixture
def call(played):
    return Call(played)


def test_a_follower_goes_on_across_the_end_and_only_the_index_stays_in_the_ledger(call):
    for count in (3, 100, 1, 200):
        assert call.say(count) == "stored"
        assert sum(map(len, call.redis.hvals(call.key))) < 2 * PAGE_BYTES
    latest = call.read()
    assert (latest.end, latest.total, latest.running.action) == (304, 304, "said: so")
    assert call.read(before=latest.start).entries[-1].subject == str(latest.start - 1)
    assert call.subjects() == numbers(304) and latest.changed_files == ["a.py"]

    call.pages.add(TranscriptEntry(verb="said", subject="304"))
    call.finish()
    assert call.subjects(latest.end) == ["304"] and call.subjects() == numbers(305)
    assert (call.read().running, call.read().attempt.status) == (None, "completed")
    assert call.redis.hlen(call.key) == 1 and call.say(1) == "refused"


def test_a_window_fetches_only_its_own_pages_and_a_lost_one_is_marked(call):
    call.say(300)
    call.finish()
    call.redis.rename(page := blob_key(call.stored.pages[2]), "aside")

    assert all(entry.verb == "said" for entry in call.read().entries + call.read(after=0).entries)
    assert any("missing from the store" in subject for subject in call.subjects())
    assert call.subjects()[-1] == "299"
    call.redis.rename("aside", page)


def test_entries_that_move_into_a_page_while_they_are_read_are_found_there(call, monkeypatch):
    call.say(3)
    fetch = stored_entries.loose_entries

    def late(*arguments):
        if call.pages.total == 3:
            call.say(70)
        return fetch(*arguments)

    monkeypatch.setattr(stored_entries, "loose_entries", late)
    assert call.subjects() == numbers(73)


def test_a_lost_worker_cannot_write_and_what_it_showed_stays_also_in_an_archive(played, call, tmp_path):
    call.say(100)
    call.redis.zadd(f"{PREFIX}leases", {call.claim.ticket.attempt: 1})
    assert call.read().running is None
    played.come_back()

    assert call.say(1) == "refused"
    assert "not handed in" in call.read().notices[0] and call.subjects() == numbers(100)
    assert "said: 99\n" in call.run.attempt_log(call.claim.ticket.attempt).transcript
    played.finish(until(played.claims)[0])
    assert played.fleet.cli("export", call.run.run_id, "--out", tmp_path / "run").returncode == 0
    prune(played, call.run.run_id)
    assert not call.redis.exists(call.key, f"{PREFIX}stored-here")
    assert played.fleet.cli("import", tmp_path / "run").returncode == 0
    assert call.subjects() == numbers(100)


def test_what_a_failover_lost_is_sent_again(call):
    call.say(100)
    call.redis.delete(call.key)

    assert call.read(after=100).end == 100
    assert (call.say(1), call.say(0), call.subjects()) == ("lost", "stored", numbers(101))


def test_a_full_redis_takes_only_the_action_until_the_call_ends(call):
    call.redis.config_set("maxmemory", int(call.redis.info("memory")["used_memory"] * 1.15))
    try:
        assert call.say(1) == "refused"
        assert (call.read().total, call.read().running.action) == (0, "said: so")
        call.finish()
    finally:
        call.redis.config_set("maxmemory", 0)
    assert call.subjects() == ["0"]


def test_a_transcript_is_dropped_for_its_age_with_the_stream(played, call):
    call.say(100)
    call.finish()
    while Retention(played.ledger.database).drop_some_bulk(-1):
        pass

    assert not call.redis.exists(call.key, blob_key(call.stored.pages[0])) and call.read().total == 0


def test_a_long_prompt_is_given_when_asked_for_and_cut_with_a_word(played, call):
    played.moves.record_prompt(call.claim.ticket, "word " * 10_000)

    assert call.read().prompt is None
    assert call.read(texts=True).prompt.startswith("word " * 3200 + "\n[34,000 characters left out")


def test_a_wrong_position_or_attempt_says_so(call):
    for where in ({"after": -1}, {"after": 0, "before": 1}):
        with pytest.raises(InvalidInput):
            call.read(**where)
    with pytest.raises(NotFound, match="has no attempt"):
        call.run.transcript("other")


def test_every_call_of_format_1_shows_what_it_stored(stored):
    shown = 0
    for run_id in stored.ids.values():
        run = stored.client.run(run_id)
        for attempt in run.receipt().attempts:
            log, part = run.attempt_log(attempt.attempt_id), run.transcript(attempt.attempt_id, texts=True)
            assert ("".join(entry.body for entry in part.entries), part.output) == (log.log or "", log.output)
            assert part.attempt == attempt
            shown += bool(part.entries)
    assert shown
