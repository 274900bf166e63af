"""Raw clients of the control socket, and daemons that see a group named perfcomp."""

import json
import os
import socket
from pathlib import Path

READERS, ADMINS, STRANGERS = 60001, 60002, 60003


def message(method, fields=None, **parameters):
    """A call as it goes on the wire. `fields` are further top-level ones."""
    name = method if "." in method else f"io.perfcomp.Daemon.{method}"
    return json.dumps({"method": name, "parameters": parameters, **(fields or {})}).encode() + b"\0"


class Client(socket.socket):
    """A connection that does only what the test tells it to."""

    def __init__(self, daemon, user=None):
        """`user` is a uid and gid to connect as; the socket keeps those credentials."""
        super().__init__(socket.AF_UNIX)
        self.unread = b""
        if user is None:
            self.connect(str(daemon.socket))
        elif child := os.fork():
            assert os.waitpid(child, 0)[1] == 0, f"uid {user} could not connect"
        else:
            self._connect_and_exit(str(daemon.socket), user)
        self.settimeout(60)

    def _connect_and_exit(self, path, user):
        status = 1
        try:
            os.setgroups([])
            os.setgid(user)
            os.setuid(user)
            status = self.connect_ex(path)
        finally:
            os._exit(status)

    def reply(self):
        """The next message, or None if the daemon has hung up."""
        while b"\0" not in self.unread:
            try:
                part = self.recv(65536)
            except ConnectionResetError:
                return None
            if not part:
                return None
            self.unread += part
        text, self.unread = self.unread.split(b"\0", 1)
        return json.loads(text.decode())

    def call(self, method, **parameters):
        self.sendall(message(method, **parameters))
        return self.reply()


def with_groups(folder):
    """A prefix for `Daemon.start` that gives the daemon an /etc/group of its own."""
    groups = Path(folder) / "group"
    groups.write_text(f"root:x:0:\nperfcomp:x:{READERS}:\noperators:x:{ADMINS}:\n")
    script = 'mount --bind "$0" /etc/group && exec "$@"'
    return ["unshare", "--mount", "--propagation", "private", "sh", "-c", script, groups]


def states(daemon):
    """Each session's state, by name."""
    return {s["name"]: s["state"] for s in daemon.call("Status")["parameters"]["sessions"]}


def proc_status(pid, tid=None):
    """The fields of a process's or thread's status file."""
    lines = Path(f"/proc/{pid}/task/{tid or pid}/status").read_text().splitlines()
    return {name: value.strip() for name, value in (line.split(":", 1) for line in lines)}
