"""Every example in README.md and under docs/ is a test. A new page is found by itself.

A page's blocks run in order, in one small project folder that holds app.py and a copy of examples/. HOME and
PATH are the test's own, and the user's model is the real claude, logged in, against the imitation.

    yaml, json  Must load as a job. It is saved as job.yaml or job.json for the blocks that follow.
    toml        Must load as a configuration.
    jsonl       Each line must be an object with a `type`.
    sh          Runs under `bash -e -o pipefail`. Variables do not carry over to the next block.
    python      Runs as a script.
    text        Output: not checked. Nor is a `mermaid` diagram.

Any other block fails. Comments directly above a block, one a line, change what happens:

    <!-- example: file NAME -->        Save it under this name too. Allows any language.
    <!-- example: exit 2 -->           The exit code to expect.
    <!-- example: fleet -->            Run it with OKSTRA_WORKERS_REDIS_URL set to a fleet with a worker.
    <!-- example: schema receipt -->   It is no job: check it against schemas/receipt.schema.json.
    <!-- example: not run: REASON -->  It cannot run here. Python must still compile.

Run or not, each `okstra-workers` line of an `sh` block must parse with the real options, and each `make`
line must name real targets. A block that spells out a server's address is never run: mark it.

The tutorial is one long session, which test_tutorial.py runs.
"""

import json
import re
import shutil
import subprocess
import sys

import jsonschema
import pytest
import typer
import yaml

from okstra_workers import cli
from okstra_workers.config.loading import parse_settings
from okstra_workers.jobs.reading import parse_job_bytes
from tests.acceptance.pages import arguments_of, blocks_in
from tests.support.fleet import ROOT
from tests.support.vendor_clis import install_logged_in

TUTORIAL = ROOT / "docs/tutorial.md"
PAGES = [ROOT / "README.md", *sorted(set((ROOT / "docs").rglob("*.md")) - {TUTORIAL})]


def check_command_line(arguments):
    name = cli._asked_for(arguments)
    command = typer.main.get_command(cli._app(name))
    while command is not None:
        context = command.context_class(command, **command.context_settings)
        _, rest, _ = command.make_parser(context).parse_args(list(arguments))
        if not (rest and hasattr(command, "commands")):
            assert not rest, f"unexpected arguments: {rest}"
            return
        assert rest[0] in command.commands, f"no such command: {rest[0]}"
        command, arguments = command.commands[rest[0]], rest[1:]


def check_without_running(block):
    if block.language == "python":
        compile(block.text, "example", "exec")
    if block.language == "sh":
        subprocess.run(["bash", "-n"], input=block.text, text=True, check=True)
        for arguments in arguments_of("okstra-workers", block.text):
            check_command_line(arguments)
        targets = re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text(), re.MULTILINE)
        for arguments in arguments_of("make", block.text):
            assert {word for word in arguments if re.fullmatch(r"\w[\w-]*", word)} <= set(targets), arguments


def execute(block, newcomer, request):
    assert not re.search(r"\b(rediss?|amqps?|https?)://", block.text), "it names a server: mark it `not run`"
    before = dict(newcomer.environment)
    if "fleet" in block.marks:
        newcomer.environment["OKSTRA_WORKERS_REDIS_URL"] = request.getfixturevalue("standing_fleet").url
    runner = ["bash", "-e", "-o", "pipefail"] if block.language == "sh" else [sys.executable]
    newcomer.call(*runner, "-c", block.text, exit_code=int(block.marks.get("exit", 0)))
    newcomer.environment = before


def check(block, newcomer, request):
    check_without_running(block)
    if "not run" in block.marks:
        return
    if "file" in block.marks:
        (newcomer.project / block.marks["file"]).write_text(block.text)
    match block.language:
        case "yaml" | "json" if "schema" in block.marks:
            schema = json.loads((ROOT / f"schemas/{block.marks['schema']}.schema.json").read_text())
            jsonschema.validate(yaml.safe_load(block.text), schema)
        case "yaml" | "json":
            parse_job_bytes(block.text.encode())
            (newcomer.project / f"job.{block.language}").write_text(block.text)
        case "toml":
            parse_settings(block.text, newcomer.project / "okstra.toml", {})
        case "jsonl":
            assert all("type" in json.loads(line) for line in block.text.splitlines())
        case "sh" | "python":
            execute(block, newcomer, request)
        case other:
            assert other in ("text", "mermaid") or "file" in block.marks, (
                f"no check for a block of language '{other}'"
            )


def check_page(markdown, newcomer, request):
    install_logged_in("claude", newcomer.home, newcomer.mock)
    shutil.copytree(ROOT / "examples", newcomer.project / "examples")
    for block in blocks_in(markdown):
        try:
            check(block, newcomer, request)
        except Exception as error:
            raise AssertionError(f"The example at line {block.line}: {error}") from error


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_the_examples_of_a_page_work(page, newcomer, request):
    check_page(page.read_text(encoding="utf-8"), newcomer, request)


def test_the_tutorials_commands_parse():
    for block in blocks_in(TUTORIAL.read_text(encoding="utf-8")):
        check_without_running(block)


NOT_RUN = "<!-- example: not run: needs Docker -->\n"


@pytest.mark.parametrize(
    ("markdown", "complaint"),
    [
        ("```yaml\ntask: Look.\ncritera: [x]\n```", "critera"),
        ("```toml\nredis = 1\n```", "redis"),
        ("```sh\nfalse | true\ntrue\n```", "pipefail"),
        ("```python\nraise KeyError('stale')\n```", "KeyError"),
        ("```\nunlabelled\n```", "no check"),
        ("```sh\necho redis://fleet.example.com\n```", "names a server"),
        ("<!-- example: not run -->\n```sh\ntrue\n```", "unknown marker"),
        (f"{NOT_RUN}```sh\ndocker compose run w okstra-workers run \\\n  --tsak x\n```", "--tsak"),
        (f'{NOT_RUN}```sh\nid="$(okstra-workers sumbit job.yaml)"\n```', "sumbit"),
        (f"{NOT_RUN}```sh\nmake dmeo\n```", "dmeo"),
    ],
    ids=range(10),
)
def test_a_wrong_example_is_caught(markdown, complaint, newcomer, request):
    with pytest.raises(AssertionError, match=complaint):
        check_page(markdown, newcomer, request)


def test_markers_change_how_a_block_runs(newcomer, request):
    page = (
        "<!-- example: file note.txt -->\n```ini\nkept\n```\n"
        "<!-- example: fleet -->\n<!-- example: exit 7 -->\n"
        "```sh\nokstra-workers workers --json > workers.json\ngrep kept note.txt && exit 7\n```"
    )

    check_page(page, newcomer, request)

    assert len(json.loads((newcomer.project / "workers.json").read_text())) == 1
