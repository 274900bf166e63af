"""Control groups of the tests' own, to hold a tree of processes and to count its CPU time."""

import errno
import os
from pathlib import Path

from support.waiting import wait_for


def hierarchies():
    """Maps "unified", and on a host with cgroup v1 also "systemd", to where they are mounted."""
    found = {}
    for line in Path("/proc/mounts").read_text().splitlines():
        _, path, kind, options, *_ = line.split()
        if kind == "cgroup2":
            found["unified"] = Path(path)
        elif "name=systemd" in options:
            found["systemd"] = Path(path)
    return found


class Cgroup:
    def __init__(self, path):
        self.path = path
        path.mkdir()

    @property
    def prefix(self):
        """Put before a command, this runs it in the group."""
        return ["sh", "-c", 'echo $$ >"$0/cgroup.procs" && exec "$@"', self.path]

    def pids(self):
        return [int(pid) for pid in (self.path / "cgroup.procs").read_text().split()]

    def cpu_seconds(self):
        """Of every thread and process that has ever been in the group."""
        fields = dict(line.split() for line in (self.path / "cpu.stat").read_text().splitlines())
        return int(fields["usage_usec"]) / 1e6

    def remove(self):
        wait_for(self._try_to_remove, f"the processes in {self.path} to end")

    def _try_to_remove(self):
        try:
            for path, _, _ in os.walk(self.path, topdown=False):
                os.rmdir(path)
        except OSError as error:
            if error.errno != errno.EBUSY:
                raise
        return not self.path.exists()
