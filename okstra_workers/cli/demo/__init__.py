"""The demo of a review. `program.py` stands where a model would."""

import sys
from pathlib import Path

from okstra_workers.config.settings import Limits, ModelSettings, Settings
from okstra_workers.jobs.reading import parse_job
from okstra_workers.model.job import Job
from okstra_workers.model.pins import Roles

SAMPLE = Path(__file__).with_name("sample")
PROGRAM = Path(__file__).with_name("program.py")
WORKER, LEAD = "careless-rules", "careful-rules"
LABEL = "rule-based program, not a model"


def introduction(reviewed: str) -> str:
    return (
        f"Demo: reviewing {reviewed}.\n"
        f"A {LABEL}, does every step. Nothing leaves this machine.\n"
        f"Planted fault: the worker ({WORKER}) misreports one packet. The verifier\n"
        f"should reject it twice, and pass it in round 3, once the lead ({LEAD})\n"
        "has redone it.\n"
    )


def program(script: Path, *arguments: str) -> ModelSettings:
    # Isolated, so that no file of the workspace can be imported.
    command = [sys.executable, "-I", "-S", str(script), *arguments]
    return ModelSettings(runtime="command", command=command, output="jsonl", model_id=LABEL)


def settings_with(own: Settings, roles: Roles, models: dict[str, ModelSettings]) -> Settings:
    limits = Limits(max_workspace_mb=own.limits.max_workspace_mb)
    return Settings(state_dir=own.state_dir, limits=limits, roles=roles, models=models)


def demo_settings(own: Settings) -> Settings:
    models = {WORKER: program(PROGRAM, "--careless"), LEAD: program(PROGRAM)}
    return settings_with(own, Roles(worker=WORKER, lead=LEAD), models)


def demo_job(folder: Path) -> Job:
    return parse_job(
        {
            "task": "Find risky lines in this folder.",
            "workspace": {"path": str(folder)},
            # The program's verifier answers these as c1 and c2.
            "criteria": [
                "Every finding and count matches the files",
                "The report holds the handoffs' findings and no others",
            ],
            "labels": {"demo": LABEL},
        }
    )
