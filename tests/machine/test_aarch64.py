"""Cross-compiles for aarch64, and runs the result in qemu-user and on Debian's arm64 kernel.

The guest boots once. What it recorded is then read by the host's programs, as a user would read the
recordings of an arm64 server.
"""

import json
import re
import shlex
import shutil
from collections import Counter

import pytest

from machine.rigs import arm64
from machine.rigs.guest import prepared
from support.exports import parse_folded
from support.needs import need_program, need_root
from support.perf import perf_script
from support.programs import BUILD, ROOT, Perfctl, helper_program, run
from support.python import assert_pair_is_seen
from support.unwind import NO_RULES, interpreted_programs
from support.workloads import GO, SOURCES, workload

CROSS_FILE = """
[binaries]
c = ['clang', '--target=aarch64-linux-gnu', '--sysroot={root}']
c_ld = 'lld'
ar = 'ar'
strip = 'true'
pkgconfig = 'pkgconf'
exe_wrapper = ['qemu-aarch64', '-L', '{root}']

[properties]
sys_root = '{root}'
pkg_config_libdir = ['{root}/usr/lib/aarch64-linux-gnu/pkgconfig', '{root}/usr/share/pkgconfig']

[host_machine]
system = 'linux'
cpu_family = 'aarch64'
cpu = 'aarch64'
endian = 'little'
"""


@pytest.fixture(scope="module")
def build(module_scratch):
    need_root()
    need_program("qemu-aarch64")
    cross_file, folder = module_scratch / "aarch64.ini", module_scratch / "build"
    cross_file.write_text(CROSS_FILE.format(root=prepared("arm64")))
    features = [f"-D{name}=enabled" for name in ("tests", "ship", "debuginfod")]
    options = ["--cross-file", cross_file, "-Dwerror=true", "-Ddebug=false", "-Doptimization=1"]
    run("meson", "setup", folder, ROOT, *options, *features)
    run("ninja", "-C", folder, timeout=900)
    return folder


def emulated(program, *args, **options):
    return run("qemu-aarch64", "-L", prepared("arm64"), program, *args, **options)


def test_the_unit_tests_pass(build):
    run("meson", "test", "-C", build, "--no-rebuild", "--print-errorlogs", timeout=900)


def test_the_programs_are_for_aarch64_and_run(build):
    for program in ("daemon/perfcompd", "client/perfctl", "shipper/perfcomp-ship"):
        assert "AArch64" in run("readelf", "--file-header", build / program).stdout
        assert emulated(build / program, "--version").stdout.startswith("perfc")


CUT = "[truncated]"
SIGNED = ("-mbranch-protection=standard",)
BIND_NOW = ("-Wl,-z,now",)
# Ways to build stacks.c. Debian's libraries add the code of GCC. Lazy binding is most of the steps,
# so one build has it: that whose frames depend most on the stack pointer.
BUILDS = {
    "signed": (*SIGNED, *BIND_NOW),
    "no-frames": ("-fomit-frame-pointer", *SIGNED),
    "no-rules": (*NO_RULES, "-fno-unwind-tables", *SIGNED, *BIND_NOW),
}
STEPPED_CASES = "plain prologues switch callback vdso plt kernel signals realign"
SAMPLED_CASES = "plain realign callback signals far_stack thread fiber fat jit frameless_jit vdso"
PROGRAMS = ("python3", "sqlite3", "redis-server", "xz")

SCRIPT = """
PS4='+ $(cut -d" " -f1 /proc/uptime) '
export PATH=/tmp/bin:/usr/bin:/bin HOME=/tmp
cp -r bin appendonly.aof /tmp
cd /tmp
python3 -S -c "$(cat /mnt/save_vdso.py)" >/mnt/vdso

for build in {builds}; do
    unwind-single-step bin/$build 0 {stepped} >/mnt/$build.steps 2>/mnt/$build.errors
done

touch perfcompd.conf
perfcompd --config perfcompd.conf --store /tmp/store 2>/mnt/perfcompd.log &
until perfctl status >/dev/null 2>&1; do sleep 0.2; done
perfctl start --frequency 499 --flush-interval 20s
perf record --quiet --buildid-all --no-buildid-cache --no-bpf-event --event cpu-clock \\
    --freq 199 --call-graph dwarf,32768 --output perf.data busybox sh /mnt/programs >/dev/null
perfctl start fp --frequency 499 --flush-interval 20s --stacks fp --waits=no
bin/signed 0.03 {sampled}
bin/go 0.1
cp bin/go bin/garbage
bin/garbage 0.4 garbage
perfctl stop fp
/bin/sleep 0.3
ln -s /usr/bin/python3 bin/service
bin/service -S /mnt/pair.py 0.5
perfctl status --json >/mnt/status.json
perfctl stop

daemon=$!
perfctl start others --waits=no
/usr/bin/php8.2 -n /mnt/chains.php 0.3
refused() {{
    name=$1
    shift
    "$@" &
    until perfctl report others --last 1s 2>&1 | grep -q "$name"; do kill -0 $! && sleep 1; done
    kill -9 $!
}}
refused HotSpot /usr/lib/jvm/java-17-openjdk-arm64/bin/java -Xint -Xshare:off -cp /mnt JitBusy
refused V8 /usr/bin/node -e 'for (;;);'
perfctl stop others
kill $daemon
wait $daemon
cp -r store perf.data /mnt
"""
SAVE_VDSO = """
import sys
line = next(line for line in open("/proc/self/maps") if "[vdso]" in line)
start, end = (int(address, 16) for address in line.split()[0].split("-"))
memory = open("/proc/self/mem", "rb", buffering=0)
memory.seek(start)
sys.stdout.buffer.write(memory.read(end - start))
"""


