"""What a call shows while it runs, with the real binaries against the imitation."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from okstra_workers.config.settings import HTTP_RUNTIMES
from okstra_workers.runtimes.call import CallMonitor
from okstra_workers.runtimes.runner import run_call
from tests.support.fleet import until
from tests.support.streams import so_far
from tests.support.vendor_clis import http_config, model_config, shell_step
from tests.support.vendor_mock import Step

WAITS = "sh waits.sh"


@pytest.mark.parametrize("cli", ["claude", "codex", "gemini", "opencode"])
def test_a_command_shows_while_it_runs_with_the_cost_so_far(cli, mock, make_call, checkout):
    step, monitor = replace(shell_step(cli, WAITS), text="Let me look."), CallMonitor()
    (checkout / "waits.sh").write_text("until [ -e go ]; do sleep 0.05; done; echo went")
    config = model_config(cli, mock, shell_commands=["sh"] if cli == "opencode" else [])
    mock.script = [step, Step(text="All done.")]
    with ThreadPoolExecutor() as pool:
        future = pool.submit(run_call, make_call(config, access="write"), monitor)
        try:
            until(lambda: all(part in so_far(monitor.transcriber) for part in ("Let me look.", WAITS)))
            until(lambda: so_far(monitor.transcriber) and monitor.transcriber.action == f"ran: {WAITS}")
            early = until(lambda: monitor.usage) if cli in ("claude", "codex") else None
        finally:
            (checkout / "go").touch()

    shown = so_far(monitor.transcriber)
    assert f"ran: {WAITS}\n  | went" in shown
    assert [shown.count(words) for words in ("said: Let me look.", "| went", "said: All done.")] == [1, 1, 1]
    if early:
        assert 0 < early.cost_usd < future.result().usage.cost_usd and not early.complete


@pytest.mark.parametrize("runtime", HTTP_RUNTIMES)
def test_words_show_before_the_reply_has_ended(runtime, mock, make_call):
    mock.script, monitor = [Step(text="One two three four five six seven.", cut="hang")], CallMonitor()
    with ThreadPoolExecutor() as pool:
        pool.submit(run_call, make_call(http_config(runtime, mock)), monitor)
        try:
            until(lambda: "said: One" in so_far(monitor.transcriber))
        finally:
            monitor.stop()
