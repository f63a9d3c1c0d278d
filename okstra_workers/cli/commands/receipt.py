from typing import Annotated

import typer

from okstra_workers.cli import terminal
from okstra_workers.cli.connection import open_run
from okstra_workers.cli.options import Config, RunId
from okstra_workers.config.loading import load_settings
from okstra_workers.model.errors import Conflict

AlwaysJson = Annotated[bool, typer.Option("--json", help="The receipt is always JSON.")]
PlanOnly = Annotated[
    bool, typer.Option("--plan", help="Print only the plan that waits for approval, as YAML to edit.")
]


def receipt(
    run_id: RunId, plan: PlanOnly = False, as_json: AlwaysJson = False, config: Config = None
) -> None:
    with open_run(load_settings(config), run_id) as (_, run):
        found = run.receipt()
    if not plan:
        terminal.show_json(found.model_dump(mode="json"))
    elif found.proposed_plan is None:
        raise Conflict(f"Run {found.run_id} is {found.status}, and has no plan that waits for approval.")
    elif as_json:
        terminal.show_json(found.proposed_plan.model_dump(mode="json", exclude_defaults=True))
    else:
        from okstra_workers.cli.plan_files import plan_yaml

        terminal.show(plan_yaml(found.proposed_plan).removesuffix("\n"))
