"""A real S3 server on loopback: SeaweedFS."""

import signal
import subprocess
from pathlib import Path

from okstra_workers.model.errors import StoreUnavailable
from okstra_workers.store.s3 import S3Store
from tests.support.fleet import ROOT, until
from tests.support.ports import free_port

WEED = ROOT / ".tools/seaweedfs/bin/weed"
KEY_ID, SECRET = "okstra", "dummy-secret-of-the-store"


def store_url(port, prefix="fleet", secret=SECRET):
    """Always with keys: without any, the library would ask a cloud's metadata address."""
    return f"s3://{KEY_ID}:{secret}@okstra/{prefix}?endpoint=http://127.0.0.1:{port}"


def port_options(s3_port):
    ports = {
        f"{part}.port{kind}": free_port() for part in ("master", "volume", "filer") for kind in ("", ".grpc")
    }
    ports |= {"s3.port": s3_port, "s3.port.grpc": free_port()}
    return [f"-{name}={port}" for name, port in ports.items()]


def remove_sockets(options):
    """It leaves one in /tmp for each of its gRPC ports."""
    for option in options:
        for path in Path("/tmp").glob(f"seaweedfs-*-grpc-{option.partition('=')[2]}.sock"):
            path.unlink()


class Seaweed:
    def __init__(self, folder):
        assert WEED.exists(), "SeaweedFS is missing: run `make tools`"
        folder.mkdir(parents=True)
        self.folder, self.port = folder, free_port()
        self.url = store_url(self.port)
        self._ports = port_options(self.port)
        self.start()

    def start(self):
        command = [WEED, "server", "-dir=.", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-s3", *self._ports]
        command += ["-s3.port.iceberg=0", "-master.telemetry=false", "-master.peers=none"]
        command += ["-master.volumeSizeLimitMB=1024", "-volume.max=50", "-volume.minFreeSpace=0"]
        command += ["-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock"]
        environment = {"HOME": str(self.folder), "AWS_ACCESS_KEY_ID": KEY_ID, "AWS_SECRET_ACCESS_KEY": SECRET}
        with (self.folder / "log").open("a") as log:
            self.process = subprocess.Popen(command, cwd=self.folder, env=environment, stdout=log, stderr=log)
        until(self._takes_writes, "the store")

    def _takes_writes(self):
        assert self.process.poll() is None, (self.folder / "log").read_text()[-2000:]
        try:
            for name in ("first", "second"):  # After its first write, a new server waits for 15 s.
                S3Store(store_url(self.port, "probe"), "probe").put(name, b"probe")
        except StoreUnavailable:
            return False
        return True

    def freeze(self):
        self.process.send_signal(signal.SIGSTOP)

    def thaw(self):
        self.process.send_signal(signal.SIGCONT)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def close(self):
        self.kill()
        remove_sockets(self._ports)
