"""The check that keeps the folders of common/ in their layers."""

import shutil

import pytest

from support.programs import ROOT, run


@pytest.mark.parametrize(
    ("source", "header", "allowed"),
    [
        ("common/store/a.c", "perfdata/chunk.h", True),
        ("common/perfdata/reader/a.h", "store/segment.h", False),
        ("common/base/a.c", "elf/elf.h", False),
        ("common/new/a.c", "base/error.h", False),
        ("daemon/a.c", "store/segment.h", True),
        ("daemon/a.c", "../client/query/query.h", False),
    ],
)
def test_includes_across_layers_are_refused(scratch, source, header, allowed):
    (scratch / "scripts").mkdir()
    script = shutil.copy(ROOT / "scripts/check-layers", scratch / "scripts")
    (scratch / source).parent.mkdir(parents=True)
    (scratch / source).write_text(f'\n#include "{header}"\n')

    result = run(script, status=0 if allowed else 1)

    assert result.stderr.startswith(f"{source}:2: {header}: ") != allowed
