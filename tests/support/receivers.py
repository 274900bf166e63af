"""Strict stand-ins on loopback for S3, STS, Pyroscope and OTLP, written from the protocols.

A test sets `fault` to a function of the request. What it returns is sent in place of the usual
answer: a Reply, HANG, or None for no fault.
"""

import base64
import contextlib
import email.utils
import gzip
import hashlib
import hmac
import json
import re
import socket
import ssl
import threading
import time
import urllib.parse
import uuid
from collections import defaultdict
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

from support.programs import run

ACCESS_KEY, SECRET_KEY = "MADEUPACCESSKEY", "made-up/secret+key"
HANG = object()


class Request(NamedTuple):
    method: str
    path: str
    headers: object
    body: bytes
    at: float


@dataclass
class Reply:
    status: int
    body: bytes = b""
    headers: dict = field(default_factory=dict)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def _serve(self):
        receiver, size = self.server.receiver, int(self.headers.get("Content-Length", 0))
        request = Request(self.command, self.path, self.headers, self.rfile.read(size), time.time())
        reply = receiver.answer(request) if len(request.body) == size else None
        if reply is HANG:
            self.rfile.read(1)  # returns when the client gives up
        if reply in (None, HANG):
            self.close_connection = True
            return
        self.send_response_only(reply.status)
        usual = {"Date": email.utils.formatdate(usegmt=True), "Content-Length": len(reply.body)}
        for name, value in (usual | reply.headers).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(reply.body)

    def handle(self):
        with contextlib.suppress(ConnectionError, ssl.SSLError):
            super().handle()

    do_HEAD = do_PUT = do_POST = do_GET = _serve


def make_certificate(folder, name="IP:127.0.0.1"):
    """A certificate for `name` that is its own authority. Returns its file, with the key in it."""
    path = folder / f"{name}.pem"
    key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-noenc", "-keyout", "-"]
    subject = ["-subj", "/CN=test", "-addext", f"subjectAltName={name}"]
    path.write_text(run("openssl", "req", "-x509", *key, *subject).stdout)
    return path


class Receiver:
    """It holds its port from the start, and refuses connections until `listen`."""

    def __init__(self, certificate=None):
        self.requests, self.fault, self.lock = [], lambda request: None, threading.Lock()
        self.server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler, bind_and_activate=False)
        self.server.receiver = self
        self.server.socket.bind(("127.0.0.1", 0))
        port = self.server.socket.getsockname()[1]
        self.url = f"http{'s' if certificate else ''}://127.0.0.1:{port}"
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate)
            self.server.socket = context.wrap_socket(self.server.socket, server_side=True)
        self._thread = None

    def listen(self):
        if not self._thread:
            self.server.socket.listen(socket.SOMAXCONN)
            self._thread = threading.Thread(target=self.server.serve_forever, args=(0.01,))
            self._thread.start()
        return self

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self._thread:
            self.server.shutdown()
            self._thread.join()
        self.server.server_close()

    def answer(self, request):
        with self.lock:
            self.requests.append(request)
            return self.fault(request) or self.serve(request)


def s3_error(status, code, message="", **headers):
    body = f"<Error><Code>{code}</Code><Message>{message}</Message></Error>"
    return Reply(status, body.encode(), headers)


def _signature(request, scope, names, secret):
    path = urllib.parse.quote(urllib.parse.unquote_to_bytes(request.path))
    headers = "".join(f"{name}:{request.headers[name]}\n" for name in names.split(";"))
    canonical = [request.method, path, "", headers, names, request.headers["x-amz-content-sha256"]]
    digest = hashlib.sha256("\n".join(canonical).encode()).hexdigest()
    text = "\n".join(["AWS4-HMAC-SHA256", request.headers["x-amz-date"], scope, digest])
    key = f"AWS4{secret}".encode()
    for part in [*scope.split("/"), text]:
        key = hmac.digest(key, part.encode(), "sha256")
    return key.hex()


