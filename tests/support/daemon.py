"""A real perfcompd with a store, a socket and a configuration of its own."""

import contextlib
import json
import os
import signal
import socket
from pathlib import Path

from support.programs import PERFCOMPD, Perfctl, kill_group, start
from support.waiting import wait_for


class Daemon:
    """Lives in `folder`. It can be stopped or killed, and started again on the same store."""

    def __init__(self, folder, *, store=None, program=PERFCOMPD):
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        self.program = program
        self.store = Path(store or self.folder / "store")
        self.socket = self.folder / "control.sock"
        self.config = self.folder / "perfcompd.conf"
        self.log_path = self.folder / "perfcompd.log"
        self.perfctl = Perfctl(self.folder, self.socket, self.store)
        self.process = None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    @property
    def pid(self):
        return self.process.pid

    @property
    def command(self):
        paths = ["--config", self.config, "--socket", self.socket, "--store", self.store]
        return [self.program, *paths]

    def log(self):
        """Everything that the daemon has written, over all its starts."""
        return self.log_path.read_text(errors="surrogateescape") if self.log_path.exists() else ""

    def start(self, config=None, *, prefix=(), **options):
        """Returns once the daemon answers.

        `config` replaces the text of the configuration file. `prefix` is a command that execs the
        daemon, such as ["taskset", "1"]. Other options are those of `programs.start`.
        """
        assert self.process is None, "the daemon is already running"
        if config is not None or not self.config.exists():
            self.config.write_text(config or "")
        with self.log_path.open("ab") as log:
            command = [*prefix, *self.command]
            self.process = start(*command, cwd=self.folder, stdout=log, stderr=log, **options)
        wait_for(self._answers, "the daemon to answer", interval=0.005)
        return self

    def _answers(self):
        assert self.process.poll() is None, f"the daemon ended at its start:\n{self.log()}"
        try:
            return self.call("org.varlink.service.GetInfo")
        except (FileNotFoundError, ConnectionError):
            return None

    def stop(self):
        """Sends SIGTERM, and asserts a clean exit."""
        process, self.process = self.process, None
        try:
            # In this order: a late SIGCONT can cancel the stop that LeakSanitizer awaits at exit.
            process.send_signal(signal.SIGCONT)
            process.send_signal(signal.SIGTERM)
            status = process.wait(60)
        finally:
            kill_group(process)
        assert status == 0, f"the daemon ended with status {status}:\n{self.log()[-4000:]}"

    def kill(self):
        """Sends SIGKILL to the daemon and its children."""
        process, self.process = self.process, None
        kill_group(process)

    def close(self):
        if self.process:
            self.stop()

    @contextlib.contextmanager
    def frozen(self):
        """Holds the daemon under SIGSTOP."""
        self.process.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, self.pid, os.WSTOPPED)
        try:
            yield
        finally:
            self.process.send_signal(signal.SIGCONT)

    def call(self, method, **parameters):
        """One Varlink call; returns the whole reply. A bare method name is the daemon's."""
        if "." not in method:
            method = f"io.perfcomp.Daemon.{method}"
        with socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(60)
            connection.connect(str(self.socket))
            call = {"method": method, "parameters": parameters}
            connection.sendall(json.dumps(call).encode() + b"\0")
            reply = b""
            while not reply.endswith(b"\0"):
                if not (part := connection.recv(65536)):
                    raise ConnectionResetError("the daemon closed the connection")
                reply += part
        return json.loads(reply[:-1])

    def session(self, name="default"):
        """The session's entry in `perfctl status --json`."""
        (entry,) = (s for s in self.perfctl.json("status")["sessions"] if s["name"] == name)
        return entry

    def segments(self, name="default"):
        """The session's sealed files, oldest first."""
        files = (self.store / "sessions" / name).glob("*.perf.data")
        return sorted(files, key=lambda path: int(path.name.split("-")[1].split(".")[0]))

    def has_symbols(self, build_id):
        """Whether the loader, which works in the background, has saved those of this build."""
        return (self.store / "symbols/.build-id" / build_id[:2] / build_id[2:] / "elf").exists()

    def snapshot(self, *args, output="snapshot.data"):
        """Runs `perfctl snapshot ARGS`, and returns the path of the file."""
        path = self.folder / output
        self.perfctl("snapshot", *args, "-o", path)
        return path
