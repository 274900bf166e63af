"""What is saved from a binary and what the resolver makes of it, judged by binutils."""

import functools
import http.server
import os
import re
import shutil
import struct
import threading
from pathlib import Path

import pytest

from support.needs import need_root
from support.programs import NOBODY, run
from support.symbols import (
    TOOL,
    Layout,
    SymbolStore,
    add_mini_debug_info,
    build_id,
    by_build_id,
    named,
    split_debug_file,
)
from support.workloads import SOURCES, workload

LAYOUTS = [
    "-pie",
    "-no-pie",
    "-fuse-ld=gold",
    "-fuse-ld=lld",
    "-fuse-ld=lld -no-pie",
    "-fuse-ld=mold",
    "-no-pie -Wl,-Ttext-segment=0x7654000",
    "-fcf-protection -Wl,-z,ibtplt,-z,now",
    "-Wl,--build-id=none",
    "-static",
]
LIBC = Path(run("gcc", "-print-file-name=libc.so.6").stdout.strip()).resolve()
OTHER_USER = NOBODY - 1


@pytest.fixture
def store(scratch):
    return SymbolStore(scratch / "symbols")


class Stripped:
    """A program in a root folder of its own, with its symbols in `debug`."""

    def __init__(self, scratch, *flags, link=True):
        self.root = scratch / "root"
        self.path = named(self.root / "opt/app", "hot", "-g", *flags)
        self.hot = Layout(self.path).functions["hot"]
        self.debug = split_debug_file(self.path, scratch / "elsewhere/app.debug", link=link)
        self.unnamed = f"app+{self.hot[0]:#x}"

    def place_debug_file(self, place):
        target = self.root / place
        target.parent.mkdir(parents=True, exist_ok=True)
        return Path(shutil.move(self.debug, target))

    def saved_name(self, store):
        return store.names(store.save(self.path, self.root), [self.hot[-1]])[0]


def section_of(path, name):
    listing = run("readelf", "-SW", path).stdout
    start, size = re.search(rf" {name} +\w+ +\w+ (\w+) (\w+)", listing).groups()
    return slice(int(start, 16), int(start, 16) + int(size, 16))


def assert_functions_named(store, identity, layout):
    ends = [(function[0], end) for function in layout.functions.values() for end in (0, -1)]
    sizes = {function[0]: function for function in layout.functions.values()}
    names = store.names(identity, [sizes[first][end] for first, end in ends])
    assert len(names) >= 6
    wrong = [n for n, (first, _) in zip(names, ends, strict=True) if n not in layout.aliases[first]]
    assert not wrong


@pytest.mark.parametrize("flags", LAYOUTS)
def test_every_function_and_stub_is_named_from_the_store(scratch, store, flags):
    binary = named(scratch / "app", "hot", *flags.split())
    layout, identity = Layout(binary), store.save(binary)
    listing = run("objdump", "-d", binary).stdout
    stubs = dict(re.findall(r"^(\w+) <(\w+)[@$]plt(?:got)?>:", listing, re.MULTILINE))
    binary.unlink()
    for name in [name for name in layout.functions if "$plt" in name]:
        del layout.functions[name]

    assert identity.startswith("#") == ("none" in flags)
    assert_functions_named(store, identity, layout)
    stubs = {int(at, 16) - layout.bias: name for at, name in stubs.items() if name[0].islower()}
    assert "strtod" in stubs.values() or flags == "-static"
    assert store.names(identity, stubs) == [f"{name}@plt" for name in stubs.values()]


def test_debians_libc_is_named_from_its_debug_package(store):
    debug = by_build_id(Path("/usr/lib/debug"), build_id(LIBC), ".debug")
    layout = Layout(LIBC, debug)
    for names in layout.aliases.values():
        names |= {name.split("@")[0].removeprefix("__GI_") for name in names}
    assert_functions_named(store, store.save(LIBC), layout)


KNOWN_NAMES = """free malloc calloc realloc regcomp regexec __libc_start_main read write open lseek
    fopen fwrite fprintf puts strtol strtod poll pthread_mutex_lock pthread_spin_unlock memcmp
    strchr stat mmap fcntl"""


