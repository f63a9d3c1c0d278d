"""The rules that span a job's fields.

They read the data as it was given, so that they are reported together with faults of shape.
"""

from collections.abc import Collection, Iterator
from typing import Any

from okstra_workers.contracts import unbuilt
from okstra_workers.contracts.codes import ACCESS_ORDER
from okstra_workers.contracts.faults import Fault, Location, quoted
from okstra_workers.contracts.fields import list_in, map_in
from okstra_workers.contracts.graph import graph_faults
from okstra_workers.contracts.job import RoleOverrides, as_workspace, is_packet_id
from okstra_workers.contracts.settings_rules import unknown_model


def job_faults(job: dict[str, Any]) -> Iterator[Fault]:
    packets = [map_in(packet) for packet in list_in(job.get("packets"))]
    yield from _workspace_faults(as_workspace(job.get("workspace")))
    yield from _access_faults(job, packets)
    yield from graph_faults([_graph_node(packet) for packet in packets])
    if len(list_in(map_in(job.get("roles")).get("verifier"))) > unbuilt.MAX_VERIFIERS:
        yield Fault(("roles", "verifier"), unbuilt.PANEL_MESSAGE)


def model_faults(job: dict[str, Any], models: Collection[str]) -> Iterator[Fault]:
    """With no models configured, the names are a fleet's, and cannot be checked here."""
    roles = map_in(job.get("roles"))
    uses: list[tuple[Location, object]] = [
        (("roles", role), name) for role in RoleOverrides.model_fields for name in list_in(roles.get(role))
    ]
    for index, packet in enumerate(list_in(job.get("packets"))):
        uses.append((("packets", index, "model"), map_in(packet).get("model")))
    for location, name in uses:
        if models and isinstance(name, str) and name.strip() and name not in models:
            yield Fault(location, unknown_model(name, models))


def _graph_node(packet: dict[str, Any]) -> tuple[str, list[str]]:
    packet_id = packet.get("packetId", packet.get("packet_id"))
    return _id_in(packet_id), [_id_in(need) for need in list_in(packet.get("needs"))]


def _id_in(value: object) -> str:
    readable = isinstance(value, str | int | float) and not isinstance(value, bool)
    return str(value) if readable and is_packet_id(str(value)) else ""


def _workspace_faults(workspace: object) -> Iterator[Fault]:
    if not isinstance(workspace, dict):
        return
    given = {key for key, value in workspace.items() if value is not None}
    if {"path", "repo"} <= given:
        yield Fault(("workspace",), "has both path and repo; keep one of them")
    elif not {"path", "repo"} & given:
        yield Fault(("workspace",), "needs a path (a folder) or a repo (a git URL)")
    elif {"path", "ref"} <= given:
        yield Fault(("workspace", "ref"), "goes with repo only; a folder is taken as it is now")


def _access_faults(job: dict[str, Any], packets: list[dict[str, Any]]) -> Iterator[Fault]:
    has_workspace = job.get("workspace") is not None
    ceiling = job.get("access") or ("read" if has_workspace else "none")
    parts: list[tuple[Location, dict[str, Any]]] = [((), job)]
    parts += [(("packets", index), packet) for index, packet in enumerate(packets)]
    for owner, part in parts:
        access, location = part.get("access"), (*owner, "access")
        if access not in ACCESS_ORDER:
            continue
        if access in unbuilt.VALUES.get("access", ()):
            yield Fault(location, f"{quoted(access)} is not supported yet; use read or none")
        elif access != "none" and not has_workspace:
            yield Fault(location, f"{quoted(access)} needs a workspace; add one, or use none")
        elif ceiling in ACCESS_ORDER and ACCESS_ORDER.index(access) > ACCESS_ORDER.index(ceiling):
            yield Fault(location, f"{quoted(access)} is above the job's access, {quoted(ceiling)}")
