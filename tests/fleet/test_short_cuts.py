"""What is left off a step's path for speed."""

from tests.support.fleet import BARE


def test_a_steps_message_is_neither_recorded_nor_acknowledged(fleet):
    fleet.start_worker()
    with fleet.server.redis.monitor() as monitor:
        fleet.run("a", "b", **BARE)
        fleet.server.redis.echo("the-end")
        commands = []
        while "the-end" not in (command := monitor.next_command()["command"]):
            commands.append(command)
    assert sum(command.startswith("LPUSH okstra.worker.") for command in commands) >= 2
    assert [command for command in commands if command.startswith(("HSET unacked", "HDEL unacked"))] == []


def test_a_call_never_finds_what_an_earlier_one_left_in_its_folder(standing_fleet):
    standing_fleet.model.rules({"shell": "ls -A . ..; ls -ld .; touch mine ../mine; chmod 707 ."})
    run = standing_fleet.submit("a", "b<a", **BARE)
    second = run.attempt_log(run.wait(60).attempts[1].attempt_id).log
    assert ("empty" in second, "mine" in second, "drwx---rwx" in second) == (True, False, False)
