"""systemd as pid 1 under systemd-nspawn, with a throw-away root and a loopback of its own.

The kernel is the host's: change no sysctl, clock or CPU state here.
"""

import errno
import os
from pathlib import Path

from machine.rigs.guest import SYSTEMD_OPTIONS, Guest, prepared
from support.waiting import wait_for


def _systemd_hierarchies():
    for line in Path("/proc/mounts").read_text().splitlines():
        _, path, kind, options, *_ = line.split()
        if kind == "cgroup2" or "name=systemd" in options:
            yield Path(path)


def _remove_cgroup(cgroup):
    """Returns False while a process is still leaving it."""
    try:
        for path, _, _ in os.walk(cgroup, topdown=False):
            os.rmdir(path)
    except OSError as error:
        if error.errno != errno.EBUSY:
            raise
    return not cgroup.exists()


class Container(Guest):
    def __init__(self, folder):
        super().__init__(folder)
        self._cgroups = []

    def _enter_cgroups(self):
        """Without systemd on the host nobody gives nspawn a cgroup, so it gets one from here."""
        if Path("/run/systemd/system").exists():
            return []
        for hierarchy in _systemd_hierarchies():
            self._cgroups.append(hierarchy / self._name)
            self._cgroups[-1].mkdir()
        joins = "".join(f"echo $$ >{cgroup}/cgroup.procs && " for cgroup in self._cgroups)
        return ["sh", "-c", joins + 'exec "$@"', "sh"]

    @property
    def _name(self):
        return f"perfcomp-{self.folder.stat().st_ino}"

    def _command(self):
        self._open_fifos(self.rig)
        prefix = self._enter_cgroups()
        return [
            *prefix,
            "env",
            "SYSTEMD_NSPAWN_LOCK=0",
            "systemd-nspawn",
            *(["--keep-unit"] if prefix else []),
            f"--directory={prepared('system')}",
            f"--machine={self._name}",
            "--volatile=overlay",
            "--register=no",
            "--private-network",
            "--link-journal=no",
            "--resolv-conf=off",
            "--timezone=off",
            "--console=read-only",
            "--kill-signal=SIGKILL",
            "--capability=CAP_PERFMON,CAP_SYSLOG,CAP_IPC_LOCK,CAP_CHECKPOINT_RESTORE",
            "--system-call-filter=perf_event_open",
            f"--bind={self.share}:/mnt",
            f"--bind-ro={self.rig}/rig-agent.service:/etc/systemd/system/rig-agent.service",
            "--boot",
            "--",
            *SYSTEMD_OPTIONS,
        ]

    def power_cut(self):
        if self.process:
            self.process.terminate()  # nspawn passes it on as SIGKILL
            self.process.wait(60)
        super().power_cut()
        while self._cgroups:
            wait_for(lambda: _remove_cgroup(self._cgroups[-1]), "the container's processes to end")
            self._cgroups.pop()
