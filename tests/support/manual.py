"""The commands of the manual, for tests to run as they stand."""

import re

from support.programs import ROOT


def recipes(page, heading):
    """The blocks of shell commands between that heading of docs/PAGE and the next."""
    text = (ROOT / "docs" / page).read_text().split(f"# {heading}\n")[1].split("\n##")[0]
    return re.findall(r"(?s)```sh\n(.*?)```", text)


def as_root(commands):
    """Shell text in which sudo does nothing, since the tests are root and may have none."""
    return f'sudo() {{ "$@"; }}\n{commands}'
