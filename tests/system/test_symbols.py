"""Names outlive their binaries, for perfctl and stock perf alike. The tests share a recording."""

import shlex
import shutil

import pytest

from support.daemon import Daemon
from support.needs import need_namespaces, need_sampling
from support.perf import PERFS, assert_readable, perf_script
from support.programs import Perfctl, run, running
from support.symbols import (
    ASKING,
    OFFLINE,
    Layout,
    add_mini_debug_info,
    ask,
    assert_mostly,
    build_id,
    by_build_id,
    child_of,
    count_with,
    named,
    names_in,
    perf_stacks,
    perfctl_stacks,
    recorded_group,
    split_debug_file,
    wait_until_saved,
)
from support.waiting import wait_for
from support.workloads import workload

SECONDS = 0.08
LINKED = {
    "linked_no_pie": "-no-pie",
    "linked_by_gold": "-fuse-ld=gold",
    "linked_by_lld": "-fuse-ld=lld",
    "linked_by_mold": "-fuse-ld=mold",
    "linked_high": "-no-pie -Wl,-Ttext-segment=0x7654000",
}
CASES = [
    *("first_build", "second_build", "deleted_while_running", "before_upgrade", "after_upgrade"),
    *("by_debug_link", "by_build_id_tree", "by_mini_debug_info"),
    *("inside_container", "the_real_one"),
    *LINKED,
]
PERFCTL_ONLY = ["without_build_id", "the_impostor"]


class Recording:
    """Runs programs, each spinning in a function of its own, and then deletes them all."""

    def __init__(self, folder):
        self.folder, self.programs = folder, folder / "programs"
        self.daemon = Daemon(folder / "daemon")
        self.pids, self.prefix = {}, []

    def spin(self, name, *command, meanwhile=None):
        with running(*self.prefix, *command, "ask", **ASKING) as process:
            ask(process)
            self.pids[name] = child_of(process) if command[0] == "unshare" else process.pid
            if meanwhile:
                meanwhile()
            ask(process, SECONDS)
            if name == "by_build_id_tree":  # its debug file goes with its container
                wait_until_saved(self.daemon, name)

    def build(self, name, *flags, at=None):
        return named(self.programs / (at or name) / "app", name, *flags)

    def run_replaced_binaries(self):
        for name in ("first_build", "second_build"):
            self.spin(name, self.build(name, at="in place"))
            wait_until_saved(self.daemon, name)
        binary = self.build("deleted_while_running")
        self.spin("deleted_while_running", binary, meanwhile=binary.unlink)
        old, new = self.build("before_upgrade"), self.build("after_upgrade")
        self.spin(
            "before_upgrade", old, meanwhile=lambda: self.spin("after_upgrade", new.rename(old))
        )

    def run_in_container(self, name, hidden, folder, program):
        script = f'mount --bind {folder} {hidden} && exec {program} "$0"'
        self.spin(name, "unshare", "-mpf", "--kill-child", "sh", "-c", script)

    def run_stripped_binaries(self):
        binary = self.build("by_debug_link")
        split_debug_file(binary, binary.with_suffix(".debug"))
        self.spin("by_debug_link", binary)
        binary = self.build("by_mini_debug_info")
        add_mini_debug_info(binary)
        self.spin("by_mini_debug_info", binary)
        binary, tree = self.build("by_build_id_tree"), self.programs / "tree"
        split_debug_file(binary, by_build_id(tree, build_id(binary), ".debug"), link=False)
        self.run_in_container("by_build_id_tree", "/usr/lib/debug", tree, binary)
        binary = self.build("stripped_bare", "-g", "-rdynamic")
        self.bare_offset = Layout(binary).functions["stripped_bare"][0]
        split_debug_file(binary, self.folder / "debug/bare.debug", link=False)
        self.spin("stripped_bare", binary)

    def run_all(self):
        real = self.build("the_real_one")
        self.spin("the_real_one", real)
        self.run_replaced_binaries()
        self.spin("the_impostor", self.build("the_impostor", f"-Wl,--build-id=0x{build_id(real)}"))
        inside, host = self.build("inside_container"), self.build("on_the_host")
        self.run_in_container("inside_container", host.parent, inside.parent, host)
        self.run_stripped_binaries()
        for name, flags in (LINKED | {"without_build_id": "-Wl,--build-id=none"}).items():
            self.spin(name, self.build(name, *flags.split()))
        copy = ["dd", "if=/dev/zero", "of=/dev/null", "bs=64k", "count=60000"]
        with running(*self.prefix, *copy) as process:
            self.pids["dd"] = process.pid
            process.wait()
        for name in CASES + PERFCTL_ONLY:
            wait_until_saved(self.daemon, name)

    def make(self):
        with self.daemon.start(), recorded_group(self.daemon) as group:
            self.prefix = group.prefix
            self.run_all()
        shutil.rmtree(self.programs)
        self.symbols = self.daemon.store / "symbols"
        own = [f"--pid={pid}" for pid in self.pids.values()]
        self.snapshot = self.daemon.snapshot("--all", *own)
        self.samples = perf_script(self.snapshot, symbols=self.symbols)
        return self

    def stacks(self, name, *args):
        return perfctl_stacks(self.daemon.perfctl, "--all", "--pid", self.pids[name], *args)

    def bundle(self, folder, *args):
        """Makes a bundle in `folder`. Returns its path and the commands that were printed."""
        path = folder / "it's a bundle.tar.zst"
        result = self.daemon.perfctl("snapshot", "--all", "--bundle", "-o", path, *args)
        lines = [line.strip() for line in (result.stdout + result.stderr).splitlines()]
        return path, [shlex.split(line) for line in lines if line.startswith(("tar ", "perf "))]


