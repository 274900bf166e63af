#!/usr/bin/env python3
"""Usage: embed_bpf.py OUTPUT NAME [OBJECT]

Writes the C source of NAME_image (bpf_image.h). Without an object, the image is empty.
"""

import sys
from pathlib import Path


def main(output: str, name: str, source: str | None = None) -> None:
    data = Path(source).read_bytes() if source else b""
    rows = (",".join(map(str, data[at : at + 32])) + ",\n" for at in range(0, len(data), 32))
    Path(output).write_text(
        '#include "kernel/bpf_image.h"\n'
        f"static const _Alignas(8) uint8_t bytes[] = {{\n{''.join(rows)}0}};\n"
        f"const struct bpf_image {name}_image = {{bytes, {len(data)}}};\n",
        "utf-8",
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
