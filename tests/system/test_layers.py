"""The check that keeps every folder in its layer."""

import shutil

import pytest

from support.programs import ROOT, run


@pytest.fixture
def tree(scratch):
    """Checks the given sources, in a tree with the project's own order of layers."""

    def check(sources, status):
        for name in ["scripts/check-layers"] + [
            f"{part}/meson.build" for part in ("common", "daemon", "loader", "client", "shipper")
        ]:
            (scratch / name).parent.mkdir()
            shutil.copy(ROOT / name, scratch / name)
        for name, header in sources.items():
            (scratch / name).parent.mkdir(parents=True, exist_ok=True)
            (scratch / name).write_text(f'\n#include "{header}"\n' if header else "")
        return run(scratch / "scripts/check-layers", status=status).stderr

    return check


@pytest.mark.parametrize(
    ("source", "header", "found_in", "allowed"),
    [
        ("common/store/a.c", "perfdata/chunk.h", "common", True),
        ("common/perfdata/reader/a.h", "store/segment.h", "common", False),
        ("common/base/a.c", "elf/elf.h", "common", False),
        ("common/new/a.c", "base/error.h", "common", False),
        ("daemon/a.c", "store/segment.h", "common", True),
        ("daemon/a.c", "../client/query/query.h", "daemon", False),
        ("daemon/kernel/a.c", "session/session.h", "daemon", False),
        ("daemon/session/a.c", "kernel/ring.h", "daemon", True),
        ("client/a.c", "views/table.h", "client", False),
        ("client/main.c", "views/table.h", "client", True),
        ("shipper/a.c", "views/table.h", "client", False),
    ],
)
def test_includes_across_layers_are_refused(tree, source, header, found_in, allowed):
    complaint = tree({source: header, f"{found_in}/{header}": None}, status=0 if allowed else 1)

    assert complaint.startswith(f"{source}:2: {header}: ") != allowed


def test_modules_that_include_each_other_are_refused(tree):
    sources = {"a.c": "base/b.h", "a.h": None, "b.c": "base/a.h", "b.h": None}

    complaint = tree({f"common/base/{name}": header for name, header in sources.items()}, status=1)

    assert "common/base/a" in complaint
    assert "common/base/b" in complaint
