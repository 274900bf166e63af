"""What a test needs of the machine. Each skips with the reason; under CI a skip is a failure."""

import functools
import os
import shutil
from pathlib import Path

import pytest

from support.programs import BUILD, run


def need_root():
    if os.geteuid() != 0:
        pytest.skip("needs root")


@functools.cache
def _can_sample():
    command = ["perf", "stat", "-a", "-e", "cpu-clock", "true"]
    return run(*command, status=None).returncode == 0


def need_sampling():
    """The right to sample every CPU, and to read other processes and the kernel's symbols."""
    need_root()
    need_program("perf")
    if not _can_sample():
        pytest.skip("the kernel or the container refuses perf_event_open for whole CPUs")


def need_namespaces():
    need_root()
    if run("unshare", "--mount", "--pid", "--fork", "true", status=None).returncode != 0:
        pytest.skip("needs the right to create mount and pid namespaces")


def need_program(name):
    """Returns the program's path."""
    path = shutil.which(name)
    if not path:
        pytest.skip(f"needs {name}; scripts/install-deps test installs it")
    return path


def optional_path(variable):
    """A file or folder from outside the project, named by an environment variable.

    No install step can supply it, so this is the one skip that CI accepts.
    """
    if not os.environ.get(variable):
        pytest.skip(f"optional: {variable} is not set")
    return Path(os.environ[variable])


@functools.cache
def sanitized():
    """Whether the programs under test were built with a sanitizer."""
    return "-fsanitize=" in (BUILD / "compile_commands.json").read_text()
