"""A plugin for any server of chat completions. As a script it is a `jsonl` command that does the same."""

import json
import os
import sys
import time
from urllib.error import HTTPError
from urllib.request import urlopen

from okstra_workers.plugin import Request, Runtime


class Tiny(Runtime):
    vendor = "Tiny Models"

    def call(self, request):
        body = {"model": request.model_id, "messages": [{"role": "user", "content": request.prompt}]}
        try:
            yield from events_in(urlopen(request.options["url"], json.dumps(body).encode()))
        except HTTPError as error:
            wait = int(error.headers.get("retry-after", 0))
            error_class = {401: "auth", 429: "rate_limit"}[error.code]
            yield {"type": "error", "class": error_class, "retryAt": time.time() + wait}


class Crashing(Tiny):
    def __init__(self):
        os._exit(3)


def events_in(stream):
    text = ""
    for chunk in (json.loads(line[5:]) for line in stream if line.startswith(b"data: {")):
        yield {"type": "progress"}
        text += "".join(choice["delta"].get("content", "") for choice in chunk["choices"])
        if used := chunk.get("usage"):
            cached = used["prompt_tokens_details"]["cached_tokens"]
            usage = {"inputTokens": used["prompt_tokens"] - cached, "cachedInputTokens": cached}
            yield {
                "type": "result",
                "text": text,
                "usage": usage | {"outputTokens": used["completion_tokens"]},
            }


if __name__ == "__main__":
    for event in Tiny().call(Request(prompt=sys.stdin.read(), model_id="m", options={"url": sys.argv[1]})):
        print(json.dumps(event), flush=True)