def exported_offsets(library, names):
    bias, listing = Layout(library).bias, run("nm", "-D", "--defined-only", library).stdout
    addresses = {name: at for at, name in re.findall(r"(?m)^(\w+) \w (\w+)@@", listing)}
    return [int(addresses[name], 16) - bias for name in names]


@pytest.mark.parametrize("has_debug_file", [True, False])
def test_of_aliases_the_one_that_programs_call_is_shown(scratch, store, has_debug_file):
    copy = Path(shutil.copy(LIBC, scratch))
    identity = store.save(copy, None if has_debug_file else scratch)

    names = KNOWN_NAMES.split()
    assert store.names(identity, exported_offsets(LIBC, names)) == names


def test_aliases_that_the_first_release_stored_give_way_to_known_names(scratch, store):
    """Its files had perf's choice of alias, and no checksum."""
    identity = store.save(Path(shutil.copy(LIBC, scratch)), scratch)
    stored = by_build_id(store.folder, identity, "/elf")
    data = stored.read_bytes()[:-33]
    aliases = {
        "free": "cfree@GLIBC_2.2.5",
        "regcomp": "__GI___regcomp",
        "__libc_start_main": "__libc_start_main@@GLIBC_2.34",
    }
    offsets, symbols = exported_offsets(LIBC, aliases), section_of(stored, ".symtab")
    strings = data[section_of(stored, ".strtab")]
    for name, alias in aliases.items():
        # The alias takes the room of a longer name.
        room = re.search(rb"\0(\w{30,})\0", strings).start(1)
        strings = strings[:room] + alias.encode() + b"\0" + strings[room + len(alias) + 1 :]
        entry = struct.pack("<IB", strings.index(f"\0{name}\0".encode()) + 1, 0x12)
        at = data.index(entry, symbols.start, symbols.stop)
        data = data[:at] + struct.pack("<I", room) + data[at + 4 :]
    at = section_of(stored, ".strtab")
    stored.write_bytes(data[: at.start] + strings + data[at.stop :])

    assert store.names(identity, offsets, path=LIBC) == list(aliases)
    assert store.names(identity, offsets) == ["free", "__regcomp", "__libc_start_main"]


def test_no_code_or_data_is_saved(scratch, store):
    binary = named(scratch / "app", "hot")
    hot = Layout(binary).functions["hot"]
    store.save(binary)
    assert b"named_outer" in store.contents()
    assert b"must not reach the store" not in store.contents()
    assert binary.read_bytes()[hot[0] : hot[0] + 16] not in store.contents()


def test_a_stripped_function_is_named_by_its_start_and_not_by_a_neighbour(scratch, store):
    binary = named(scratch / "app", "hot", "-rdynamic")
    layout = Layout(binary)
    run("strip", binary)
    identity, hot = store.save(binary), layout.functions["hot"]
    assert set(store.names(identity, hot)) == {f"app+{hot[0]:#x}"}
    for offset, name in zip(layout.code, store.names(identity, layout.code), strict=True):
        assert "@plt" in name or name.startswith("app+0x") or offset in layout.functions[name]
    assert store.names(identity, [layout.functions["main"][0], 1 << 40]) == [
        "main",
        "app+0x10000000000",
    ]


@pytest.mark.parametrize("flags", [(), ("-Wl,--build-id=none",)], ids=["build-id", "crc"])
@pytest.mark.parametrize("folder", ["opt", "opt/.debug", "usr/lib/debug/opt"])
def test_a_debug_link_is_followed_in_the_root_of_the_process(scratch, store, folder, flags):
    app = Stripped(scratch, *flags)
    app.place_debug_file(f"{folder}/app.debug")
    assert app.saved_name(store) == "hot"


def test_a_debug_file_is_found_by_build_id_through_an_absolute_link(scratch, store):
    app = Stripped(scratch, link=False)
    app.place_debug_file("srv/app.debug")
    by_build_id(app.root / "usr/lib/debug", build_id(app.path), ".debug").symlink_to(
        "/srv/app.debug"
    )
    assert app.saved_name(store) == "hot"


