"""Reads the agents in the configured folders. A bad file gives an agent that has only its fault."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from pathlib import Path

from okstra_workers.config.settings import ModelSettings, Settings
from okstra_workers.jobs.agent_files import parse_agent
from okstra_workers.model.base import digest_of
from okstra_workers.model.errors import InvalidInput, Problem
from okstra_workers.model.faults import quoted, suggestion
from okstra_workers.model.pins import AgentPin
from okstra_workers.text import absolute, decode

_MAX_BYTES = 1024 * 1024
_MARKDOWN = re.compile(r"[^.].*\.md", re.I)
_FAMILIES = ("haiku", "sonnet", "opus", "fable")


def load_roster(settings: Settings) -> dict[str, AgentPin]:
    """Raises InvalidInput for a configured folder that cannot be read."""
    problems: list[Problem] = []
    paths: dict[str, Path] = {}
    for folder in (absolute(folder, Path()) for folder in settings.agent_dirs):
        try:
            os.scandir(folder).close()
        except OSError as error:
            problems.append(Problem(folder, f"cannot be read: {error.strerror}; check agent_dirs"))
        for path in _markdown_files(folder):
            paths.setdefault(os.path.realpath(path), path)  # folders may overlap
    if problems:
        raise InvalidInput("The agents in agent_dirs cannot be read:", problems)
    agents = _read(tuple((path, _stamp(path)) for path in paths.values()))
    return {agent.name: _with_model(agent, settings.models) for agent in agents}


def _markdown_files(folder: str) -> Iterator[Path]:
    """Then each folder that cannot be listed, so that it is reported as a bad file is."""
    entered: set[str] = set()
    errors: list[OSError] = []
    for parent, folders, names in os.walk(folder, onerror=errors.append, followlinks=True):
        if (real := os.path.realpath(parent)) in entered:
            folders.clear()
            continue
        entered.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        yield from (Path(parent, name) for name in sorted(names) if _MARKDOWN.fullmatch(name))
    yield from (Path(error.filename) for error in errors)


def _stamp(path: Path) -> tuple[int, ...]:
    """It changes with the content, so that a server reads a file again only after an edit."""
    try:
        found = path.stat()
    except OSError:
        return ()
    return found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns


@lru_cache(maxsize=4)
def _read(files: tuple[tuple[Path, object], ...]) -> list[AgentPin]:
    found = [(path, agent) for path, _ in files if (agent := _agent_in(path))]
    agents: dict[str, AgentPin] = {}
    paths: dict[str, list[Path]] = defaultdict(list)
    for path, agent in sorted(found, key=lambda pair: not pair[1].name):
        # A bad file that gives no name goes by its own, and displaces no agent.
        name = agent.name or (str(path) if path.stem in agents else path.stem)
        if name not in agents or agents[name].digest != agent.digest:  # a mere copy leaves no doubt
            agents.setdefault(name, agent if agent.name else agent.model_copy(update={"name": name}))
            paths[name].append(path)

    def refuse(name: str, faults: Iterable[str]) -> None:
        if fault := "; ".join(faults):
            agents[name] = AgentPin(name=name, digest="", fault=f"{paths[name][0]}: {fault}.")

    for name, (_, *others) in paths.items():
        clash = f"name: {quoted(name)} is also that of {', '.join(map(str, others))}; rename one of them"
        refuse(name, filter(None, [agents[name].fault, clash if others else None]))
    before = dict(agents)
    for name, team in before.items():
        refuse(name, (f"members: {fault}" for fault in _team_faults(team, before)))
    return list(agents.values())


def _agent_in(path: Path) -> AgentPin | None:
    try:
        if path.is_fifo():
            return None
        with path.open("rb") as file:
            content = file.read(_MAX_BYTES + 1)
    except OSError as error:
        return AgentPin(name="", digest="", fault=f"cannot be read: {error.strerror}")
    # A file in a wrong encoding must still give its name, so that a job which uses it is told why it cannot.
    agent = parse_agent(decode(content, "", errors="ignore").replace("\0", ""), digest_of(content))
    if agent is None:
        return None
    if len(content) > _MAX_BYTES:
        return agent.model_copy(update={"fault": "is larger than 1 MiB; shorten it"})
    try:
        decode(content, "")
    except InvalidInput as error:
        return agent.model_copy(update={"fault": str(error.problems[0])})
    return agent


def _team_faults(team: AgentPin, agents: Mapping[str, AgentPin]) -> Iterator[str]:
    for name, count in Counter(team.members).items():
        if count > 1:
            yield f"{quoted(name)} is listed {count} times; keep one"
        if name not in agents:
            yield f"no agent is named {quoted(name)}{suggestion(name, agents.keys() - {team.name})}"
        elif agents[name].members:
            yield f"{quoted(name)} is itself a team; list its members instead"
        elif fault := agents[name].fault:
            yield f"{quoted(name)} cannot be used: {fault.removesuffix('.')}"


def _with_model(agent: AgentPin, models: Mapping[str, ModelSettings]) -> AgentPin:
    """Claude Code's alias for a family stands for the first configured model of that family."""
    alias = (agent.model or "").lower().removesuffix("[1m]")
    if agent.model in models or alias not in _FAMILIES:
        return agent
    of_family = (name for name, model in models.items() if alias in (model.model_id or "").lower())
    return agent.model_copy(update={"model": alias if alias in models else next(of_family, alias)})
