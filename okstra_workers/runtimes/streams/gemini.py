"""The events of gemini."""

from okstra_workers.runtimes.streams.dialect import Dialect, ToolNames, tool_use
from okstra_workers.runtimes.values import Json, as_object, as_text
from okstra_workers.views.transcript import Entry

_TOOLS = ToolNames(run="run_shell_command", read="read_file", edit="replace", write="write_file")


class GeminiEvents(Dialect):
    has_events = has_deltas = tells_of_tools = True

    def __init__(self) -> None:
        self._uses: dict[str, Entry] = {}

    def deltas(self, event: Json) -> tuple[Json, tuple[str, ...]]:
        return event, () if self.ends_text(event) else ("content",)

    def ends_text(self, event: Json) -> bool:
        return event["type"] != "message" or event.get("role") != "assistant"

    def entries(self, event: Json) -> list[Entry] | None:
        error = as_text(as_object(event.get("error")).get("message"))
        match event["type"]:
            case "message" if event.get("role") == "assistant":
                return [Entry("said", as_text(event.get("content")), is_piece=True)]
            case "tool_use":
                self._uses[as_text(event.get("tool_id"))] = tool_use(
                    _TOOLS, event.get("tool_name"), event.get("parameters")
                )
                return []
            case "tool_result":
                entry = self._uses.pop(as_text(event.get("tool_id")), Entry("used", "a tool"))
                output = as_text(event.get("output"))
                if event.get("status") != "success":
                    return [entry.failed(error or output)]
                return [entry._replace(body=entry.body or output)]
            case "error":
                return [Entry("error", as_text(event.get("message")))]
            case "result":
                return [Entry("error", error)]
            case "init" | "message":  # The second repeats the prompt.
                return []
        return None

    def under_way(self) -> list[Entry]:
        return list(self._uses.values())
