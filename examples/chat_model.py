"""A `command` model that passes its prompt to an OpenAI-compatible server, such as Ollama or llama.cpp.

Usage: chat_model.py BASE_URL MODEL. The prompt comes on stdin, and each line of stdout is an event.
"""

import json
import sys
from http.client import HTTPException
from urllib.error import HTTPError
from urllib.request import Request, urlopen

ERROR_CLASSES = {400: "bad_invocation", 401: "auth", 404: "unknown_model", 429: "rate_limit"}


def emit(kind, **fields):
    print(json.dumps({"type": kind, **fields}), flush=True)


def fail(error_class, message):
    emit("error", **{"class": error_class}, message=message)


def chunks(base_url, model, prompt):
    body = {
        "model": model,
        "messages": [{"role": "user", "content": prompt}],
        "stream": True,
        "stream_options": {"include_usage": True},
    }
    headers = {"Content-Type": "application/json"}
    with urlopen(Request(f"{base_url}/chat/completions", json.dumps(body).encode(), headers)) as reply:
        yield from (json.loads(line[6:]) for line in reply if line.startswith(b"data: {"))


def answer(base_url, model):
    text, usage, ending = "", None, None
    for chunk in chunks(base_url, model, sys.stdin.buffer.read().decode()):
        emit("progress")
        for choice in chunk.get("choices", []):
            text += choice["delta"].get("content") or ""
            ending = choice.get("finish_reason") or ending
        if counts := chunk.get("usage"):
            usage = {"inputTokens": counts["prompt_tokens"], "outputTokens": counts["completion_tokens"]}
    if ending == "stop":
        emit("result", text=text, usage=usage)
    else:
        fail("max_tokens" if ending == "length" else "truncated_output", "The reply was cut short.")


def main(base_url, model):
    try:
        answer(base_url, model)
    except HTTPError as error:
        fail(ERROR_CLASSES.get(error.code, "server_error"), error.read().decode(errors="replace"))
    except (OSError, HTTPException) as error:
        fail("connection", f"{base_url}: {error}")


if __name__ == "__main__":
    main(*sys.argv[1:])
