"""The scripted model's own log, as one record for each call."""

import json
from collections import defaultdict
from math import inf


class CallLog:
    """A record is a call's start line, with times: when it `ended`, and when it `paid` and `kept` turns."""

    def __init__(self, model):
        self._path, self._offset, self._calls = model.folder / "calls.jsonl", 0, {}

    def read(self):
        if self._path.exists():
            with self._path.open("rb") as file:
                file.seek(self._offset)
                for line in file.read().split(b"\n")[:-1]:
                    self._offset += len(line) + 1
                    self._take(json.loads(line))
        return list(self._calls.values())

    def by_run(self):
        runs = defaultdict(list)
        for call in self.read():
            runs[call["run"]].append(call)
        return runs

    def unended(self):
        return [call for call in self.read() if call["ended"] == inf]

    def _take(self, line):
        key = line["run"], line["stage"], line["packet"], line["nth"]
        match line["event"]:
            case "start":
                self._calls[key] = line | {"ended": inf, "paid": {}, "kept": {}}
            case "end":
                self._calls[key]["ended"] = line["at"]
            case "paid":
                self._calls[key]["paid"][line["turn"]] = line["at"]
            case "recorded":
                self._calls[key]["kept"][line["turn"]] = line["at"]
