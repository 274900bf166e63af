"""OTLP requests as OpenTelemetry's own bindings read them."""

import json
import tempfile
from pathlib import Path

from support.needs import optional_path
from support.programs import run


def decode(requests):
    """The profiles in these bodies, each with its resource's attributes and its samples' frames."""
    python, script = optional_path("PERFCOMP_OTLP_PYTHON"), Path(__file__).with_stem("otlp_decode")
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, str(number)) for number in range(len(requests))]
        for path, body in zip(paths, requests, strict=True):
            path.write_bytes(body)
        return json.loads(run(python, "-I", script, *paths).stdout)


def total(profiles, kind="samples/count"):
    return sum(s["value"] for p in profiles if p["type"] == kind for s in p["samples"])