@pytest.fixture(scope="module")
def recording(module_scratch):
    need_sampling()
    need_namespaces()
    return Recording(module_scratch).make()


def own_names(names):
    return set(names) & {*CASES, *PERFCTL_ONLY, "on_the_host"}


@pytest.mark.parametrize("name", CASES + PERFCTL_ONLY)
def test_perfctl_shows_the_build_that_ran(recording, name):
    stacks = recording.stacks(name)
    assert_mostly(stacks, name)
    assert own_names(names_in(stacks)) == {name}


@pytest.mark.parametrize("name", CASES + PERFCTL_ONLY)
def test_stock_perf_shows_the_build_that_ran_or_nothing(recording, name):
    samples = [sample for sample in recording.samples if sample.pid == recording.pids[name]]
    frames = [frame for sample in samples for frame in sample.frames]
    assert len(samples) >= 5
    assert own_names(frame.symbol for frame in frames) == ({name} if name in CASES else set())
    assert not [frame for frame in frames if "(deleted)" in frame.dso]


def test_a_stripped_function_adds_up_under_its_start(recording):
    assert_mostly(recording.stacks("stripped_bare"), f"app+{recording.bare_offset:#x}")


def test_lines_come_from_a_debug_file_given_afterwards(recording):
    options = ["--lines", "--symbol-dir", recording.folder / "debug"]
    assert_mostly(recording.stacks("stripped_bare", *options), "stripped_bare", "spin")
    options += ["--all", "--pid", recording.pids["stripped_bare"], "--by", "line"]
    assert "spin.h:" in recording.daemon.perfctl.json("report", *options)["rows"][0]["name"]


def test_the_store_holds_no_code_or_data(recording):
    files = [path for path in recording.symbols.rglob("*") if path.is_file()]
    assert {path.name for path in files} <= {"elf", "vdso", "kallsyms", "inlines", "origin"}
    assert not [path for path in files if b"must not reach the store" in path.read_bytes()]


def test_a_bundle_is_read_where_no_binary_or_store_exists(recording, scratch):
    chosen = ["first_build", "second_build", "without_build_id", "dd"]
    bundle, commands = recording.bundle(scratch, *(f"--pid={recording.pids[n]}" for n in chosen))
    (scratch / "tmp").mkdir()
    elsewhere = Perfctl(scratch, scratch / "no.sock", scratch / "no-store")
    elsewhere.env["TMPDIR"] = scratch / "tmp"
    stacks = perfctl_stacks(elsewhere, "-i", bundle)
    assert own_names(names_in(stacks)) == set(chosen[:3])
    assert count_with(stacks, "vfs_read_[k]") >= 5
    assert not list((scratch / "tmp").iterdir())

    unpack, report = commands
    run(*unpack, cwd=scratch)
    assert "--kallsyms" in report
    for program in PERFS:
        text = run(program, *report[1:], "--stdio", cwd=scratch, env=OFFLINE).stdout
        assert own_names(text.split()) == set(chosen[:2])
        assert "vfs_read" in text.split()
    assert assert_readable(scratch / report[report.index("-i") + 1]) == stacks.total()


def test_a_filtered_bundle_holds_nothing_about_other_processes(recording, scratch):
    bundle, _ = recording.bundle(scratch, "--uncompressed", "--pid", recording.pids["first_build"])
    contents = run("zstd", "-dc", bundle, text=False).stdout
    assert {name for name in CASES + PERFCTL_ONLY if name.encode() in contents} == {"first_build"}
    assert b"origin" not in run("tar", "tf", bundle, text=False).stdout


def test_the_vdso_is_named_from_the_store(daemon):
    with recorded_group(daemon) as group:
        run(*group.prefix, workload("clock_reader"))
    symbols = daemon.store / "symbols"
    snapshot = daemon.snapshot()
    wait_for(lambda: list(symbols.glob(".build-id/*/*/vdso")), "the vdso's symbols to be saved")
    for stacks in (perfctl_stacks(daemon.perfctl, "-i", snapshot), perf_stacks(snapshot, symbols)):
        assert [name for name in names_in(stacks) if name.removeprefix("__vdso_") == "time"]
