"""Source lines and inlined calls, from DWARF in each form and place that toolchains give it."""

import re
import shutil
from pathlib import Path

import pytest

from support.programs import run
from support.symbols import TOOL, Layout, SymbolStore, build_id, by_build_id, split_debug_file
from support.workloads import SOURCES

OTHER_UNIT = "static int twice(int n) { return 2 * n; }\nint other(int n) { return twice(n); }\n"


@pytest.fixture
def store(scratch):
    return SymbolStore(scratch / "symbols")


def build(folder, compiler, *flags, name="app"):
    """The workload is the second unit, so that its parts lie at offsets other than 0."""
    folder.mkdir(exist_ok=True)
    (folder / "other.c").write_text(OTHER_UNIT)
    run(compiler, "-O2", "-g", *flags, "-c", "other.c", SOURCES / "named.c", cwd=folder)
    run(compiler, *flags, "-Wl,--build-id", "other.o", "named.o", "-o", name, cwd=folder)
    return folder / name


def hot_offsets(binary):
    return Layout(binary).functions["named_hot"]


def expected_chains(scratch, compiler, *flags):
    """What binutils makes of the same code with its DWARF in the plainest form."""
    binary = build(scratch / "plain", compiler, *flags, "-gdwarf-4")
    layout = Layout(binary)
    addresses = [hex(offset + layout.bias) for offset in layout.functions["named_hot"]]
    text = run("addr2line", "-afi", "-e", binary, *addresses).stdout
    parts = [part.split("\n")[1:-1] for part in re.split(r"^(?=0x)", text, flags=re.MULTILINE)[1:]]
    chains = [
        [
            (name, Path(place.split(" ")[0]).name)
            for name, place in zip(part[::2], part[1::2], strict=True)
        ]
        for part in parts
    ]
    assert ["thread_cpu_seconds", "spin", "named_hot"] in [[n for n, _ in c] for c in chains]
    return chains


def names_of(chains):
    return [[name for name, _ in chain] for chain in chains]


def found_chains(store, identity, offsets, *folders, path="/gone/app"):
    """Without lines, the names must be the same."""
    chains = [
        [(f["name"], f"{Path(f['file'] or '?').name}:{f['line'] or '?'}") for f in frames]
        for frames in store.frames(identity, offsets, *folders, path=path)
    ]
    assert store.chains(identity, offsets, *folders, path=path) == names_of(chains)
    return chains


def chains_in_place(store, binary):
    """So must those of the saved table, for which the binary is not needed."""
    offsets = hot_offsets(binary)
    chains = found_chains(store, store.save(binary), offsets, path=binary)
    assert store.chains(store.save(binary, inlines=True), offsets) == names_of(chains)
    return chains


@pytest.mark.parametrize("form", ["zlib", "zlib-gnu", "zstd"])
def test_compressed_sections(scratch, store, form):
    binary = build(scratch / "build", "gcc")
    run("objcopy", f"--compress-debug-sections={form}", binary)

    assert chains_in_place(store, binary) == expected_chains(scratch, "gcc")


@pytest.mark.parametrize("layout", [[], ["-ffunction-sections"], ["-fno-reorder-functions"]])
@pytest.mark.parametrize("version", [4, 5])
def test_split_dwarf_of_gcc(scratch, store, version, layout):
    binary = build(scratch / "build", "gcc", f"-gdwarf-{version}", "-gsplit-dwarf", *layout)

    assert chains_in_place(store, binary) == expected_chains(scratch, "gcc", *layout)


@pytest.mark.parametrize(
    ("compiler", "version", "packer"),
    [("gcc", 4, "dwp"), ("clang", 4, "llvm-dwp"), ("clang", 5, "llvm-dwp")],
)
def test_a_package_of_split_dwarf(scratch, store, compiler, version, packer):
    binary = build(scratch / "build", compiler, f"-gdwarf-{version}", "-gsplit-dwarf")
    run(packer, "-o", "app.dwp", "other.dwo", "named.dwo", cwd=binary.parent)
    for path in binary.parent.glob("*.dwo"):
        path.unlink()

    assert chains_in_place(store, binary) == expected_chains(scratch, compiler)


def test_compressed_split_dwarf_from_another_machine(scratch, store):
    binary = build(scratch / "build", "gcc", "-gsplit-dwarf")
    run("objcopy", "--compress-debug-sections=zstd", binary.with_name("named.dwo"))
    identity, offsets = store.save(binary), hot_offsets(binary)
    (scratch / "given/objects").mkdir(parents=True)
    shutil.move(binary, scratch / "given")
    shutil.move(binary.with_name("named.dwo"), scratch / "given/objects")

    found = found_chains(store, identity, offsets, scratch / "given")
    assert found == expected_chains(scratch, "gcc")


def test_a_dwo_file_of_another_build_gives_no_frames(scratch, store):
    binary = build(scratch / "build", "gcc", "-gsplit-dwarf")
    other = build(scratch / "other", "gcc", "-gsplit-dwarf", "-DHOT=changed")
    shutil.copy(other.with_name("named.dwo"), binary.parent)

    found = found_chains(store, store.save(binary), hot_offsets(binary), path=binary)
    assert {len(chain) for chain in found} == {1}
    assert ".dwo" in run(TOOL, "save-inlines", store.folder, binary, "/", binary, status=1).stderr


@pytest.mark.parametrize("options", [[], ["--dwarf-5"]])
def test_debug_files_that_share_a_file_made_by_dwz(scratch, store, options):
    binary = build(scratch / "build", "gcc")
    sibling = build(scratch / "build", "gcc", "-DHOT=changed", name="sibling")
    offsets, shared = hot_offsets(binary), scratch / "given/.dwz/app.debug"
    shared.parent.mkdir(parents=True)
    run("dwz", *options, "-m", shared, "-M", "/gone/.dwz/app.debug", binary, sibling)
    split_debug_file(binary, scratch / "given/app.debug", link=False)

    found = found_chains(store, store.save(binary), offsets, scratch / "given")
    assert [[place for _, place in chain] for chain in found] == [
        [place for _, place in chain] for chain in expected_chains(scratch, "gcc")
    ]
    assert ["thread_cpu_seconds", "spin", "named_hot"] in names_of(found)

    root = scratch / "root"
    (root / "gone").mkdir(parents=True)
    shutil.move(shared.parent, root / "gone")
    shutil.move(
        scratch / "given/app.debug", by_build_id(root / "usr/lib/debug", build_id(binary), ".debug")
    )
    other = SymbolStore(scratch / "other")
    identity = other.save(Path(shutil.copy(binary, root)), root, inlines=True)
    assert other.chains(identity, offsets) == names_of(found)


@pytest.mark.parametrize(
    ("flags", "message"),
    [(["-g0"], "no source lines for .*app"), (["-gsplit-dwarf"], "no .dwo file for app")],
)
def test_lines_says_what_it_could_not_find(daemon, scratch, flags, message):
    binary = build(scratch / "build", "gcc", *flags)
    for path in binary.parent.glob("*.dwo"):
        path.unlink()
    daemon.perfctl("start")
    run(binary, 0.3)
    report = ["report", "-i", daemon.snapshot(), "--comm", "app"]

    assert re.search(message, daemon.perfctl(*report, "--lines").stderr)
    assert not re.search(message, daemon.perfctl(*report, "--no-inline").stderr)
    assert "source lines" not in daemon.perfctl(*report).stderr
