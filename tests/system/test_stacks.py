"""Stacks from the real daemon, as stock perf shows them."""

import contextlib
import os
import re
import shutil
import struct
import subprocess
from collections import Counter
from pathlib import Path

import pytest

from support.cgroups import Cgroup, hierarchies
from support.daemon import Daemon
from support.needs import need_program, need_sampling, optional_path
from support.perf import assert_readable, perf_script
from support.perfdata import folded
from support.programs import NOBODY, run, start
from support.unwind import FRAME_POINTERS, NO_RULES, stacks, stacks_library, stacks_rust
from support.waiting import wait_for
from support.workloads import GO, workload

SECONDS = 0.06
CUT = "[truncated]"

# Chains are patterns, innermost frame first. A frame in the C library is `libc`, whatever its name.
MAIN = "main libc libc _start"
PLAIN = f"leaf work middle case_plain {MAIN}"
REALIGN = f"leaf work with_alloca realigned realigned_with_alloca case_realign {MAIN}"
HANDLER = "leaf work inner_handler libc interrupted"


class Recording:
    """A session that samples only the programs that it runs."""

    def __init__(self, daemon, cgroup):
        self.daemon = daemon
        self.cgroup = cgroup
        self.output = None

    def run_once(self, *command, **options):
        """Runs a command to its end, and returns a snapshot of its process."""
        with start(*self.cgroup.prefix, *command, stdout=subprocess.PIPE, **options) as process:
            self.output = process.stdout.read()
        assert process.returncode == 0
        return self.daemon.snapshot("--all", "--pid", process.pid)

    def cut_for(self, reason):
        return self.daemon.session()["truncated_by_reason"].get(reason, 0)

    def run(self, *command, **options):
        """A snapshot does not wait for the loader, so on a busy machine a first run may be cut."""

        def attempt():
            before = self.cut_for("still-loading"), self.daemon.session()["lost"]
            path = self.run_once(*command, **options)
            return (self.cut_for("still-loading"), self.daemon.session()["lost"]) == before and path

        return wait_for(attempt, "a run with its binaries loaded and no sample lost")

    def samples(self, *command):
        return self.read(self.run(*command))

    def read(self, path):
        return perf_script(path, symbols=self.daemon.store / "symbols")

    def chains(self, *command):
        return count_chains(self.samples(*command))

    def folded(self, leaf, *command):
        """The user stacks that hold `leaf`, outermost first, as perfctl names them."""
        path = self.run(*command)

        # The names are saved in the background.
        def stacks_with_leaf():
            found = Counter()
            for stack, count in folded(self.daemon.perfctl, "-i", path, "--no-inline").items():
                names = [n for n in stack.split(";")[1:] if not n.endswith("_[k]")]
                if re.search(leaf, text := ";".join(names).replace(".abi0", "")):
                    found[text] += count
            return found

        return wait_for(stacks_with_leaf, f"samples in {leaf}")


@contextlib.contextmanager
def recording_in(folder, *settings):
    need_sampling()
    cgroup = Cgroup(hierarchies()["unified"] / folder.name)
    try:
        with Daemon(folder).start() as daemon:
            group = f"/{cgroup.path.name}"
            daemon.perfctl("start", "--frequency", 999, "--cgroup", group, *settings)
            yield Recording(daemon, cgroup)
    finally:
        cgroup.remove()


@pytest.fixture(scope="module")
def recording(module_scratch):
    with recording_in(module_scratch) as recording:
        yield recording


@pytest.fixture
def fp_recording(scratch):
    with recording_in(scratch, "--stacks", "fp") as recording:
        yield recording


def frame_name(frame):
    binary = Path(frame.dso).name
    if binary.startswith("libc.so"):
        return "libc"
    if binary in (CUT, "[vdso]"):
        return binary
    return "jit" if binary.startswith(("anon", "perf-")) else frame.symbol


