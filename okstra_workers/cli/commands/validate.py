from collections.abc import Iterator, Mapping
from dataclasses import asdict
from graphlib import TopologicalSorter
from pathlib import Path
from typing import Annotated

import typer

from okstra_workers.cli import address, terminal
from okstra_workers.cli.budget_warning import warn_if_short
from okstra_workers.cli.forecast import Forecast, count_items, forecast
from okstra_workers.cli.imports import JOB_HELP, DelegationPlan, Importer
from okstra_workers.cli.options import Config, Json
from okstra_workers.cli.views import work_order
from okstra_workers.config.loading import load_settings
from okstra_workers.config.settings import Settings
from okstra_workers.jobs.reading import load_job
from okstra_workers.model.errors import InvalidInput, Problem
from okstra_workers.model.job import Job, access_of
from okstra_workers.model.pins import AgentPin
from okstra_workers.rules.agents import packet_problems, usable
from okstra_workers.views import format


def validate(
    job_file: Annotated[Path, typer.Argument(metavar="JOB", help=JOB_HELP)],
    plan: DelegationPlan = None,
    config: Config = None,
    as_json: Json = False,
) -> None:
    """Check a job, and print its graph and an estimate. Needs no server, and calls no model."""
    job, importer, items = _checked(job_file, plan, config, as_json)
    roster = importer.roster
    expected = forecast(job, importer.settings, roster, items)
    depths = _depths(job)
    if as_json:
        graph = [
            {"packetId": packet.packet_id, "needs": packet.needs, "depth": depths[packet.packet_id]}
            for packet in job.packets
        ]
        terminal.show_json(
            {"valid": True, "problems": [], "job": job.model_dump(mode="json"), "graph": graph}
            | {"estimate": expected.as_json()}
            | ({"slots": work_order.slot_graph(job, roster)} if job.role_slots else {})
        )
    else:
        terminal.show("\n".join(_description(job, depths, roster, expected)))
        if job.role_slots:
            terminal.show(f"\n{work_order.slot_table(job, roster)}")
    warn_if_short(job, importer.settings, expected)


def _checked(
    job_file: Path, plan: Path | None, config: Path | None, as_json: bool
) -> tuple[Job, Importer, int | None]:
    """A wrong configuration does not hide the job's own problems."""
    settings, errors = Settings(), []
    try:
        settings = load_settings(config)
    except InvalidInput as error:
        errors.append(error)
    importer = Importer(lambda: settings, plan)
    try:
        job = load_job(job_file, settings=settings, convert=importer.convert)
        importer.check(job)
        items = count_items(job, settings)
        # A fleet's workers may have the roster, and a wrong configuration gives none.
        if importer.roster or not (errors or address.of_fleet(settings)):
            _check_agents(job, importer.roster)
        if job.role_slots:
            work_order.check_slots(job, importer.roster)
    except InvalidInput as error:
        errors.append(error)
    if not errors:
        return job, importer, items
    if as_json:
        problems = [problem for found in errors for problem in found.problems or [Problem("", found.summary)]]
        terminal.show_json({"valid": False, "problems": [asdict(problem) for problem in problems]})
    raise InvalidInput("\n".join(map(str, errors)))


def _check_agents(job: Job, roster: Mapping[str, AgentPin]) -> None:
    problems = [
        Problem(f"packets[{index}].agent", problem)
        for index, packet in enumerate(job.packets)
        for problem in packet_problems(packet, roster)
    ]
    if problems:
        raise InvalidInput("The job's agents cannot be used:", problems)


def _batch(job: Job, items: int | None) -> str:
    if (batch := job.for_each) is None:
        return ""
    facts = ["its items are listed when it runs" if items is None else format.counted(items, "item")]
    facts += [f"files that match {batch.glob}"] if batch.glob else []
    facts += [f"at least {batch.min_passed:,} must pass" if batch.min_passed else "all must pass"]
    facts += [f"up to {format.cost(batch.per_item_usd)} each"] if batch.per_item_usd else []
    return "; ".join(facts + ["with a summary"] * batch.summarize)


def _first_item(job: Job) -> str:
    item = job.for_each.items[0] if job.for_each and job.for_each.items else {}
    return terminal.one_line(", ".join(f"{name}={value}" for name, value in item.items()), 100)


def _agent_note(name: str, roster: Mapping[str, AgentPin]) -> str:
    members = roster[name].members if name in roster else []
    return f"team {name}: {' -> '.join(members)}" if members else f"agent {name}"


def _depths(job: Job) -> dict[str, int]:
    """For each packet, the length of the longest chain that ends in it."""
    needs = {packet.packet_id: packet.needs for packet in job.packets}
    depths: dict[str, int] = {}
    for packet_id in TopologicalSorter(needs).static_order():
        depths[packet_id] = 1 + max((depths[need] for need in needs[packet_id]), default=0)
    return depths


def _description(
    job: Job, depths: dict[str, int], roster: Mapping[str, AgentPin], expected: Forecast
) -> Iterator[str]:
    workspace = "none"
    if job.workspace:
        ref = f" at {job.workspace.ref}" if job.workspace.ref else ""
        source = job.workspace.path or job.workspace.repo or job.workspace.digest
        workspace = f"{source}{ref} (access: {access_of(job)})"
    packets = f"{len(job.packets):,} packet" + ("" if len(job.packets) == 1 else "s")
    stages = [packets] if job.packets else ["plan", f"packets (at most {job.max_packets})"]
    if job.role_slots:
        stages = ["staffing", "packets"]
    if job.approve:
        stages.insert(len(stages) - 1, "approval")
    stages += ["synthesis"] * job.synthesize + ["verification"] * job.verify
    yield "The job is valid."
    rows = [
        ("Task", terminal.one_line(job.task, 100)),
        ("Workspace", workspace),
        ("May change", ", ".join(job.write_paths)),
        ("Protected", ", ".join(job.protected_paths)),
        ("Gates", ", ".join(job.gates)),
        ("Inputs from", ", ".join(job.inputs_from)),
        ("Reuses", f"{job.reuse}, which the estimate does not count on" if job.reuse else ""),
        ("Batch", _batch(job, expected.items)),
        ("First item", _first_item(job)),
        ("Agents", "" if job.packets else terminal.one_line(", ".join(usable(roster)), 300)),
        ("Stages", "for each item: " * bool(job.for_each) + " -> ".join(stages)),
        *expected.rows(),
    ]
    yield terminal.columns(row for row in rows if row[1])
    if job.packets:
        yield ""
        yield terminal.columns(
            [("DEPTH", "PACKET", "NEEDS", "OBJECTIVE"), *_packet_rows(job, depths, roster)]
        )


def _packet_rows(
    job: Job, depths: dict[str, int], roster: Mapping[str, AgentPin]
) -> Iterator[tuple[str, str, str, str]]:
    for packet in sorted(job.packets, key=lambda packet: depths[packet.packet_id]):
        notes = [] if packet.required else ["optional"]
        notes += [_agent_note(packet.agent, roster)] if packet.agent else []
        notes += [f"model {packet.model}"] if packet.model else []
        notes += [f"access {packet.access}"] if packet.access not in (None, access_of(job)) else []
        notes += [f"gate {name}" for name in packet.gates]
        objective = terminal.one_line(packet.objective, 60) + (f" ({', '.join(notes)})" if notes else "")
        more = f" and {len(packet.needs) - 8:,} more" if len(packet.needs) > 8 else ""
        needs = ", ".join(packet.needs[:8]) + more
        yield str(depths[packet.packet_id]), packet.packet_id, needs or "-", objective
