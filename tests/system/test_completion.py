"""Completion in real shells: type the line into a terminal, press Tab, and see what it became."""

import os
import pty
import select

import pytest

from support.needs import need_program
from support.programs import PERFCOMPD, PERFCTL, ROOT, running

COMPLETION = ROOT / "completion"
SHELLS = {
    "bash": (["bash", "--norc", "-i"], f"unset HISTFILE; source {COMPLETION}/perfctl.bash"),
    "zsh": (["zsh", "-f", "-i"], f"fpath+={COMPLETION}; autoload compinit; compinit -D -u"),
}
LINES = {
    "perfctl sna": "perfctl snapshot",
    "perfctl start --rotate-i": "perfctl start --rotate-interval",
    "perfctl report --caller": "perfctl report --callers",
    "perfctl stop ni": "perfctl stop nightly",
    "perfctl report -i old": "perfctl report -i old.data",
    "perfctl list --store sto": "perfctl list --store store",
    "perfctl report --input=old": "perfctl report --input=old.data",
    "perfctl report --by thread-": "perfctl report --by thread-name",
    "perfctl top --by ho": "perfctl top --by host",
    "perfctl flame --wait-kind thr": "perfctl flame --wait-kind throttled",
    "perfctl report --sort to": "perfctl report --sort total",
    "perfctl start --stacks un": "perfctl start --stacks unwind",
    "perfctl export --format pp": "perfctl export --format pprof",
    "perfctl help sna": "perfctl help snapshot",
    "perfctl --json sna": "perfctl --json snapshot",
    "perfctl --store sto": "perfctl --store store",
    "perfctl --store store report --caller": "perfctl --store store report --callers",
    "perfcompd --check": "perfcompd --check-config",
}


def read_until_closed(terminal):
    output = b""
    while select.select([terminal], [], [], 60)[0]:
        try:
            output += os.read(terminal, 4096)
        except OSError:
            break
    return output.decode(errors="replace")


@pytest.mark.parametrize("shell", SHELLS)
def test_tab_completes(scratch, shell):
    need_program(shell)
    command, set_up = SHELLS[shell]
    (scratch / "store/sessions/nightly").mkdir(parents=True)
    (scratch / "old.data").touch()
    environment = {
        "PATH": f"{PERFCTL.parent}:{PERFCOMPD.parent}:{os.environ['PATH']}",
        "PERFCOMP_STORE": scratch / "store",
        "TERM": "dumb",
        "INPUTRC": os.devnull,
        "EDITOR": None,
        "VISUAL": None,
    }
    # Control-A goes to the start of the completed line, to have it printed instead of run.
    typed = "".join(f"{line}\t >>lines\x01echo \n" for line in LINES)
    terminal, device = pty.openpty()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), device)

    with running(*command, cwd=scratch, env=environment, **streams):
        os.close(device)
        os.write(terminal, f"{set_up}\n{typed}exit\n".encode())
        print(read_until_closed(terminal))
    os.close(terminal)

    lines = (scratch / "lines").read_text().splitlines()
    assert [line.rstrip("/") for line in lines] == list(LINES.values())