def count_chains(samples):
    chains = Counter()
    for sample in samples:
        chains[" ".join(frame_name(frame) for frame in sample.frames if frame.ip < 1 << 63)] += 1
    return chains


def matches(pattern, chain):
    return re.fullmatch(pattern.replace("[", r"\[").replace("]", r"\]"), chain)


def expect(chains, leaf, *patterns):
    """Every chain that begins with `leaf` is one of the patterns, and each of them occurs."""
    found = [chain for chain in chains if chain.startswith(f"{leaf} ")]
    assert [chain for chain in found if not any(matches(p, chain) for p in patterns)] == []
    assert [p for p in patterns if not any(matches(p, chain) for chain in found)] == [], chains


def expect_leaf(chains, *patterns):
    expect(chains, "leaf", *patterns)


# First, so that few other binaries have cut stacks to be blamed for.
def test_broken_rules_cut_the_stack_and_the_daemon_goes_on(recording, scratch):
    program, rules = scratch / "broken", scratch / "rules"
    # With the original's build id, stock perf would name the original from this copy's symbols.
    changes = f"--dump-section=.eh_frame={rules}", "--remove-section=.note.gnu.build-id"
    run("objcopy", *changes, stacks("static"), program)
    image, section = bytearray(program.read_bytes()), rules.read_bytes()
    base, at = image.index(section), 0
    # Every entry keeps its addresses, and gets instructions that do not exist.
    while length := struct.unpack_from("<I", section, at)[0]:
        if struct.unpack_from("<I", section, at + 4)[0]:
            image[base + at + 17 : base + at + 4 + length] = b"\x3f" * (length - 13)
        at += 4 + length
    program.write_bytes(image)

    expect_leaf(recording.chains(program, SECONDS, "plain"), f"leaf {CUT}")
    assert recording.cut_for("unsupported-rule") >= 20
    assert str(program) in str(recording.daemon.perfctl.json("status")["truncated_in"])
    expect_leaf(recording.chains(stacks(), SECONDS, "plain"), PLAIN)


@pytest.mark.parametrize(
    "build",
    ["pie", "non-pie", "static", "no-eh-frame-hdr", "lld", "debug-frame", "frame-pointers"],
)
def test_every_build_gives_the_same_chains(recording, build):
    chains = recording.chains(stacks(build), SECONDS, "plain", "realign")
    libc = r"__libc_start_call_main __libc_start_main\w*" if build == "static" else "libc libc"
    expect_leaf(chains, *(chain.replace("libc libc", libc) for chain in (PLAIN, REALIGN)))


