"""Compiles the programs in tests/workloads on demand, once for each source and set of flags."""

import fcntl
import hashlib
from pathlib import Path

from support.programs import BUILD, ROOT, run

SOURCES = ROOT / "tests/workloads"
GO = min(Path("/usr/lib").glob("go-1.*/bin/go"), default="go")


def _command(source, flags, output, compiler):
    if source.suffix == ".go":
        return [compiler or GO, "build", *flags, "-o", output, source]
    compiler = compiler or ("g++" if source.suffix in (".cc", ".cpp") else "gcc")
    defaults = ["-O2", "-D_GNU_SOURCE", "-pthread", "-I", SOURCES]
    return [compiler, *defaults, source, *flags, "-o", output]


def workload(source, *flags, name=None, compiler=None):
    """Returns the path of the program built from tests/workloads/SOURCE (`.c` is implied).

    C and C++ get -O2, and so no frame pointers, unless `flags` say otherwise. The file is called
    `name`, by default after its source. Tests share it: copy it before changing it.
    """
    source = SOURCES / (source if Path(source).suffix else f"{source}.c")
    key = hashlib.sha256(repr((source, flags, name, compiler)).encode())
    for path in [source, *sorted(SOURCES.rglob("*.h"))]:
        key.update(path.read_bytes())
    folder = BUILD / "workloads" / key.hexdigest()[:16]
    folder.mkdir(parents=True, exist_ok=True)
    program, built = folder / (name or source.stem), folder / ".built"
    with (folder / ".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not built.exists():
            go = {"GOCACHE": BUILD / "workloads/go-cache", "GOROOT": None, "CC": "gcc"}
            go["CGO_ENABLED"] = int(b'import "C"' in source.read_bytes())
            run(*_command(source, flags, program, compiler), env=go, cwd=folder, timeout=280)
            built.touch()
    return program
