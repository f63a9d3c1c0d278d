"""What is left off a step's path for speed."""

from tests.support.fleet import BARE


def test_a_steps_message_is_neither_recorded_nor_acknowledged(standing_fleet):
    def transactions():
        return standing_fleet.server.redis.info("commandstats").get("cmdstat_exec", {}).get("calls", 0)

    before = transactions()
    standing_fleet.run(*(f"p{number}" for number in range(30)), **BARE)
    # kombu would make two for each step. Reading the whole run makes a few in all.
    assert transactions() - before < 15


def test_a_call_never_finds_what_an_earlier_one_left_in_its_folder(standing_fleet):
    standing_fleet.model.rules({"shell": "ls -A . ..; ls -ld .; touch mine ../mine; chmod 707 ."})
    run = standing_fleet.submit("a", "b<a", **BARE)
    second = run.attempt_log(run.wait(60).attempts[1].attempt_id).log
    assert ("empty" in second, "mine" in second, "drwx---rwx" in second) == (True, False, False)
