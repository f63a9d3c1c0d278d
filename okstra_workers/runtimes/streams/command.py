"""The events of a `jsonl` command or a plugin."""

from okstra_workers.runtimes.streams.dialect import Dialect
from okstra_workers.runtimes.values import Json, as_text
from okstra_workers.views.transcript import Entry


class CommandEvents(Dialect):
    has_events = True

    def entries(self, event: Json) -> list[Entry] | None:
        said = Entry("said", as_text(event.get("text")))
        match event["type"]:
            case "progress" if event.keys() <= {"type", "stage", "usage"}:
                return [Entry("stage", as_text(event.get("stage")))]
            case "read":
                return [Entry("read", as_text(event.get("path")))]
            case "result" if isinstance(event.get("text"), str):
                return [said]
            case "error":
                told = (as_text(event.get(key)) for key in ("class", "message"))
                return [said, Entry("error", ": ".join(filter(None, told)))]
        return None