def test_a_stripped_program_has_the_frames_of_its_twin(recording, scratch):
    def places(frames):
        """Each file is stored at an address of its own, which perf 6.12 shows."""
        lowest = {frame.dso: frame.ip for frame in sorted(frames, key=lambda frame: -frame.ip)}
        return tuple(frame.ip - lowest[frame.dso] // 4096 * 4096 for frame in frames)

    twin, stripped = stacks("non-pie"), scratch / "stripped"
    run("strip", "--remove-section=.note.gnu.build-id", "-o", stripped, twin)
    common = []
    for program in (twin, stripped):
        samples = recording.samples(program, SECONDS, "plain")
        callers = Counter(places(sample.frames[1:]) for sample in samples)
        # A compiler may call the leaf from two places.
        common.append({chain for chain, count in callers.items() if count > len(samples) / 8})
    assert common[0] == common[1]
    assert {len(chain) for chain in common[0]} == {len(PLAIN.split()) - 1}


def test_callbacks_threads_and_generated_code(recording):
    expect_leaf(
        recording.chains(stacks(), SECONDS, "callback", "thread", "jit"),
        f"leaf work compare (libc )+case_callback {MAIN}",
        "leaf work middle thread_main libc libc",
        f"leaf work middle jit case_jit {MAIN}",
    )


def test_generated_code_without_a_frame_is_cut_there(recording):
    before = recording.cut_for("no-frame-pointer")
    chains = recording.chains(workload("stacks", *FRAME_POINTERS), SECONDS, "frameless_jit")
    expect_leaf(chains, f"leaf work middle jit {CUT}")
    expect(chains, "jit", f"jit {CUT}")
    assert recording.cut_for("no-frame-pointer") >= before + 20


@pytest.mark.parametrize("build", ["pie", "static"])
def test_a_fiber_ends_at_its_entry(recording, build):
    found = recording.folded(";leaf$", stacks(build), SECONDS, "fiber")
    assert set(found) == {"__start_context;fiber_main;middle;work;leaf"}


def test_a_coroutine_ends_at_a_return_address_of_zero(recording):
    chains = recording.chains(workload("stacks_assembly"), SECONDS)
    expect(chains, "coroutine_leaf", "coroutine_leaf coroutine_main")


@pytest.mark.parametrize("algorithm", ["aes-128-gcm", "sha512"])
def test_openssl(recording, algorithm):
    command = "speed", "-seconds", 1, "-bytes", 16384, "-evp", algorithm
    # A stack that is cut in the assembly never reaches `EVP_`, so all of the process's count.
    found = recording.folded(".", need_program("openssl"), *command)
    assert sum(n for stack, n in found.items() if "EVP_" in stack) >= 100
    assert sum(n for stack, n in found.items() if CUT in stack) <= 0.01 * found.total(), found


@pytest.mark.parametrize(
    ("compression", "place", "owner"),
    [("none", ".", 0), ("zlib", ".debug", 0), ("zstd", ".", NOBODY), ("zlib-gnu", ".", 0)],
)
def test_rules_in_a_separate_debug_file(recording, scratch, compression, place, owner):
    built = workload(
        "stacks", *NO_RULES, "-g", f"-Wl,--build-id=0x{compression.encode().hex():0<40}"
    )
    program, debug = scratch / "split", scratch / place / "split.debug"
    debug.parent.mkdir(exist_ok=True)
    run("objcopy", "--only-keep-debug", f"--compress-debug-sections={compression}", built, debug)
    run("objcopy", "--strip-debug", f"--add-gnu-debuglink={debug}", built, program)
    for path in (program, debug):
        os.chown(path, owner, owner)
    expect_leaf(recording.chains(program, SECONDS, "plain"), PLAIN)

    # The reader unwinds perf's copies of the stack with the same rules.
    data = scratch / "perf.data"
    options = "-N", "-e", "cpu-clock:u", "--call-graph", "dwarf", "-o", data
    run("perf", "record", *options, program, SECONDS, "plain")
    found = [s for s in folded(recording.daemon.perfctl, "-i", data) if s.endswith(";leaf")]
    assert found
    assert all(re.fullmatch("split;_start;.*;main;case_plain;middle;work;leaf", s) for s in found)


def test_fp_stacks_are_right_or_marked(fp_recording):
    program = workload("stacks", *FRAME_POINTERS)
    # The leaf has no frame, so the kernel's chain alone would lack `work`.
    chains = fp_recording.chains(program, SECONDS, "plain", "thread", "fat", "jit", "hundreds")
    expect_leaf(
        chains,
        "leaf work middle case_plain main libc",
        "leaf work middle thread_main libc",
        "leaf work fat_frame case_fat main libc",
        "leaf work middle jit case_jit main libc",
        f"leaf work (recurse )+{CUT}",
    )
    assert fp_recording.cut_for("too-deep") >= 20

    expect_leaf(
        fp_recording.chains(stacks(), SECONDS, "plain", "fat"),
        "leaf work middle case_plain main libc",
        f"leaf work fat_frame {CUT}",
    )
    assert fp_recording.cut_for("no-frame-pointer") >= 20


def test_signal_handlers(recording):
    expect_leaf(
        recording.chains(stacks(), SECONDS, "signals", "near_stack", "far_stack"),
        # On a busy machine the timer may fire before `ualarm` has returned.
        f"{HANDLER} outer_handler libc (libc )*wait_for_timer case_signals {MAIN}",
        f"{HANDLER} signal_on case_near_stack {MAIN}",
        f"{HANDLER} {CUT}",
    )


def test_prologues_vdso_plt_and_kernel(recording):
    samples = recording.samples(stacks(), 2 * SECONDS, "prologues", "vdso", "plt", "kernel")
    chains = count_chains(samples)

    expect(chains, "saver", f"(saver ){{1,2}}case_prologues {MAIN}")
    expect(chains, "[vdso]", rf"([vdso] )+libc (\w+ )*case_\w+ {MAIN}")
    assert sum(n for chain, n in chains.items() if "libc case_vdso" in chain) >= 5
    in_kernel = count_chains(sample for sample in samples if sample.frames[0].ip >> 63)
    assert in_kernel[f"libc case_kernel {MAIN}"] >= 5
    # The name that perf gives to a stub depends on its version.
    for chain in chains:
        assert "case_" not in chain or chain.endswith(MAIN)


def test_a_library_at_the_address_of_an_unloaded_one(recording):
    libraries = stacks_library("first_inner", 256), stacks_library("other_inner", 512)
    samples = recording.samples(stacks(), SECONDS, *libraries)
    assert len(set(recording.output.split())) == 1, "the libraries were at different addresses"

    samples = [sample for sample in samples if sample.symbols[:1] == ["leaf"]]
    expect_leaf(
        count_chains(samples),
        f"leaf work middle first_inner library_entry case_library {MAIN}",
        f"leaf work middle other_inner library_entry case_library {MAIN}",
    )
    order = [sample.symbols[3] for sample in samples]
    assert order == sorted(order)


def test_deep_and_fat_stacks_are_right_or_marked(recording):
    before = recording.cut_for("too-deep")
    chains = recording.chains(stacks(), SECONDS, "deep", "bottomless", "fat")
    assert recording.cut_for("too-deep") > before
    expect_leaf(
        chains,
        f"leaf work (recurse ){{1000}}case_deep {MAIN}",
        f"leaf work (recurse ){{1020,1022}}{CUT}",
        f"leaf work fat_frame {CUT}",
    )


def test_the_kernels_chain_continues_where_there_are_frame_pointers(recording):
    # The leaf has no frame, and the C library keeps no frame pointers.
    expect_leaf(
        recording.chains(workload("stacks", *FRAME_POINTERS), SECONDS, "fat", "far_stack"),
        f"leaf work fat_frame case_fat main libc {CUT}",
        f"{HANDLER} signal_on case_far_stack main libc {CUT}",
    )


def test_garbage_and_cycles_give_no_false_frame(recording):
    expect_leaf(
        recording.chains(stacks(), SECONDS, "garbage", "cycle"),
        f"leaf work smasher {CUT}",
        f"leaf work middle jit jit {CUT}",
    )


def test_a_32_bit_process_keeps_the_kernels_chain(recording):
    program = workload("stacks", "-m32", "-O0")
    chains = recording.chains(program, SECONDS, "plain")
    whole = sum(n for chain, n in chains.items() if chain.startswith("leaf work middle case_plain"))
    assert whole >= 0.5 * chains.total()
    assert all(chain.endswith(CUT) for chain in chains if "main" in chain)


@pytest.mark.parametrize("flags", [(), ("-ldflags=-s -w",)], ids=["go", "stripped-go"])
def test_go(recording, flags):
    # Stock perf cannot name a stripped Go program.
    found = recording.folded("main.leaf$", workload("stacks_go.go", *flags), 2 * SECONDS)
    assert set(found) == {"runtime.goexit;runtime.main;main.main;main.outer;main.inner;main.leaf"}


@pytest.fixture(params=["debian", "current"])
def go(request):
    """The compiler, or None for Debian's."""
    return optional_path("PERFCOMP_GO") if request.param == "current" else None


GO_MAIN = "runtime.goexit;runtime.main;main.main"


@pytest.mark.parametrize("mode", ["exe", "pie"])
def test_current_go_stripped_and_with_cgo(recording, mode):
    flags = "-ldflags=-s -w", f"-buildmode={mode}"
    program = workload("stacks_cgo.go", *flags, compiler=optional_path("PERFCOMP_GO"))
    found = recording.folded("main.leaf$", program, 2 * SECONDS, "plain")
    assert set(found) == {f"{GO_MAIN};main.plain;main.leaf"}


def test_go_stack_switches_are_crossed_or_marked(recording, go):
    program = workload("stacks_cgo.go", compiler=go)

    def stacks_in(leaf, case):
        return set(recording.folded(leaf, program, 2 * SECONDS, case))

    # Go 1.19 switches stacks without a frame, which hides the caller of the function that does it.
    has_frame = go or "go-1.19" not in str(GO)
    start = GO_MAIN if has_frame else f"{CUT};{GO_MAIN}"
    cgocall, callers = ("runtime.cgocall;", "runtime.callers;") if has_frame else ("", "")
    assert stacks_in(";c_leaf$", "cgo") == {
        f"{start};main.callC;main._Cfunc_c_leaf;{cgocall}runtime.asmcgocall;c_leaf"
    }
    # The runtime also takes traces of its own, for a new thread and for its memory profile.
    for stack in stacks_in("^(?!.*(mcommoninit|mProf_Malloc)).*runtime.callers.func1", "system"):
        assert stack.startswith(f"{start};main.trace;{callers}runtime.systemstack;")

    before = recording.cut_for("other-stack"), recording.cut_for("no-mapping")
    for stack in stacks_in("main.leaf$", "callback"):
        assert re.fullmatch(
            f"{re.escape(CUT)};calledBack;crosscall2;runtime.cgocallback;"
            r"(runtime.cgocallbackg;)+runtime.cgocallbackg1;_cgoexp_\w+_calledBack;"
            "(main.calledBack;)?main.leaf",
            stack,
        )
    for stack in stacks_in("runtime.copystack", "grow"):
        assert stack.startswith(f"{CUT};runtime.morestack;runtime.newstack;")
    assert recording.cut_for("other-stack") >= before[0] + 50
    assert recording.cut_for("no-mapping") <= before[1] + 10


def test_rust(recording, scratch):
    need_program("rustc")
    chains = recording.chains(stacks_rust(scratch))
    expect(chains, "rust_inner", f"rust_inner rust_outer stacks_rust::main.* {MAIN}")


def test_a_binary_of_many_gigabytes(recording, scratch):
    program = shutil.copy(workload("stacks", "-Wl,--build-id=none"), scratch)
    with Path(program).open("r+b") as file:
        file.truncate(16 << 30)
    expect_leaf(recording.chains(program, SECONDS, "plain"), PLAIN)


@pytest.mark.alone
def test_60000_mappings(recording):
    """The burst can overflow the side-band rings of every daemon on the machine."""
    chains = count_chains(recording.read(recording.run_once(stacks(), SECONDS, "mappings")))
    whole = f"leaf work middle case_mappings {MAIN}"
    assert sum(chains.values()) >= 20
    for chain in chains:
        assert not chain.startswith("leaf ") or whole.startswith(chain.removesuffix(CUT))
    expect_leaf(recording.chains(stacks(), SECONDS, "plain"), PLAIN)


def test_stack_bytes_never_reach_the_disk(recording):
    secret = "a-password-on-the-stack"
    recording.run(stacks(), SECONDS, "plain", secret, env={"PASSWORD": secret})
    path = recording.daemon.snapshot("--all", "--uncompressed")
    assert assert_readable(path, lost=recording.daemon.session()["lost"]) >= 20
    assert secret.encode() not in path.read_bytes()
