"""A real S3 server, SeaweedFS, on loopback. Its data lasts from one start to the next."""

import json
import random
import re
import socket
import urllib.parse
import xml.etree.ElementTree as ElementTree
from pathlib import Path

from machine.rigs.guest import prepared
from support.programs import kill_group, run, start
from support.receivers import ACCESS_KEY, SECRET_KEY
from support.shipper import without_callers_keys
from support.waiting import wait_for

BUCKET = "profiles"
PORTS = [
    f"{part}.port{kind}" for part in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")
]
OPTIONS = {
    "ip": "127.0.0.1",
    "ip.bind": "127.0.0.1",
    "master.telemetry": "false",
    "master.peers": "none",
    "master.volumeSizeLimitMB": 64,
    "volume.max": 50,
    "volume.minFreeSpace": "64MiB",
    "volume.preStopSeconds": 0,
    "filer.localSocket": "filer.sock",
    "s3": "true",
    "s3.config": "identities.json",
    "s3.iam": "false",
    "s3.localSocket": "s3.sock",
    "s3.port.iceberg": 0,
}


def free_ports(count):
    """Below the ephemeral range, so that no connection takes one while the server is down."""
    ports = []
    for port in random.sample(range(20000, 30000), 1000):
        with socket.socket() as probe:
            try:
                probe.bind(("127.0.0.1", port))
            except OSError:
                continue
        ports.append(port)
        if len(ports) == count:
            return ports
    raise AssertionError("no free ports")


class SeaweedFs:
    def __init__(self, folder):
        self.folder = Path(folder)
        (self.folder / "data").mkdir(parents=True)
        self.ports = dict(zip(PORTS, free_ports(len(PORTS)), strict=True))
        self.url = f"http://127.0.0.1:{self.ports['s3.port']}"
        self.process = None
        keys = [{"accessKey": ACCESS_KEY, "secretKey": SECRET_KEY}]
        identities = {"identities": [{"name": "tests", "credentials": keys, "actions": ["Admin"]}]}
        (self.folder / "identities.json").write_text(json.dumps(identities))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self.process:
            self.process.kill()
        self.stop()

    def config(self, **keys):
        return {"s3": {"endpoint": self.url, "bucket": BUCKET} | keys}

    def start(self):
        """Returns once the bucket answers. Uploads may still stall for some seconds."""
        options = OPTIONS | self.ports | {"dir": self.folder / "data"}
        command = [prepared("seaweedfs") / "bin/weed", "-logtostderr", "server"]
        command += [f"-{name}={value}" for name, value in options.items()]
        env = without_callers_keys() | {"HOME": self.folder, "WEED_MASTER_VOLUME_GROWTH_COPY_1": 1}
        with (self.folder / "log").open("ab") as log:
            self.process = start(*command, cwd=self.folder, env=env, stdout=log, stderr=log)
        wait_for(self._has_bucket, "SeaweedFS to answer", timeout=180, interval=0.2)
        return self

    def _has_bucket(self):
        assert self.process.poll() is None, (self.folder / "log").read_text()[-4000:]
        tries = (self._call("", *how, status=None) for how in (["--head"], ["-X", "PUT"]))
        return any(result.returncode == 0 for result in tries)

    def stop(self):
        """Gently, because SeaweedFS answers before it has synced."""
        if not self.process:
            return
        process, self.process = self.process, None
        try:
            process.terminate()
            process.wait(120)
        finally:
            kill_group(process)
        # No option moves these.
        for path in re.findall(r"/tmp/seaweedfs-[\w-]+\.sock", (self.folder / "log").read_text()):
            Path(path).unlink(missing_ok=True)

    def _call(self, target, *options, **run_options):
        signing = ["--aws-sigv4", "aws:amz:us-east-1:s3", "--user", f"{ACCESS_KEY}:{SECRET_KEY}"]
        signing += ["--header", "x-amz-content-sha256: UNSIGNED-PAYLOAD"]
        command = ["curl", "-q", "--fail", "-sS", "--max-time", 60, *signing, *options]
        url = f"{self.url}/{BUCKET}{target}"
        return run(*command, url, env=without_callers_keys(), **run_options)

    def connections(self):
        """The number of clients that are connected to the S3 port."""
        pattern = rf" 0100007F:{self.ports['s3.port']:04X} 01 "
        return len(re.findall(pattern, Path("/proc/net/tcp").read_text()))

    def keys(self):
        listing = ElementTree.fromstring(self._call("?list-type=2").stdout)
        assert listing.findtext("{*}IsTruncated") == "false"
        return [item.findtext("{*}Key") for item in listing.iterfind("{*}Contents")]

    def download(self, folder):
        for key in self.keys():
            target = f"/{urllib.parse.quote(key)}"
            self._call(
                target, "--retry", 5, "--retry-all-errors", "--create-dirs", "-o", folder / key
            )
        return folder
