"""What a build host does: it makes programs, runs each for a moment, and deletes it."""

import re

from support.programs import run
from support.symbols import build_id
from support.workloads import workload

# The C library may have no symbols.
WHOLE = re.compile(r"_start [^ ]+ [^ ]+ main( sprawl_step_\d+){3} sprawl_leaf\b")


def run_new_programs(folder, seeds, seconds, *, prefix=(), paths=1):
    """Runs a copy of `sprawl` for each seed, each with a build id of its own."""
    original = workload("sprawl")
    image, identity = original.read_bytes(), bytes.fromhex(build_id(original))
    program = folder / "sprawl"
    for seed in seeds:
        program.write_bytes(image.replace(identity, seed.to_bytes(4, "big") + identity[4:], 1))
        program.chmod(0o755)
        run(*prefix, program, seconds, seed, paths)
        program.unlink()


def whole_and_named(stacks):
    """How many of the samples have the chain of `sprawl`'s spinning, with all its names."""
    return sum(count for stack, count in stacks.items() if WHOLE.match(" ".join(stack)))


def cut_or_unnamed(stacks):
    """How many are cut, or have a frame of `sprawl` without a name."""
    return sum(
        count
        for stack, count in stacks.items()
        if "[truncated]" in stack or any(re.match(r"\[unknown|\[?sprawl[^_]", f) for f in stack)
    )
