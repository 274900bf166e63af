"""`perfctl serve`, and requests to it."""

import contextlib
import http.client
import json
import subprocess
from urllib.parse import parse_qs, urlencode, urlsplit

from support.programs import PERFCTL, running


class Served:
    def __init__(self, process):
        self.process = process
        self.url = process.stdout.readline().strip()
        self.address = urlsplit(self.url)
        (self.token,) = parse_qs(self.address.query)["token"]

    def send(self, path, *, method="GET", headers=None, **values):
        """Returns the connection, without waiting for the answer."""
        connection = http.client.HTTPConnection(self.address.netloc, timeout=120)
        query = urlencode({"token": self.token} | values)
        connection.request(method, f"{path}?{query}", headers=headers or {})
        return connection

    def get(self, path, **options):
        """The status and the body."""
        with contextlib.closing(self.send(path, **options)) as connection:
            response = connection.getresponse()
            return response.status, response.read()

    def json(self, path, **options):
        status, body = self.get(path, **options)
        assert status == 200, body
        return json.loads(body)

    def all_time(self):
        return "{start}_{end}".format(**self.json("/source")["all"])


@contextlib.contextmanager
def serving(perfctl, *arguments, env=None, **options):
    """The server must end in good order when it is told to."""
    options |= {"stdout": subprocess.PIPE, "text": True, "cwd": perfctl.cwd}
    with running(PERFCTL, "serve", *arguments, env=perfctl.env | (env or {}), **options) as process:
        yield Served(process)
        process.terminate()
        assert process.wait(60) == 0


def samples_in(data):
    cells, at, total = data["cells"], 0, 0
    while at < len(cells):
        total += sum(cells[at + 2 : at + 1 + 3 * cells[at] : 3])
        at += 1 + 3 * cells[at]
    return total