class S3(Receiver):
    """The bucket `profiles`, in the path or in the host's name."""

    def __init__(self, certificate=None):
        super().__init__(certificate)
        self.objects, self.types, self.region = {}, {}, "us-east-1"
        self.secrets = {ACCESS_KEY: (SECRET_KEY, None)}  # and the session token, if one is needed

    def config(self, **keys):
        return {"s3": {"endpoint": self.url, "bucket": "profiles"} | keys}

    def puts(self):
        return [request for request in self.requests if request.method == "PUT"]

    def keys(self, prefix):
        with self.lock:
            return sorted(key for key in self.objects if key.startswith(prefix))

    def download(self, folder):
        for key, body in self.objects.items():
            (folder / key).parent.mkdir(parents=True, exist_ok=True)
            (folder / key).write_bytes(body)
        return folder

    def _check_signature(self, request):
        pattern = r"AWS4-HMAC-SHA256 Credential=(\w+)/(\S+), SignedHeaders=(\S+), Signature=(\w+)"
        user, scope, names, signature = re.match(pattern, request.headers["Authorization"]).groups()
        ours = {name.lower() for name in request.headers if name.lower().startswith("x-amz-")}
        if user not in self.secrets:
            return s3_error(403, "InvalidAccessKeyId", f"there is no key {user}")
        secret, token = self.secrets[user]
        if token and request.headers["x-amz-security-token"] != token:
            return s3_error(400, "InvalidToken")
        if not scope.endswith(f"/{self.region}/s3/aws4_request"):
            return s3_error(400, "AuthorizationHeaderMalformed", "the region is wrong")
        if signature != _signature(request, scope, names, secret) or ours - set(names.split(";")):
            return s3_error(403, "SignatureDoesNotMatch")
        if request.headers["x-amz-content-sha256"] != hashlib.sha256(request.body).hexdigest():
            return s3_error(400, "XAmzContentSHA256Mismatch")
        return None

    def serve(self, request):
        in_host = re.fullmatch(r"(.*)\.localhost:\d+", request.headers["Host"])
        path = in_host[1] + request.path if in_host else request.path[1:]
        bucket, _, key = urllib.parse.unquote(path).partition("/")
        if error := self._check_signature(request):
            return error
        if bucket != "profiles":
            return s3_error(404, "NoSuchBucket")
        if request.method == "HEAD":
            headers = {"ETag": '"x"', "Content-Type": self.types.get(key)}
            return Reply(200, headers=headers) if key in self.objects else Reply(404)
        md5 = base64.b64encode(hashlib.md5(request.body).digest()).decode()
        if request.headers["Content-MD5"] != md5:
            return s3_error(400, "BadDigest")
        if request.headers["If-None-Match"] == "*" and key in self.objects:
            return s3_error(412, "PreconditionFailed")
        self.objects[key], self.types[key] = request.body, request.headers["Content-Type"]
        return Reply(200, headers={"ETag": '"x"'})


class Sts(Receiver):
    """Gives new keys to `s3` in exchange for the token that it keeps in `token_file`."""

    ROLE = "arn:aws:iam::123456789012:role/perfcomp"

    def __init__(self, s3, token_file):
        super().__init__()
        self.s3, self.token_file, self.lifetime = s3, token_file, 3600
        self.replace_token("made.up/identity")

    def replace_token(self, token):
        self.token = token
        self.token_file.write_text(f"{token}\n")

    def keys(self):
        files = {"web-identity-token-file": self.token_file}
        return {"sts-endpoint": self.url, "role-arn": self.ROLE} | files

    def environment(self):
        return {"AWS_ROLE_ARN": self.ROLE, "AWS_WEB_IDENTITY_TOKEN_FILE": self.token_file}

    def age(self):
        return time.time() - self.requests[-1].at

    def serve(self, request):
        form = dict(urllib.parse.parse_qsl(request.body.decode()))
        wanted = {"Action": "AssumeRoleWithWebIdentity", "Version": "2011-06-15"}
        wanted |= {"RoleArn": self.ROLE, "WebIdentityToken": self.token}
        if not form.pop("RoleSessionName", None) or form != wanted:
            return s3_error(400, "InvalidIdentityToken")
        user, secret, token = (f"{kind}{len(self.requests)}" for kind in ("KEY", "se/c", "to+ken="))
        self.s3.secrets[user] = secret, token
        end = time.strftime("%FT%TZ", time.gmtime(request.at + self.lifetime))
        parts = {"AccessKeyId": user, "SecretAccessKey": secret, "SessionToken": token}
        text = "".join(f"<{k}>{v}</{k}>\n" for k, v in (parts | {"Expiration": end}).items())
        return Reply(200, f"<Credentials>{text}</Credentials>".encode())


def length_field(number, data):
    """A protocol buffer's field, of less than 128 bytes."""
    return bytes([number << 3 | 2, len(data)]) + data


def _varints(data):
    """Yields each number, and the position after it."""
    value = shift = 0
    for position, byte in enumerate(data, 1):
        value |= (byte & 0x7F) << shift
        shift += 7
        if byte < 0x80:
            yield value, position
            value = shift = 0


def _fields(data):
    """A protocol buffer's values, by field number."""
    found, data = defaultdict(list), memoryview(data)
    while data:
        numbers = _varints(data)
        tag, end = next(numbers)
        assert tag & 7 in (0, 1, 2), "unexpected wire type"
        value, end = (8, end) if tag & 7 == 1 else next(numbers)
        size = value if tag & 7 else 0
        found[tag >> 3].append(bytes(data[end : end + size]) if tag & 7 else value)
        data = data[end + size :]
    return found


class Push(NamedTuple):
    labels: dict
    pprof: bytes  # as it was sent
    size: int  # uncompressed
    time_ns: int
    duration_ns: int
    samples: int
    functions: set
    types: tuple
    nanoseconds: int  # or events: the sum of the last type


