"""One adapter for each kind of CLI: build its command line, and read what it prints."""

from okstra_workers.runtimes.call import Call, CallMonitor
from okstra_workers.runtimes.catalog import check_model, detect_models, pin_of, runtime_of, tools_sentence
from okstra_workers.runtimes.mcp_servers import servers_for
from okstra_workers.runtimes.runner import run_call
from okstra_workers.runtimes.runtime import Health

__all__ = [
    "Call",
    "CallMonitor",
    "Health",
    "check_model",
    "detect_models",
    "pin_of",
    "run_call",
    "runtime_of",
    "servers_for",
    "tools_sentence",
]
