#!/usr/bin/env python3
"""embed.py INDEX.html OUTPUT.c: puts the page's style and scripts into it, as two C strings."""

import base64
import hashlib
import re
import sys
from pathlib import Path


def inline(tag: str, path: Path) -> str:
    """The CDATA marks keep the page well-formed XML as well as HTML."""
    text = path.read_text(encoding="utf-8")
    if f"</{tag}" in text.lower() or "]]>" in text or "<!--" in text:
        sys.exit(f"{path}: holds markup that would end its <{tag}> early")
    return f"<{tag}>/*<![CDATA[*/\n{text}/*]]>*/</{tag}>"


def hashes(tag: str, page: str) -> str:
    """For the page's policy, under which nothing else runs."""
    texts = re.findall(f"<{tag}>(.*?)</{tag}>", page, re.DOTALL)
    digests = (base64.b64encode(hashlib.sha256(text.encode()).digest()) for text in texts)
    return " ".join(f"'sha256-{digest.decode()}'" for digest in digests)


def c_string(name: str, text: str) -> str:
    def escape(byte: int) -> str:
        return chr(byte) if 32 <= byte < 127 and byte not in b'"\\?' else f"\\{byte:03o}"

    lines = ("".join(map(escape, line)) for line in text.encode().splitlines(keepends=True))
    return f"const char {name}[] =\n" + "\n".join(f'    "{line}"' for line in lines) + ";\n"


def main() -> None:
    index, output = map(Path, sys.argv[1:])
    page = index.read_text(encoding="utf-8")
    for tag, pattern in (
        ("style", r'<link rel="stylesheet" href="(.+?)" />'),
        ("script", r'<script src="(.+?)"></script>'),
    ):
        for match in list(re.finditer(pattern, page)):
            page = page.replace(match[0], inline(tag, index.parent / match[1]))
        page = page.replace(f"@{tag.upper()}_HASHES@", hashes(tag, page))
    head, tail = page.split("@DATA@")
    output.write_text(c_string("flame_page_head", head) + c_string("flame_page_tail", tail))


if __name__ == "__main__":
    main()