def connect_error(status, code, message="", **headers):
    return Reply(status, json.dumps({"code": code, "message": message}).encode(), headers)


def _series_labels(series):
    pairs = [(label[1][0].decode(), label[2][0].decode()) for label in map(_fields, series[1])]
    labels = dict(pairs)
    assert len(labels) == len(pairs), "a label is repeated"
    assert {"__name__", "service_name"} <= set(labels), "a label is missing"
    for name, value in pairs:
        assert re.fullmatch(r"[a-zA-Z_][a-zA-Z0-9_]{0,1023}", name), "a bad label name"
        assert len(value.encode()) <= 2048, "a label is too long"
    return labels


def parse_pushes(request):
    """Asserts what a Pyroscope server would answer 400 for."""
    return [_parse_series(request, _fields(series)) for series in _fields(request.body)[1]]


def _parse_series(request, series):
    (sample,) = map(_fields, series[2])
    labels, raw = _series_labels(series), gzip.decompress(sample[1][0])
    uuid.UUID(sample[2][0].decode())
    profile = _fields(raw)
    strings = [text.decode() for text in profile[6]]
    rows, functions = list(map(_fields, profile[2])), list(map(_fields, profile[5]))
    assert len(raw) <= 4 << 20 and 0 < len(rows) <= 16000, "too large, or empty"
    assert -600 < request.at - profile[9][0] / 1e9 < 3600, "too old, or from the future"
    assert all("-" not in strings[_fields(kind)[1][0]] for kind in profile[1]), "a bad sample type"
    assert all(item[1] for item in [*functions, *map(_fields, profile[4])]), "an id of 0"
    assert not any(row[3] for row in rows), "a sample's label would make a series of its own"
    samples = sum(next(_varints(row[2][0]))[0] for row in rows)
    names = {strings[function[2][0]] for function in functions}
    kinds = map(_fields, profile[1])
    types = tuple("/".join(strings[kind[n][0]] for n in (1, 2)) for kind in kinds)
    weight = sum(list(_varints(row[2][0]))[-1][0] for row in rows)
    times = profile[9][0], profile[10][0]
    return Push(labels, sample[1][0], len(raw), *times, samples, names, types, weight)


class Pyroscope(Receiver):
    """`push_fault` is given each series, and may return the status, code and text of an error."""

    def __init__(self, certificate=None):
        super().__init__(certificate)
        self.pushes, self.burst, self.push_fault = [], 2 << 20, lambda push: None

    def config(self, **keys):
        return {"pyroscope": {"url": self.url} | keys}

    def samples(self):
        """As a query for the CPU would count them: of profiles with equal labels and time, one."""
        with self.lock:
            kept = {(str(p.labels), p.time_ns // 10**6): p for p in self.pushes}
            assert len(kept) == len(self.pushes), "a profile was sent twice, or hides another"
            return sum(p.samples for p in kept.values() if p.labels["__name__"] != "off_cpu")

    def serve(self, request):
        if (request.method, request.path) != ("POST", "/push.v1.PusherService/Push"):
            return Reply(404)
        if request.headers["Content-Type"] != "application/proto":
            return Reply(415)
        try:
            pushes = parse_pushes(request)
        except (AssertionError, ValueError, IndexError, OSError) as error:
            return connect_error(400, "invalid_argument", repr(error))
        errors = {index: error for index, p in enumerate(pushes) if (error := self._store(p))}
        if not errors:
            return Reply(200)
        message = "; ".join(
            f"push series with index {index} and id {uuid.uuid4()} failed: {code}: {text}"
            for index, (_, code, text) in errors.items()
        )
        return connect_error(*next(iter(errors.values()))[:2], message)

    def _store(self, push):
        if push.size > self.burst:
            return 429, "resource_exhausted", "above the burst size"
        return self.push_fault(push) or self.pushes.append(push)


class Otlp(Receiver):
    """It keeps the requests that it took, for support.otlp to decode."""

    def __init__(self, certificate=None):
        super().__init__(certificate)
        self.bodies, self.answer_body = [], b""

    def config(self, **keys):
        return {"otlp": {"url": self.url} | keys}

    @staticmethod
    def _cpu_rows(body):
        for resource in map(_fields, _fields(body)[1]):
            profile = _fields(_fields(resource[2][0])[2][0])
            yield from profile[2] if profile[6] else []  # waits have no period

    def samples_in(self, body):
        return sum(next(_varints(_fields(row)[4][0]))[0] for row in self._cpu_rows(body))

    def samples(self):
        with self.lock:
            return sum(map(self.samples_in, self.bodies))

    def serve(self, request):
        if request.method != "POST":
            return Reply(405)
        if request.headers["Content-Type"] != "application/x-protobuf":
            return Reply(415)
        assert request.headers["Content-Encoding"] == "gzip"
        self.bodies.append(gzip.decompress(request.body))
        return Reply(200, self.answer_body, {"Content-Type": "application/x-protobuf"})