def test_mini_debug_info_names_static_functions(scratch, store):
    binary = named(scratch / "app", "hot")
    layout = Layout(binary)
    add_mini_debug_info(binary)
    assert_functions_named(store, store.save(binary), layout)


def test_a_stripped_go_program_is_named_from_its_function_table(scratch, store):
    binary = Path(shutil.copy(workload("stacks_go.go"), scratch / "app"))
    functions = Layout(binary).functions
    own = {name: where[-1] for name, where in functions.items() if name.startswith("main.")}
    run("strip", binary)
    assert "main.main" in own
    assert store.names(store.save(binary), own.values()) == list(own)


def test_cxx_names_are_demangled_unless_they_are_enormous(store):
    binary = workload("named_cxx.cc")
    symbols = sorted((n for n in Layout(binary).functions if "Basket" in n), key=len)
    offsets = [Layout(binary).functions[symbol][0] for symbol in symbols]
    small, large, enormous = store.names(store.save(binary), offsets)
    assert small == "shop::Basket<int>::total"
    assert large == run("c++filt", "-p", symbols[1]).stdout.strip()
    assert len(large) > 10_000
    assert enormous == symbols[2]


@pytest.mark.parametrize("flags", [(), ("-Wl,--build-id=none",)], ids=["build-id", "crc"])
def test_the_debug_file_of_another_build_is_not_used(scratch, store, flags):
    app = Stripped(scratch, *flags)
    other = named(scratch / "other", "other", "-g", *flags, "-DANOTHER", "-fno-plt")
    run("objcopy", "--only-keep-debug", other, app.root / "opt/app.debug")
    assert app.saved_name(store) == app.unnamed


def test_a_debug_file_whose_checksum_differs_is_not_used(scratch, store):
    app = Stripped(scratch, "-Wl,--build-id=none")
    run("objcopy", "--redefine-sym", "hot=bad", app.place_debug_file("opt/app.debug"))
    assert app.saved_name(store) == app.unnamed


@pytest.mark.parametrize(("owner", "used"), [(0, True), (NOBODY, True), (OTHER_USER, False)])
def test_a_debug_file_must_belong_to_root_or_the_binarys_owner(scratch, store, owner, used):
    need_root()
    app = Stripped(scratch)
    os.chown(app.path, NOBODY, NOBODY)
    os.chown(app.place_debug_file("opt/app.debug"), owner, owner)
    assert app.saved_name(store) == ("hot" if used else app.unnamed)


@pytest.mark.parametrize("kind", ["absolute", "relative", "fifo"])
def test_a_link_out_of_the_root_or_a_fifo_is_not_read(scratch, store, kind):
    app = Stripped(scratch)
    place = app.root / "opt/app.debug"
    if kind == "fifo":
        os.mkfifo(place)
    else:
        place.symlink_to(app.debug if kind == "absolute" else "../../elsewhere/app.debug")
        assert place.is_file()
    assert app.saved_name(store) == app.unnamed
    assert b"named_outer" not in store.contents()


@pytest.mark.parametrize("impostor_first", [False, True])
@pytest.mark.parametrize("kind", ["other code", "other names"])
def test_an_impostor_neither_replaces_nor_lends_names(scratch, store, kind, impostor_first):
    real = named(scratch / "real", "hot")
    if kind == "other code":
        fake = named(scratch / "fake", "bad", "-O1", f"-Wl,--build-id=0x{build_id(real)}")
    else:
        fake = scratch / "fake"
        run("objcopy", "--redefine-sym", "hot=bad", real, fake)
    order = [fake, real] if impostor_first else [real, fake]
    identities = [store.save(binary) for binary in order * 2]

    assert identities[0] == build_id(real)
    assert identities[1].startswith("#")
    assert identities[2:] == identities[:2]
    for binary, identity in zip(order, identities, strict=False):
        assert_functions_named(store, identity, Layout(binary))


