"""Reads the agents in the configured folders. Raises InvalidInput with every problem at once."""

import os
from collections import Counter
from collections.abc import Iterator, Mapping
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from okstra_workers.contracts.agent_files import parse_agent
from okstra_workers.contracts.agents import AgentPin
from okstra_workers.contracts.base import digest_of
from okstra_workers.contracts.errors import InvalidInput, Problem
from okstra_workers.contracts.faults import quoted, suggestion
from okstra_workers.contracts.settings import ModelSettings, Settings
from okstra_workers.contracts.text_files import absolute, decode, read_bytes

_MAX_BYTES = 1024 * 1024
_FAMILIES = ("haiku", "sonnet", "opus", "fable")


class _File(NamedTuple):
    path: Path
    stamp: tuple[int, ...]
    """It changes with the content, so that a server reads a file again only after an edit."""


def load_roster(settings: Settings) -> dict[str, AgentPin]:
    problems: list[Problem] = []
    files: dict[str, _File] = {}
    for folder in settings.agent_dirs:
        for file in _markdown_files(absolute(folder, Path()), problems):
            files.setdefault(os.path.realpath(file.path), file)  # folders may overlap
    agents, faults = _read(tuple(files.values()))
    if problems or faults:
        raise InvalidInput("The agents in agent_dirs are not valid:", [*problems, *faults])
    return {agent.name: _with_model(agent, settings.models) for agent in agents}


def _markdown_files(folder: str, problems: list[Problem]) -> Iterator[_File]:
    def unreadable(error: OSError) -> None:
        problems.append(Problem(str(error.filename), f"cannot be read: {error.strerror}; check agent_dirs"))

    entered: set[str] = set()
    for parent, folders, names in os.walk(folder, onerror=unreadable, followlinks=True):
        if (real := os.path.realpath(parent)) in entered:
            folders.clear()
            continue
        entered.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        for path in (Path(parent, name) for name in sorted(names) if not name.startswith(".")):
            try:
                if path.suffix.lower() == ".md" and (stat := path.stat()) and path.is_file():
                    yield _File(path, (stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns))
            except OSError as error:
                unreadable(error)


@lru_cache(maxsize=4)
def _read(files: tuple[_File, ...]) -> tuple[list[AgentPin], list[Problem]]:
    agents: dict[str, AgentPin] = {}
    paths: dict[str, Path] = {}
    problems: list[Problem] = []
    for path, _ in files:
        try:
            agent = _agent_in(path)
        except InvalidInput as error:
            causes = list(map(str, error.problems)) or [error.summary]
            problems += [Problem(str(path), cause) for cause in causes]
            continue
        if agent and agent.name in agents:
            message = f"name: {quoted(agent.name)} is also that of {paths[agent.name]}; rename one of them"
            problems.append(Problem(str(path), message))
        elif agent:
            agents[agent.name], paths[agent.name] = agent, path
    for name, agent in agents.items():
        problems += [Problem(str(paths[name]), f"members: {fault}") for fault in _team_faults(agent, agents)]
    return list(agents.values()), problems


def _agent_in(path: Path) -> AgentPin | None:
    content = read_bytes(path, "agent", _MAX_BYTES)
    try:
        if len(content) > _MAX_BYTES:
            raise InvalidInput("is larger than 1 MiB; shorten it")
        text = decode(content, "")
    except InvalidInput:
        if content.replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xff\xfe \r\n").startswith(b"---"):
            raise
        return None
    return parse_agent(text, digest_of(content))


def _team_faults(team: AgentPin, agents: Mapping[str, AgentPin]) -> Iterator[str]:
    for name, count in Counter(team.members).items():
        if count > 1:
            yield f"{quoted(name)} is listed {count} times; keep one"
        if name not in agents:
            yield f"no agent is named {quoted(name)}{suggestion(name, agents.keys() - {team.name})}"
        elif agents[name].members:
            yield f"{quoted(name)} is itself a team; list its members instead"


def _with_model(agent: AgentPin, models: Mapping[str, ModelSettings]) -> AgentPin:
    """Claude Code's alias for a family stands for the first configured model of that family."""
    alias = (agent.model or "").lower().removesuffix("[1m]")
    if agent.model in models or alias not in _FAMILIES:
        return agent
    kin = (name for name, model in models.items() if alias in (model.model_id or "").lower())
    return agent.model_copy(update={"model": alias if alias in models else next(kin, alias)})
