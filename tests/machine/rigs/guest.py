"""What the container and the virtual machine share: Debian 12 under systemd, driven by shell text.

The folder `share` is /mnt in the guest, and commands start there. They reach an agent in the
guest through a pair of FIFOs in `share/.rig`.
"""

import base64
import json
import os
import select
import shlex
import shutil
import subprocess
import time
from pathlib import Path

from support.programs import BUILD, kill_group, run, start
from support.waiting import wait_for

RIGS = Path(__file__).parent
SYSTEMD_OPTIONS = [
    "systemd.unit=rig-agent.service",
    "systemd.show_status=0",
    "systemd.mask=getty.target",
    "systemd.mask=systemd-binfmt.service",
    "systemd.mask=systemd-sysctl.service",
]


def prepared(name):
    """The cached folder that `prepare NAME` fills."""
    return Path(run(RIGS / "prepare", name, timeout=1200).stdout.strip())


class Guest:
    """A subclass supplies `_command`, which boots it."""

    def __init__(self, folder):
        self.folder = Path(folder)
        self.share = self.folder / "share"
        self.console = self.folder / "console.log"
        self.rig = self.share / ".rig"
        self.rig.mkdir(parents=True)
        for name in ("agent", "rig-agent.service"):
            shutil.copy(RIGS / name, self.rig)
        self.process = None
        self._fifos = []

    def __enter__(self):
        try:
            self.boot()
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *_):
        self.close()

    def _command(self):
        raise NotImplementedError

    def _open_fifos(self, folder):
        for path in (folder / "agent.in", folder / "agent.out"):
            path.unlink(missing_ok=True)
            os.mkfifo(path)
            self._fifos.append(os.open(path, os.O_RDWR))

    def _power_on(self):
        command = self._command()
        with self.console.open("ab") as log:
            self.process = start(*command, stdout=log, stderr=log)

    def boot(self):
        self._power_on()
        assert self._read_line("the boot", 600) == b"ready"

    def power_cut(self):
        """Ends the guest at once. `boot` starts it again."""
        if self.process:
            kill_group(self.process)
            self.process = None
        while self._fifos:
            os.close(self._fifos.pop())

    def close(self):
        self.power_cut()

    def _read_line(self, what, timeout):
        deadline, line = time.monotonic() + timeout, b""
        while not line.endswith(b"\n"):
            if select.select([self._fifos[1]], [], [], 0.5)[0]:
                line += os.read(self._fifos[1], 1 << 16)
            elif self.process.poll() is not None or time.monotonic() > deadline:
                # A late answer would be taken for the next command's.
                self.power_cut()
                console = self.console.read_text(errors="replace")
                raise AssertionError(f"the guest did not finish {what}:\n{console[-4000:]}")
        return line[:-1]

    def _send(self, script):
        assert self.process, "the guest is not running"
        with open(self._fifos[0], "wb", closefd=False) as fifo:
            fifo.write(base64.b64encode(script.encode()) + b"\n")

    def run(self, script, *, status=0, user=None, timeout=240):
        """Runs `bash -e -o pipefail` on the text, and asserts its exit status (None: any).

        A pipe into `grep -q` fails if that ends before the writer does, so use `grep -c`.
        """
        if user:
            script = f"runuser -u {user} -- bash -e -o pipefail -c {shlex.quote(script)}"
        self._send(script)
        code, *streams = self._read_line(repr(script), timeout).split(b":")
        stdout, stderr = (base64.b64decode(s).decode(errors="surrogateescape") for s in streams)
        assert status in (None, int(code)), (
            f"{script}: exit status {int(code)}, not {status}\n{stderr}\n{stdout[-4000:]}"
        )
        return subprocess.CompletedProcess(script, int(code), stdout, stderr)

    def json(self, script, **options):
        return json.loads(self.run(script, **options).stdout)

    def wait_until(self, script, timeout=120):
        """Repeats the command until it succeeds."""
        wait_for(lambda: self.run(script, status=None).returncode == 0, script, timeout, 0.2)

    def put(self, path):
        """Copies a program of the host to the guest's own disk, and returns its path there."""
        shutil.copy(path, self.rig / "file")
        target = f"/usr/local/bin/{Path(path).name}"
        self.run(f"install /mnt/.rig/file {shlex.quote(target)}")
        return target

    def install_build(self):
        """Puts in place what `meson install` would."""
        staging = self.folder / "staging"
        run("meson", "install", "-C", BUILD, "--no-rebuild", "--destdir", staging)
        run("tar", "-cf", self.rig / "build.tar", "-C", staging, ".")
        self.run("""
            tar -xmf /mnt/.rig/build.tar -C / --keep-directory-symlink --no-overwrite-dir
            systemd-sysusers
        """)

    def session(self, name="default"):
        """The session's entry in `perfctl status --json`."""
        (entry,) = (s for s in self.json("perfctl status --json")["sessions"] if s["name"] == name)
        return entry

    def journal(self, unit="perfcompd"):
        return self.run(f"journalctl --sync; journalctl --quiet --output=cat -u {unit}").stdout

    def unit_property(self, name):
        return self.run(f"systemctl show --value -p {name} perfcompd").stdout.strip()

    def override_unit(self, settings):
        """Replaces a drop-in for the [Service] section of perfcompd, from its next start on."""
        folder = "/run/systemd/system/perfcompd.service.d"
        text = shlex.quote(f"[Service]\n{settings}")
        self.run(f"mkdir -p {folder}; echo {text} >{folder}/test.conf; systemctl daemon-reload")

    def wait_for_new_daemon(self, old_pid):
        """Returns once another daemon is ready and its sessions are recording."""
        wait_for(lambda: self.unit_property("MainPID") not in ("0", old_pid), "a restart", 120)
        self.wait_until("perfctl status --check")

    def daemon_status(self):
        """The fields of the daemon's /proc/PID/status."""
        lines = self.run(f"cat /proc/{self.unit_property('MainPID')}/status").stdout.splitlines()
        return {name: value.strip() for name, value in (line.split(":", 1) for line in lines)}

    def daemon_capabilities(self):
        """The names of those that any of its threads is permitted."""
        tasks = f"/proc/{self.unit_property('MainPID')}/task"
        # A thread may end meanwhile.
        masks = self.run(f"grep -hsoP '^CapPrm:\\s\\K.*' {tasks}/*/status || true").stdout.split()
        assert masks
        names = run("setpriv", "--list-caps").stdout.split()
        return {name for bit, name in enumerate(names) for m in masks if int(m, 16) >> bit & 1}
