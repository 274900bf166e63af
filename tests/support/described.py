"""The profiles that render-made takes, as perf.data files for the commands themselves."""

import hashlib

from support.perfdata import KERNEL, MMAP2, SECOND, USER, USER_MODE, Recording, padded
from support.programs import run

START = 600 * SECOND  # 03:10:00 UTC
HAS_BUILD_ID, READ_EXECUTE, PRIVATE = 1 << 14, 5, 2
PERIOD = SECOND // 100
USER_BASE, KERNEL_BASE, FUNCTION_SIZE = 0x400000, 0xFFFFFFFFC0000000, 16


def _library(path, names, build_id):
    """Returns the functions' offsets."""
    lines = (
        f".type {name}, %function\n{name}: .skip {FUNCTION_SIZE}\n.size {name}, {FUNCTION_SIZE}\n"
        for name in names
    )
    flags = ["-shared", "-nostdlib", f"-Wl,--build-id=0x{build_id.hex()}"]
    run("gcc", *flags, "-xassembler", "-", "-o", path, stdin_data="".join(lines))
    symbols = (line.split() for line in run("nm", path).stdout.splitlines())
    return {name: int(offset, 16) for offset, _, name in symbols}


def record_described(description, path):
    """Gaps are left out, and a row's samples are spread over its second."""
    lines = description.splitlines()
    rows = [line.split(" ", 3)[1:] for line in lines if line.startswith("row ")]
    stacks = [words.replace("l:", "").split("\t") for _, _, words in rows]
    names = sorted({name for stack in stacks for name in stack[1:]})
    library = path.with_suffix(".so")
    build_id = hashlib.sha256(repr(names).encode()).digest()[:20]
    offsets = _library(library, [name for name in names if not name.startswith("k:")], build_id)
    addresses = {name: USER_BASE + offset for name, offset in offsets.items()}
    recording = Recording()
    recording.set_wall_clock()
    for name in (name for name in names if name.startswith("k:")):
        addresses[name] = KERNEL_BASE + FUNCTION_SIZE * len(addresses)
        recording.ksymbol(START, addresses[name], FUNCTION_SIZE, name[2:])
    threads = sorted({stack[0] for stack in stacks})
    for pid, thread in enumerate(threads, 1):
        recording.comm(START, pid, thread)
        place = recording.pack("iiQQQ", pid, pid, USER_BASE, 1 << 20, 0)
        file = recording.pack("B3x20sII", 20, build_id, READ_EXECUTE, PRIVATE) + padded(
            str(library)
        )
        recording.context(MMAP2, place + file, START, pid, USER_MODE | HAS_BUILD_ID)
    for (second, count, _), (thread, *stack) in zip(rows, stacks, strict=True):
        inside = [addresses[name] + 4 for name in reversed(stack)]
        kernel = [address for address in inside if address >= KERNEL_BASE]
        chain = [*([KERNEL, *kernel] if kernel else []), USER, *inside[len(kernel) :]]
        for i in range(int(count)):
            time = START + int(second) * SECOND + i * (SECOND - 1) // max(int(count) - 1, 1)
            recording.sample(time, threads.index(thread) + 1, chain, period=PERIOD)
    recording.save(path)
