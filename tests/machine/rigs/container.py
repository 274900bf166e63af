"""systemd as pid 1 under systemd-nspawn, with a throw-away root and a loopback of its own.

The kernel is the host's: change no sysctl, clock or CPU state here.
"""

from pathlib import Path

from machine.rigs.guest import SYSTEMD_OPTIONS, Guest, prepared
from support.cgroups import Cgroup, hierarchies


class Container(Guest):
    def __init__(self, folder):
        super().__init__(folder)
        self._cgroups = []

    def _enter_cgroups(self):
        """Without systemd on the host nobody gives nspawn a cgroup, so it gets one from here."""
        if Path("/run/systemd/system").exists():
            return []
        self._cgroups = [Cgroup(root / self._name) for root in hierarchies().values()]
        return [word for cgroup in self._cgroups for word in cgroup.prefix]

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
            "--capability=CAP_PERFMON,CAP_BPF,CAP_SYSLOG,CAP_IPC_LOCK,CAP_CHECKPOINT_RESTORE",
            "--system-call-filter=perf_event_open bpf",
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
            self._cgroups.pop().remove()
