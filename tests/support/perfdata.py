"""Writes perf.data files field by field, for what this machine's perf cannot record."""

import struct

from support.programs import run

MMAP, LOST, COMM, THROTTLE, FORK, SAMPLE, MMAP2, LOST_SAMPLES = 1, 2, 3, 5, 7, 9, 10, 13
KSYMBOL, CGROUP, DEFERRED, ATTR, ROUND, AUXTRACE, FEATURE = 17, 19, 22, 64, 68, 71, 80
COMPRESSED, COMPRESSED2 = 81, 83
KERNEL_MODE, USER_MODE, GUEST_MODE = 1, 2, 4
KERNEL, USER, USER_DEFERRED = 2**64 - 128, 2**64 - 512, 2**64 - 640
HOSTNAME, ARCH, DIR_FORMAT, COMPRESSION, CLOCK_DATA = 3, 6, 24, 27, 29

# Bits of sample_type.
IP, TID, TIME, CALLCHAIN, CPU, PERIOD, RAW, BRANCHES = 1, 2, 4, 32, 128, 256, 1024, 2048
REGS_USER, STACK_USER, IDENTIFIER, CGROUP_ID = 1 << 12, 1 << 13, 1 << 16, 1 << 21
USUAL = IDENTIFIER | IP | TID | TIME | CPU | PERIOD | CALLCHAIN

SECOND = 10**9
EPOCH = 1_772_334_000  # the wall clock at sample time 0, in a file that has one


def padded(text):
    data = text.encode(errors="surrogateescape") + b"\0"
    return data + bytes(-len(data) % 8)


def zstd(data):
    return run("zstd", "-3", "--no-check", stdin_data=data, text=False).stdout


