"""The roster, as a run would get it."""

from collections.abc import Iterator

from okstra_workers.config.settings import Settings
from okstra_workers.diagnostics.doctor import Finding
from okstra_workers.model.errors import InvalidInput
from okstra_workers.model.pins import AgentPin
from okstra_workers.service.staffing import roster_of


def agent_findings(settings: Settings) -> Iterator[Finding]:
    try:
        roster = roster_of(settings)
    except InvalidInput as error:
        for problem in error.problems:
            yield Finding("agents", "problem", str(problem), "Correct it, or change agent_dirs.")
        return
    if settings.agent_dirs and not roster:
        remedy = "Start each agent's .md file with front matter that has a name, between two lines of ---."
        yield Finding("agents", "warning", f"There is none in {', '.join(settings.agent_dirs)}.", remedy)
    yield from (_finding(agent, settings) for agent in roster.values())


def _finding(agent: AgentPin, settings: Settings) -> Finding:
    subject = f"{'team' if agent.members else 'agent'} {agent.name}"
    if agent.fault:
        return Finding(
            subject, "warning", agent.fault, "Correct the file. Only a job that names it is refused."
        )
    facts = [f"members {', '.join(agent.members)}"] if agent.members else []
    facts += [f"model {agent.model}" if agent.model else "the job's model"]
    facts += [f"access up to {agent.access}" if agent.access else "the job's access"]
    known = {*settings.models, *(model.model_id for model in settings.models.values())}
    if agent.model and settings.models and agent.model not in known:
        message = f"{'; '.join(facts)}. That model is not configured here, so the worker's takes its place."
        return Finding(subject, "warning", message, "Configure a model of that name or id, or name another.")
    return Finding(subject, "ok", f"{'; '.join(facts)}.")