def install_programs(build, folder):
    folder.mkdir(parents=True)
    ours = "daemon/perfcompd", "loader/perfcomp-loader", "client/perfctl"
    for program in (*ours, "tests/unwind-single-step"):
        shutil.copy(build / program, folder)
    cross = "--target=aarch64-linux-gnu", f"--sysroot={prepared('arm64')}", "-fuse-ld=lld"
    for name, flags in BUILDS.items():
        shutil.copy(workload("stacks", *cross, *flags, compiler="clang"), folder / name)
    go = {"GOCACHE": BUILD / "workloads/go-cache", "GOROOT": None, "GOARCH": "arm64"}
    run(GO, "build", "-o", folder / "go", SOURCES / "stacks_go.go", env=go, timeout=280)


@pytest.fixture(scope="module")
def share(build, module_scratch):
    """The folder in which the guest has left its results."""
    need_program("qemu-system-aarch64")
    share = module_scratch / "share"
    install_programs(build, share / "bin")
    commands = interpreted_programs(share, rounds=100, seen_as="/tmp")
    commands["xz"] = ["xz", "--threads=1", "--stdout", "/usr/bin/python3.11"]
    # By their paths, because the shell has an xz of its own. Each ends at the limit on its time.
    lines = (shlex.join([f"/usr/bin/{name}", *map(str, commands[name][1:])]) for name in PROGRAMS)
    (share / "programs").write_text("".join(f"(ulimit -t 1; {line}) || true\n" for line in lines))
    shutil.copy(SOURCES / "python/pair.py", share)
    shutil.copy(SOURCES / "chains.php", share)
    run(need_program("javac"), "--release", 17, "-d", share, SOURCES / "JitBusy.java")
    (share / "save_vdso.py").write_text(SAVE_VDSO)
    script = SCRIPT.format(builds=" ".join(BUILDS), stepped=STEPPED_CASES, sampled=SAMPLED_CASES)
    arm64.run_in_guest(module_scratch, script)
    print((share / "perfcompd.log").read_text())
    return share


def user_stacks(share, *source):
    """Samples by the names of their user frames, outermost first."""
    perfctl = Perfctl(share, share / "no.sock", share / "store")
    stacks = Counter()
    for stack, count in parse_folded(perfctl("export", "--format=folded", *source).stdout).items():
        stacks[" ".join(name for name in stack[1:] if not name.endswith("_[k]"))] += count
    return stacks


def stored_stacks(share, program, session="default"):
    return user_stacks(share, session, "--all", "--comm", program)


def assert_whole(stacks, what):
    cut = {stack: count for stack, count in stacks.items() if stack.startswith(CUT)}
    print(f"{what}: {sum(cut.values())} of {stacks.total()} stacks are cut")
    assert stacks.total() >= 100
    assert sum(cut.values()) <= 0.01 * stacks.total(), cut


def expect(stacks, leaf, *patterns):
    """Every stack that ends in `leaf` is one of the patterns, and each of them occurs."""
    found = [stack for stack in stacks if stack.endswith(f" {leaf}")]
    patterns = [pattern.replace(CUT, re.escape(CUT)) for pattern in patterns]
    assert [s for s in found if not any(re.fullmatch(p, s) for p in patterns)] == []
    assert [p for p in patterns if not any(re.fullmatch(p, s) for s in found)] == [], found


@pytest.mark.parametrize("name", BUILDS)
def test_the_stack_is_exact_at_every_instruction(share, name):
    print((share / f"{name}.errors").read_text())
    counts = json.loads((share / f"{name}.steps").read_text())
    assert counts["exact"] > 500
    assert (counts["wrong"], counts["cut"]) == (0, 0)


def test_the_daemon_gets_whole_stacks_of_debians_programs(share):
    assert_whole(sum((stored_stacks(share, name) for name in PROGRAMS), Counter()), "the daemon")
    assert "unwinder" not in (share / "status.json").read_text()


# Debian's C library has no names for its inner functions.
LIBC = r"\S*libc\S*"
MAIN = f"_start {LIBC} {LIBC} main"
TRAMPOLINE = r"(__kernel_rt_sigreturn|\S*vdso\S*)"
JIT = r"\[\S*"