@pytest.mark.parametrize("kept_in", ["symtab", "debug link", "mini debug info"])
def test_builds_that_share_an_id_by_accident_keep_their_own_names(scratch, store, kept_in):
    identities = set()
    for name in ("one", "two"):
        binary = named(scratch / name / "app", name, "-Wl,--build-id=sha1")
        offset = Layout(binary).functions[name][0]
        identities.add(build_id(binary))
        if kept_in == "debug link":
            split_debug_file(binary, binary.with_suffix(".debug"))
        elif kept_in == "mini debug info":
            add_mini_debug_info(binary)
        assert store.names(store.save(binary), [offset]) == [name]
    assert len(identities) == 1


def test_copies_of_one_build_share_its_symbols(scratch, store):
    binary = named(scratch / "app", "hot")
    copy, stripped = Path(shutil.copy(binary, scratch / "copy")), scratch / "stripped"
    run("strip", binary, "-o", stripped)
    assert {store.save(path) for path in (binary, copy, stripped)} == {build_id(binary)}


def test_a_users_debug_file_does_not_name_the_copy_of_another(scratch, store):
    need_root()
    app = Stripped(scratch)
    theirs = Path(shutil.copy(app.path, scratch / "theirs"))
    debug = app.place_debug_file("opt/app.debug")
    run("objcopy", "--redefine-sym", "hot=bad", debug)
    for path in (app.path, debug):
        os.chown(path, NOBODY, NOBODY)
    assert app.saved_name(store) == "bad"
    assert store.names(store.save(theirs), [app.hot[0]]) == [app.unnamed]


def test_a_users_debug_file_is_not_saved_under_a_content_key(scratch, store):
    need_root()
    app = Stripped(scratch, "-Wl,--build-id=none")
    for path in (app.path, app.place_debug_file("opt/app.debug")):
        os.chown(path, NOBODY, NOBODY)
    assert app.saved_name(store) == app.unnamed


def test_another_users_stripped_copy_does_not_supply_the_names(scratch, store):
    need_root()
    binary, stripped = named(scratch / "app", "hot"), scratch / "stripped"
    run("strip", binary, "-o", stripped)
    os.chown(stripped, NOBODY, NOBODY)
    by_build_id(store.folder, store.save(binary), "/elf").unlink()  # claimed, and not yet saved
    result = run(TOOL, "save", store.folder, stripped, "/", stripped, status=1)
    assert "another file claims" in result.stderr


def test_a_copy_for_another_machine_does_not_share_the_id(scratch, store):
    binary, copy = named(scratch / "app", "hot"), scratch / "copy"
    image = bytearray(binary.read_bytes())
    image[18] ^= 1  # e_machine
    copy.write_bytes(image)
    store.save(binary)
    assert store.save(copy).startswith("#")


def test_sections_that_cover_the_file_many_times_are_not_hashed(scratch, store):
    binary = named(scratch / "app", "hot")
    image = bytearray(binary.read_bytes())
    (table,), (count,) = struct.unpack_from("Q", image, 40), struct.unpack_from("H", image, 60)
    assert table + count * 64 == len(image)
    image += struct.pack("IIQQQQIIQQ", 0, 4, 0, 0, 0, len(image), 0, 0, 8, 24) * 1000  # SHT_RELA
    struct.pack_into("H", image, 60, count + 1000)
    binary.write_bytes(image)
    assert store.save(binary).startswith("#")


def test_names_that_multiply_a_files_size_are_refused(scratch, store):
    source, binary = scratch / "many.s", scratch / "many.so"
    names = ["x" * length for length in range(3000, 1000, -1)]  # each is the tail of the first
    source.write_text("".join(f".type {n},@function\n{n}: ret\n.size {n},1\n" for n in names))
    run("gcc", "-shared", "-nostdlib", "-Wl,-z,noexecstack", source, "-o", binary)
    result = run(TOOL, "save", store.folder, binary, "/", binary, status=1)
    assert "many times its own size" in result.stderr


def test_the_file_at_the_recorded_path_is_used_only_if_it_is_that_build(scratch, store):
    binary = named(scratch / "app", "hot")
    identity, offset = build_id(binary), Layout(binary).functions["hot"][0]
    assert store.names(identity, [offset], path=binary) == ["hot"]
    named(binary, "newer", "-fno-plt")
    assert store.names(identity, [offset], path=binary) == [f"app+{offset:#x}"]
    binary.unlink()
    os.mkfifo(binary)
    assert store.names(identity, [offset], path=binary) == [f"app+{offset:#x}"]


