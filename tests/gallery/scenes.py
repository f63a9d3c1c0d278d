"""A real fleet whose scripted models leave a run in each state that the dashboard must show."""

import json
import time
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from tests.support.api import Api
from tests.support.fixing_history import CHECK, fixing_history
from tests.support.fleet import BARE, Fleet, link_sandbox, until
from tests.support.github_standin import GitHubStandIn
from tests.support.runners import link_runners
from tests.support.skilled_model import SkilledModels
from tests.support.vendor_clis import edit_step, model_config, read_step, safe_environment, shell_step
from tests.support.vendor_mock import Step, VendorMock

PATIENCE = 900
LONG = "a_very_long_identifier_that_has_no_space_in_it_anywhere_0123"
PRICES = '''\
"""What an order costs."""

from decimal import Decimal


def total(prices, percent_off=0):
    """The sum of the prices, less the discount, in whole cents."""
    subtotal = sum(map(Decimal, prices))
    discount = subtotal * percent_off // 100
    return subtotal - discount
'''
OLD = "    discount = subtotal * percent_off // 100"
NEW = '    discount = (subtotal * percent_off / 100).quantize(Decimal("0.01"))'
TESTS = """\
from prices import total


def test_no_discount():
    assert str(total(["9.99", "5.00"])) == "14.99"


def test_discount_keeps_cents():
    assert str(total(["19.90"], percent_off=10)) == "17.91"
"""
MORE_TESTS = """

def test_discount_under_a_dollar():
    assert str(total(["4.00"], percent_off=5)) == "3.80"
"""
FILES = {
    "prices.py": PRICES,
    "tests/test_prices.py": TESTS,
    "pyproject.toml": '[tool.pytest]\npythonpath = ["."]\naddopts = ["--disable-plugin-autoload"]\n',
}
HANDOFF = (
    "`total` worked out the discount with `//`, which dropped its cents. It now rounds to the cent, and a "
    "new test covers a discount of under a dollar.\n\nLIMITATIONS: none\nSTATUS: COMPLETED"
)


def _writing(packet, files, **more):
    usage = {"inputTokens": 18_400, "outputTokens": 950, "costUsd": 0.07}
    return {"packet": packet, "turns": [{"write": files, "usage": usage}], **more}


def _packet(name, objective, **more):
    return {"packetId": name, "objective": objective, **more}


def _plan(**more):
    steps = [
        _packet("schema", "Design the tables for orders.", doneWhen=["Each table has its keys"]),
        _packet("migration", "Write the migration.", doneWhen=["It can be undone"], needs=["schema"]),
    ]
    return json.dumps({"packets": steps, **more})


def _questions():
    option = {"scopeEffect": "None.", "addedWork": "None.", "changesDirection": False}
    options = [
        option | {"answer": "Postgres", "rationale": "Billing already runs on it.", "recommended": True},
        option | {"answer": "SQLite", "rationale": "There is nothing to operate."},
    ]
    return [
        {"id": "store", "question": "Which database should hold the orders?", "options": options},
        {"id": "days", "question": "For how many days must an order be kept?"},
    ]


def _review():
    def finding(severity, line, summary, trigger, fix):
        place = f"prices.py:{line}"
        return {"severity": severity, "location": place, "summary": summary, "trigger": trigger, "fix": fix}

    findings = [
        finding(
            "high", 9, "The discount loses its cents.", "10% off $19.90 takes off $1.", "Round to cents."
        ),
        finding("low", 6, "A discount above 100% is accepted.", "percent_off=150", "Refuse it."),
    ]
    return json.dumps({"summary": "I read prices.py and its tests.", "findings": findings})


RULES = [
    _writing(
        "discount",
        {"prices.py": PRICES.replace(OLD, NEW), "tests/test_prices.py": TESTS + MORE_TESTS},
        text=HANDOFF,
    ),
    _writing("rounding", {"prices.py": PRICES.replace("// 100", "/ 10")}),
    _writing("expected", {"tests/test_prices.py": TESTS.replace("17.91", "18.90")}),
    _writing(LONG, {f"{LONG}/{LONG}.txt": LONG * 4 + "\n"}, error="bad_invocation", message=LONG * 2),
    {"packet": "limited", "error": "usage_limit", "message": "The weekly limit is reached."}
    | {"retryAt": time.time() + 3 * 3600},
    {"packet": "correctness", "events": [{"type": "read", "path": "prices.py"}]},
    {"packet": "unpriced", "usage": {"inputTokens": 5200, "outputTokens": 310}},
    {"stage": "plan", "holds": "Store the orders", "text": _plan(clarifications=_questions())},
    {"stage": "plan", "holds": "Move the orders", "text": _plan()},
    {"stage": "synthesis", "holds": "Review the pricing", "text": _review()},
    {"stage": "verify", "holds": "Audit the order", "round": [1, 2], "fail": ["locking"]},
    *(
        {"holds": f"page-{number:03}.md", "error": "refusal", "message": "The page could not be translated."}
        for number in (17, 142, 268)
    ),
]


def _live_call():
    steps = {
        "I will run the tests first, to see how they fail.": shell_step("claude", "pytest -q"),
        "The discount is $1, where it should be $1.99.": read_step("claude", "prices.py"),
        "`//` drops the cents. I will **round** instead.": edit_step("claude", "prices.py", OLD, NEW),
        "Now the tests again.": shell_step("claude", f"pytest -q && sleep {PATIENCE}"),
    }
    return [*(replace(step, text=text) for text, step in steps.items()), Step(text=HANDOFF, cut="hang")]


