"""The dialects by the names that streams are stored with."""

from okstra_workers.config.settings import RUNTIMES, ModelSettings
from okstra_workers.runtimes.streams.claude import ClaudeEvents
from okstra_workers.runtimes.streams.codex import CodexEvents
from okstra_workers.runtimes.streams.command import CommandEvents
from okstra_workers.runtimes.streams.dialect import Dialect
from okstra_workers.runtimes.streams.gemini import GeminiEvents
from okstra_workers.runtimes.streams.http_api import AnthropicEvents, OpenAiEvents
from okstra_workers.runtimes.streams.opencode import OpencodeEvents

DIALECTS: dict[str, type[Dialect]] = {
    "text": Dialect,
    "jsonl": CommandEvents,
    "claude": ClaudeEvents,
    "codex": CodexEvents,
    "gemini": GeminiEvents,
    "opencode": OpencodeEvents,
    "anthropic": AnthropicEvents,
    "openai": OpenAiEvents,
}


def dialect_name(model: ModelSettings) -> str:
    if model.runtime == "command":
        return model.output
    return model.runtime if model.runtime in RUNTIMES else "jsonl"  # A plugin's host is such a command.