def test_compressed_symbols_are_read_and_damaged_ones_give_no_names(scratch, store):
    binary = named(scratch / "app", "hot")
    identity, offset = store.save(binary), Layout(binary).functions["hot"][0]
    stored = by_build_id(store.folder, identity, "/elf")
    run("zstd", "-q", "--rm", stored)
    assert store.names(identity, [offset]) == ["hot"]
    os.truncate(f"{stored}.zst", 100)
    assert store.names(identity, [offset]) == [f"app+{offset:#x}"]


def addr2line(binary, addresses):
    text = run("addr2line", "-afi", "-e", binary, *map(hex, addresses)).stdout
    chains = [part.split("\n")[1:] for part in re.split(r"^(?=0x)", text, flags=re.MULTILINE)[1:]]
    return [
        [(name, place.split(" ")[0]) for name, place in zip(chain[::2], chain[1::2], strict=False)]
        for chain in chains
    ]


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_lines_and_inlined_frames_agree_with_addr2line(scratch, store, compiler):
    source = workload("named", "-gdwarf-4", compiler=compiler)
    layout = Layout(source)
    binary = Path(shutil.copy(source, scratch / "app"))
    split_debug_file(binary, scratch / "debug/any/name", link=False)
    identity, hot = store.save(binary), layout.functions["named_hot"]
    binary.unlink()

    found = store.frames(identity, hot, scratch / "debug")
    chains = [[(f["name"], f"{f['file']}:{f['line'] or '?'}") for f in frames] for frames in found]
    assert chains == addr2line(source, [offset + layout.bias for offset in hot])
    assert ["thread_cpu_seconds", "spin", "named_hot"] in [[n for n, _ in c] for c in chains]


def test_a_debug_file_that_turns_up_later_supplies_names(scratch, store):
    app = Stripped(scratch, link=False)
    identity = store.save(app.path, app.root)
    assert store.names(identity, app.hot[:1]) == [app.unnamed]
    app.debug.rename(by_build_id(scratch / "tree", identity, ".debug"))
    assert store.names(identity, app.hot[:1], scratch / "tree") == ["hot"]


@pytest.mark.parametrize("honest", [True, False])
def test_debuginfod_supplies_names_and_lines_and_is_checked(scratch, store, honest):
    app = Stripped(scratch)
    identity = store.save(app.path, app.root)
    served = scratch / "server/buildid" / identity / "debuginfo"
    served.parent.mkdir(parents=True)
    shutil.copy(app.debug if honest else workload("named", "-g", "-fno-plt"), served)
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=scratch / "server")
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        env = {
            "DEBUGINFOD_URLS": f"http://127.0.0.1:{server.server_port}",
            "DEBUGINFOD_CACHE_PATH": scratch / "cache",
            "no_proxy": "127.0.0.1",
        }
        try:
            (name,) = store.names(identity, app.hot[:1], env=env)
            ((*_, function),) = store.frames(identity, app.hot[:1], env=env)
        finally:
            server.shutdown()
    expected = ("hot", str(SOURCES / "named.c")) if honest else (app.unnamed, None)
    assert (function["name"], function["file"]) == expected
    assert name == expected[0]


def test_assembly_without_sizes_is_named_up_to_what_follows(scratch):
    source = scratch / "bare.s"
    source.write_text(
        ".text\n.type first,@function\nfirst: .fill 16,1,0x90\nsecond: .fill 16,1,0x90\n"
        ".cfi_startproc\n.fill 16,1,0x90\n.cfi_endproc\n"
        ".type sized,@function\nsized: .fill 8,1,0x90\ninner: .fill 8,1,0x90\n.size sized,16\n"
    )
    binary = named(scratch / "app", "hot", str(source), "-Wl,-z,noexecstack")
    start = Layout(binary).functions["sized"][0] - 48
    store = SymbolStore(scratch / "symbols")
    wanted = ["first", "second", f"app+{start + 32:#x}", "sized"]
    assert store.names(store.save(binary), range(start, start + 64)) == [
        name for name in wanted for _ in range(16)
    ]