class Recording:
    """Each method named after a record appends one to `records`."""

    def __init__(self, order="<", fields=USUAL, *, events=(0,), timed=True, attr_size=112):
        self.order, self.fields, self.timed, self.attr_size = order, fields, timed, attr_size
        self.events = events  # software events, by config; the ids count from 1
        self.branch_type = 0
        self.records = []
        self.features = {HOSTNAME: self.string("elsewhere"), ARCH: self.string("x86_64")}
        self.max_stack = 0

    def pack(self, layout, *values):
        return struct.pack(self.order + layout, *values)

    def words(self, values):
        return self.pack(f"{len(values)}Q", *values)

    def string(self, text):
        return self.pack("I", len(padded(text))) + padded(text)

    def set_wall_clock(self):
        self.features[CLOCK_DATA] = self.pack("IIQQ", 1, 1, EPOCH * SECOND, 0)

    def record(self, kind, body=b"", misc=0):
        return self.pack("IHH", kind, misc, 8 + len(body)) + body

    def add(self, kind, body=b"", misc=0):
        self.records.append(self.record(kind, body, misc))

    def _chosen(self, *parts):
        return b"".join(data for bit, data in parts if self.fields & bit)

    def context(self, kind, body, time, pid=0, misc=0):
        trailer = self._chosen(
            (TID, self.pack("ii", pid, pid)),
            (TIME, self.pack("Q", time)),
            (CPU, self.pack("II", 0, 0)),
            (IDENTIFIER, self.pack("Q", 1)),
        )
        self.add(kind, body + (trailer if self.timed else b""), misc)

    def comm(self, time, pid, name, tid=None):
        self.context(COMM, self.pack("ii", pid, tid or pid) + padded(name), time, pid)

    def fork(self, time, pid, parent, tid=None):
        body = self.pack("iiiiQ", pid, parent, tid or pid, parent, time)
        self.context(FORK, body, time, pid)

    def mmap(self, time, pid, start, length, path, offset=0):
        body = self.pack("iiQQQ", pid, pid, start, length, offset) + padded(path)
        self.context(MMAP, body, time, pid, KERNEL_MODE if pid == -1 else USER_MODE)

    def ksymbol(self, time, address, length, name, *, kind=1, flags=0, pid=-1):
        body = self.pack("QIHH", address, length, kind, flags) + padded(name)
        self.context(KSYMBOL, body, time, pid)

    def cgroup(self, time, number, path):
        self.context(CGROUP, self.pack("Q", number) + padded(path), time)

    def sample(self, time, pid, chain, *, tid=None, cpu=0, period=1000, event=1, **more):
        """`chain` has its markers. `more` may give `mode`, `ip` and `tail`, the later fields."""
        body = self._chosen(
            (IDENTIFIER, self.pack("Q", event)),
            (IP, self.pack("Q", more.get("ip", chain[1]))),
            (TID, self.pack("ii", pid, tid or pid)),
            (TIME, self.pack("Q", time)),
            (CPU, self.pack("II", cpu, 0)),
            (PERIOD, self.pack("Q", period)),
            (CALLCHAIN, self.words([len(chain), *chain])),
        )
        mode = more.get("mode", KERNEL_MODE if chain[0] == KERNEL else USER_MODE)
        self.add(SAMPLE, body + more.get("tail", b""), mode)

    def compress(self, piece_size, kind=COMPRESSED):
        """Replaces the records by one zstd stream, cut anywhere."""
        stream, self.records = zstd(b"".join(self.records)), []
        for at in range(0, len(stream), piece_size):
            piece = stream[at : at + piece_size]
            if kind == COMPRESSED2:
                piece = self.pack("Q", len(piece)) + piece + bytes(-len(piece) % 8)
            self.add(kind, piece)
        self.features[COMPRESSION] = self.pack("5I", 0, 1, 3, 1, 1 << 20)

    def _attr(self, config):
        bit = 18 if self.order == "<" else 63 - 18  # sample_id_all
        attr = self.pack(
            "IIQQQQQ", 1, self.attr_size, config, 1000, self.fields, 0, self.timed << bit
        )
        attr += bytes(24) + self.pack(
            "QQ", self.branch_type, 0xFF0FFF * bool(self.fields & REGS_USER)
        )
        attr = attr.ljust(108, b"\0") + self.pack("H", self.max_stack)
        return attr.ljust(self.attr_size, b"\0")[: self.attr_size]

    def as_file(self, magic=None, *, narrow_bitmap=False):
        count, data = len(self.events), b"".join(self.records)
        attrs = b"".join(
            self._attr(config) + self.pack("QQ", 104 + 8 * i, 8)
            for i, config in enumerate(self.events)
        )
        attrs_at = 104 + 8 * count
        data_at = attrs_at + len(attrs)
        table, bodies = b"", b""
        for _, body in sorted(self.features.items()):
            table += self.pack(
                "QQ", data_at + len(data) + 16 * len(self.features) + len(bodies), len(body)
            )
            bodies += body
        bitmap = self.pack("I" if narrow_bitmap else "Q", sum(1 << bit for bit in self.features))
        header = (magic or self._magic()) + self.words(
            [104, self.attr_size + 16, attrs_at, len(attrs), data_at, len(data), 0, 0]
        )
        ids = self.words(range(1, count + 1))
        return header + bitmap.ljust(32, b"\0") + ids + attrs + data + table + bodies

    def as_pipe(self):
        head = [
            self.record(ATTR, self._attr(c) + self.words([i + 1]))
            for i, c in enumerate(self.events)
        ]
        head += [self.record(FEATURE, self.words([bit]) + b) for bit, b in self.features.items()]
        return self._magic() + self.words([16]) + b"".join(head + self.records)

    def _magic(self):
        return self.pack("Q", 0x32454C4946524550)

    def save(self, path):
        path.write_bytes(self.as_file())
        return path


def small_recording(**options):
    """Two processes, with 30 and 10 samples in `a` and `b`: see SMALL_FOLDED."""
    recording = Recording(**options)
    for pid, name in ((10, "a"), (20, "b")):
        recording.comm(0, pid, name)
        recording.mmap(0, pid, 0x10000, 0x1000, f"/nowhere/{name}")
    for i in range(40):
        pid = 10 if i % 4 else 20
        recording.sample(SECOND + i * 1000, pid, [USER, 0x10010 + pid, 0x10100], cpu=i % 2)
    return recording


SMALL_FOLDED = {"a;a+0x100;a+0x1a": 30, "b;b+0x100;b+0x24": 10}


def parse_folded(text):
    return {
        stack: int(count) for stack, count in (line.rsplit(" ", 1) for line in text.splitlines())
    }


def folded(perfctl, *args, **options):
    """The stacks of `perfctl export`, with their counts."""
    return parse_folded(perfctl("export", "--format", "folded", *args, **options).stdout)