def test_the_shapes_of_stacks_with_signed_return_addresses(share):
    expect(
        stored_stacks(share, "signed"),
        "leaf",
        f"{MAIN} case_plain middle work leaf",
        f"{MAIN} case_realign realigned_with_alloca realigned with_alloca work leaf",
        f"{MAIN} case_callback (qsort\\w* |{LIBC} )+compare work leaf",
        f"{MAIN} case_signals wait_for_timer (\\S+ )?{TRAMPOLINE} outer_handler interrupted "
        f"{TRAMPOLINE} inner_handler work leaf",
        f"{MAIN} case_far_stack signal_on interrupted {TRAMPOLINE} inner_handler work leaf",
        f"{LIBC} {LIBC} thread_main middle work leaf",
        f"{LIBC} fiber_main middle work leaf",
        f"{MAIN} case_fat fat_frame work leaf",
        f"{MAIN} case_jit {JIT} middle work leaf",
        f"{CUT} {JIT} middle work leaf",
    )


def test_the_kernels_functions_have_names(share):
    perfctl = Perfctl(share, share / "no.sock", share / "store")
    assert "el0t_64_sync_[k]" in perfctl("export", "--format=folded", "--all").stdout
    segment = min((share / "store/sessions/default").glob("*.perf.data"))
    samples = perf_script(segment, symbols=share / "store/symbols")
    assert any(frame.symbol == "el0t_64_sync" for sample in samples for frame in sample.frames)


def test_a_wait_has_its_length_and_a_whole_stack(share):
    stacks = user_stacks(share, "--all", "--wait-kind", "sleep", "--comm", "sleep")
    ((stack, microseconds),) = stacks.most_common(1)
    assert microseconds == pytest.approx(300_000, rel=0.1)
    assert re.match(rf"sleep\S+ {LIBC} {LIBC} .*clock_nanosleep", stack)


def test_python_has_its_frames_on_the_cpu_and_in_waits(share):
    perfctl = Perfctl(share, share / "no.sock", share / "store")
    assert_pair_is_seen(
        lambda *flags: perfctl("export", "--all", "--comm", "service", *flags).stdout
    )


def test_php_has_its_frames(share):
    stacks = user_stacks(share, "others", "--all", "--comm", "php8.2", "--frames", "runtime")
    assert stacks["{main} main Shop::checkout spin"] >= 5, stacks


def test_java_and_node_say_that_they_have_only_native_frames(share):
    perfctl = Perfctl(share, share / "no.sock", share / "store")
    problems = sorted(perfctl.json("report", "others", "--all")["runtime_problems"])
    assert [problem.split()[0] for problem in problems] == ["HotSpot", "V8"]
    assert all(problem.endswith("it is supported only on x86-64") for problem in problems)


def test_frame_pointers_alone_keep_the_caller_of_a_leaf(share):
    stacks = stored_stacks(share, "signed", "fp")
    assert stacks and all(s.endswith(" work leaf") for s in stacks if s.endswith(" leaf"))
    assert any(re.fullmatch(f"{LIBC} main case_plain middle work leaf", s) for s in stacks)


@pytest.mark.parametrize("session", ["default", "fp"])
def test_go(share, session):
    expect(
        stored_stacks(share, "go", session),
        "main.leaf",
        r"runtime.goexit\S* runtime.main main.main main.outer main.inner main.leaf",
    )
    roots = r"runtime.(goexit|mcall|mstart|rt0_go|sigtramp)|_rt0_arm64|" + re.escape(CUT)
    stacks = stored_stacks(share, "garbage", session)
    assert [stack for stack in stacks if stack and not re.match(roots, stack)] == []
    assert any(re.match(r"runtime.goexit\S* main.makeGarbage\S* time.Now", s) for s in stacks)


def test_the_hosts_perfctl_unwinds_the_guests_perf_data(share):
    perfctl = Perfctl(share, share / "no.sock", share / "store")
    binaries = "--symbol-dir", arm64.tree(), "--symbol-dir", share / "store/symbols"
    perfctl("convert", "-i", "perf.data", "-o", "unwound.data", "--unwind", *binaries)
    stacks = Counter()
    for name in PROGRAMS:
        found = user_stacks(share, "-i", "unwound.data", "--comm", name, *binaries)
        assert found == user_stacks(share, "-i", "perf.data", "--comm", name, *binaries)
        stacks += found
    assert_whole(stacks, "perf record")


def test_libdwfl_finds_the_same_frames(share):
    root = share / "root"
    root.mkdir()
    for target in (arm64.tree() / "usr", arm64.tree() / "lib", share / "vdso"):
        (root / target.name).symlink_to(target)
    total = Counter()
    for name in PROGRAMS:
        result = run(helper_program("unwind-compare"), "--aarch64", share / "perf.data", root, name)
        print(name, result.stdout, result.stderr)
        total.update({k: v for k, v in json.loads(result.stdout).items() if k != "whole"})
        # libdwfl follows the rules of the dynamic linker's resolver, and finds its caller twice.
        assert all("ld-linux" in ours for ours in re.findall("ours .*", result.stderr))
    assert total["samples"] >= 400
    assert total["different"] <= 0.01 * total["samples"]
    assert total["same"] >= 0.95 * total["samples"]