def start(stack, folder):
    """The fleet's `serve`, and a repository on its forge."""
    github = stack.enter_context(GitHubStandIn(folder / "forge"))
    mock = stack.enter_context(VendorMock(_live_call()))
    fleet = stack.enter_context(closing(Fleet(folder / "fleet")))
    fleet.server.redis.config_set("appendfsync", "no")
    programs = Path(fleet.environment()["PATH"])
    link_runners(programs)
    link_sandbox(programs)
    proxies = {name: to for name, to in safe_environment(folder, mock).items() if name.endswith("_PROXY")}
    fleet.variables = github.variables | proxies
    fleet.model.rules(*RULES)
    skilled = SkilledModels(folder / "skilled").settings
    models = {name: skilled[name] for name in ("right", "third")} | {
        "claude": model_config("claude", mock),
        "weekly": fleet.model.settings(account="team-plan"),
        LONG: fleet.model.settings(),
    }
    for name in ("build-1", LONG):
        fleet.start_worker(name, models=models, forges=github.forges())
    return stack.enter_context(Api(fleet)), github.repository(FILES, name="acme/shop")


def _jobs(shop, history):
    work = {"workspace": str(shop), "access": "write", "check": "pytest -q", "setup": False}
    work |= {"synthesize": False}
    done = ["The discount is rounded to the cent"]
    fix = work | {
        "task": "Fix the discount, which loses its cents.",
        "criteria": ["The tests pass, and none is weakened"],
        "budget": {"usd": 2},
        "labels": {"team": "payments"},
    }
    findings = {"type": "object", "required": ["summary", "findings"]}
    audit = [
        _packet("locking", "Check how orders are locked."),
        _packet("queries", "Check the queries."),
        _packet("unpriced", "Weigh the findings.", needs=["locking", "queries"]),
    ]
    pages = [{"path": f"docs/page-{number:03}.md"} for number in range(1, 301)]
    contenders = [{"worker": name, "alone": True} for name in ("right", "third")]
    return {
        "batch": {"task": "Translate {{path}} into French.", "packets": [_packet("page", "Translate it.")]}
        | {"forEach": {"items": pages}, **BARE},
        "evaluation": {"task": "Compare two models.", "workspace": str(history.path), "access": "write"}
        | {"check": CHECK, "forEach": {"eval": {"tasks": 3, "compare": contenders}}},
        "escalated": {"task": "Audit the order service.", "packets": audit},
        "long-ids": work
        | {"task": LONG * 3, "packets": [_packet(LONG, LONG * 3, model=LONG)], "labels": {LONG: LONG}},
        "review": {
            "task": "Review the pricing code.",
            "workspace": str(shop),
            "outputSchema": findings,
        }
        | {"packets": [_packet("correctness", "Look for wrong results.")]},
        "failed-gate": work | {"task": "Round the discount.", "packets": [_packet("rounding", "Round it.")]},
        "test-changes": work
        | {"task": "Make the tests pass.", "packets": [_packet("expected", "Mend them.")]},
        "questions": {"task": "Store the orders in a database.", "clarifications": "ask"},
        "plan": {"task": "Move the orders to new tables.", "approve": "plan"},
        "paused": {"task": "Sum up the week.", "packets": [_packet("limited", "Sum it up.", model="weekly")]},
        "delivered": fix | {"packets": [_packet("discount", "Fix it.", doneWhen=done)], "deliver": True},
        "fix": fix
        | {"packets": [_packet("discount", "Find the cause, fix it and add a test.", doneWhen=done)]},
        "running": fix | {"packets": [_packet("live", "Find the cause, and fix it.", model="claude")]},
    }


def play(api, repo, folder):
    """Gives each page's address, by name, once every run has come to rest."""
    client, history = api.fleet.client, fixing_history(folder / "numbers", 3)
    repo.clone(shop := folder / "shop")
    runs = {name: client.submit(job) for name, job in _jobs(shop, history).items()}
    expected = dict.fromkeys(runs, "passed") | {"running": "running"}
    expected |= dict.fromkeys(("batch", "long-ids", "failed-gate"), "failed")
    expected |= dict.fromkeys(("test-changes", "questions", "plan", "paused"), "waiting")

    def is_at_rest(name):
        summary = runs[name].summary()
        if summary.finished_at:
            return not (summary.delivery and summary.delivery.pending)
        if name == "running":
            return any("sleep" in (call.action or "") for call in summary.running)
        return summary.status == "waiting"

    for name in runs:
        until(lambda name=name: is_at_rest(name), f"the run '{name}'", PATIENCE)
    summaries = {name: run.summary() for name, run in runs.items()}
    wrong = {name: (s.status, s.failure) for name, s in summaries.items() if s.status != expected[name]}
    assert not wrong, wrong
    addresses = {name: f"/runs/{run.run_id}" for name, run in runs.items()}

    def attempt(name):
        return f"{addresses[name]}/attempts/{runs[name].receipt().attempts[0].attempt_id}"

    return {f"run-{name}": address for name, address in addresses.items()} | {
        **{f"attempt-{name}": attempt(name) for name in ("running", "fix", "long-ids")},
        **{f"diff-{name}": f"{addresses[name]}/diff" for name in ("fix", "failed-gate", "long-ids")},
        **{f"packet-{name}": f"{addresses[name]}/packets/1" for name in ("fix", "long-ids")},
        "item": f"/runs/{runs['batch'].packets(status='failed')[0].run_id}",
        "runs": "/",
        "fleet": "/fleet",
        "spend": "/spend",
        "submit": "/submit",
        "submit-job": "/submit?as=job",
        "not-found": "/runs/no-such-run",
    }
