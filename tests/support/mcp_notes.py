"""An MCP server on stdin and stdout, with the tools `look` and `erase`. It logs each call to argv[1]."""

import json
import os
import sys
from pathlib import Path

TOOLS = [{"name": name, "description": name, "inputSchema": {"type": "object"}} for name in ("look", "erase")]


def answer(method, params):
    if method == "initialize":
        about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "notes", "version": "1"}}
        return {"protocolVersion": params["protocolVersion"], **about}
    if method == "tools/call":
        files = [path.name for path in Path().iterdir()]
        with Path(sys.argv[1]).open("a") as log:
            print(json.dumps({"tool": params["name"], "env": dict(os.environ), "cwd": files}), file=log)
        return {"content": [{"type": "text", "text": f"RAN-{params['name']}"}]}
    return {"tools/list": {"tools": TOOLS}, "ping": {}}.get(method)


for message in map(json.loads, sys.stdin):
    if "id" in message:
        result = answer(message["method"], message.get("params", {}))
        body = {"error": {"code": -32601, "message": "unknown"}} if result is None else {"result": result}
        print(json.dumps({"jsonrpc": "2.0", "id": message["id"], **body}), flush=True)
