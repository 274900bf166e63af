"""Finds real addresses in what perfcomp has stored."""

import re
import struct

LINKED_KERNEL = 0xFFFF_FFFF_8100_0000


def ranges_in(maps):
    """The randomised parts of a /proc/PID/maps, which is given as text."""
    found = re.findall(r"^(\w+)-(\w+) ", maps, re.MULTILINE)
    ranges = [range(int(start, 16), int(end, 16)) for start, end in found]
    return [part for part in ranges if 1 << 46 < part.start < 1 << 56]


def words_within(data, ranges):
    """The aligned 64-bit words of an uncompressed recording that lie in any of the ranges."""
    (start, size) = struct.unpack_from("<2Q", data, 40)
    words = set(struct.unpack_from(f"<{size // 8}Q", data, start))
    return {word for word in words if any(word in part for part in ranges)}


def as_first_released(kallsyms):
    """A stored list as the first release has it: no checksum, and where one boot put the kernel."""
    lines = kallsyms.splitlines(keepends=True)[1:]
    return "".join(f"{int(line[:16], 16) + 0x1A600000:x}{line[16:]}" for line in lines)
