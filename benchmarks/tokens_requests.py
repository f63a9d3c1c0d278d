"""What the real CLIs send to the imitation for two packets of one run."""

import json
import os
import tempfile
import threading
from pathlib import Path
from unittest.mock import patch

from benchmarks.tokens_prompts import read, setup_for
from okstra_workers.config.settings import CallLimits, Gate, ModelSettings, SandboxSettings
from okstra_workers.model.job import Packet
from okstra_workers.rules import prompts
from okstra_workers.rules.kinds.packet import PacketStep
from okstra_workers.runtimes.call import Call, CallMonitor
from okstra_workers.runtimes.catalog import tools_sentence
from okstra_workers.runtimes.runner import run_call
from okstra_workers.sandbox.proof import find_sandbox
from okstra_workers.workspace.environments.bench import Bench
from tests.support import vendor_clis, vendor_mock

TASK = "Review the shop's checkout for faults that could lose an order."
OWN_PART = "# Your packet: "


def common_opening(texts):
    return os.path.commonprefix(texts)  # noqa: RUF071 - these are not paths


def model_input(body):
    """A request's tools and messages, in the order in which a model reads them, without their ids."""
    parts = [json.dumps(body["tools"])] if body.get("tools") else []
    parts += [block["text"] for block in body.get("system", [])]
    parts += [body["instructions"]] if body.get("instructions") else []
    for item in body.get("messages", body.get("input")):
        content = item.get("content") or json.dumps(item["tools"])
        parts += [content] if isinstance(content, str) else [block["text"] for block in content]
    return "\n".join(parts)


def _call(model, access, packet_id, bench):
    step = PacketStep(node=packet_id, access=access, packet=Packet(packet_id=packet_id, objective="x"))
    return Call(
        model_name="m",
        model=model,
        limits=CallLimits(timeout_seconds=120),
        prompt=prompts.render(
            setup_for(task=TASK), step, [], tools_sentence(model, access, has_shell=True), read
        ),
        access=access,
        cwd=bench.checkout,
        shell=bench.shell(Gate(command=[])) if access != "none" else None,
        scratch=Path(tempfile.mkdtemp(dir=bench.folder)),
        run_id="r",
        packet_id=packet_id,
        stage="packet",
        mode="first",
        round=1,
    )


def shared_prefix(cli, access, folder):
    """What both requests begin with, and the whole of the first."""
    with vendor_mock.VendorMock([vendor_mock.Step(text="Done.")]) as mock:
        model = ModelSettings(**vendor_clis.model_config(cli, mock))
        with patch.dict(os.environ, vendor_clis.safe_environment(folder / "home", mock), clear=True):
            for packet_id in ("cart", "payment"):
                (checkout := Path(tempfile.mkdtemp(dir=folder), "workspace")).mkdir()
                with Bench(checkout, find_sandbox(), SandboxSettings(), threading.Event()) as bench:
                    result = run_call(_call(model, access, packet_id, bench), CallMonitor())
                assert not result.error_class, result.message
        first, second = (model_input(request["body"]) for request in mock.model_requests)
    return common_opening([first, second]), first
