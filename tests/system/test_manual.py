"""The manual pages cover what the programs take, and the documented examples work."""

import os
import re
import shlex
import subprocess
import time

import pytest

from support.cgroups import Cgroup, hierarchies
from support.perf import perf
from support.programs import PERFCOMPD, PERFCTL, ROOT, SHIP, run, running
from support.waiting import wait_for
from support.workloads import workload

PAGES = {path.stem: path.read_text() for path in sorted((ROOT / "docs/man").glob("*.scd"))}
GUIDES = [path.read_text() for path in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])]


def help_of(*command):
    return run(*command, "--help", env={"COLUMNS": 80}).stdout


def commands():
    names = re.findall(r"(?m)^  ([a-z]+)  ", help_of(PERFCTL))
    assert "snapshot" in names
    return names


def flags_in_help(*command):
    """Each long flag, and each short one together with its long one."""
    found = re.findall(r"(?m)^  (?:(-\w),|   ) (--[a-z-]+)", help_of(*command))
    return {flag for _, flag in found} | {f"{letter}, {flag}" for letter, flag in found if letter}


def flags_in_page(text):
    terms = " ".join(re.findall(r"(?m)^(\*-.*)\n\t", text)).replace("*", "")
    return {*re.findall(r"--[a-z-]+", terms), *re.findall(r"(?<!\S)-\w, --[a-z-]+", terms)}


def sections(text, level):
    """Maps the first word of each heading to the text below it."""
    parts = re.split(rf"(?m)^{'#' * level} \[?(\w+).*\n", text)
    return dict(zip(parts[1::2], parts[2::2], strict=True))


def code_blocks(texts):
    return [block for text in texts for block in re.findall(r"(?ms)^```\w*\n(.*?)^```", text)]


def test_every_command_and_flag_of_perfctl_is_documented():
    chapters = sections(PAGES["perfctl.1"], 1)
    own = sections(chapters.pop("COMMANDS"), 2)
    shared = flags_in_page("".join(chapters.values()))
    taken = {command: flags_in_help(PERFCTL, command) for command in commands()}

    assert set(own) == set(taken)
    for command, flags in taken.items():
        assert flags - shared <= flags_in_page(own[command]) <= flags, command
    assert shared <= set().union(*taken.values())


@pytest.mark.parametrize("program", [PERFCOMPD, SHIP], ids=lambda path: path.name)
def test_every_flag_of_the_services_is_documented(program):
    assert flags_in_page(PAGES[f"{program.name}.8"]) == flags_in_help(program)


def test_every_configuration_key_is_documented():
    """A session's keys are flags of perfctl. The others are in tables called SECTION_keys."""
    sources = "".join(
        p.read_text() for d in ("daemon", "shipper") for p in ROOT.glob(f"{d}/**/*.c")
    )
    tables = re.findall(r"(?s)const struct flag (\w+)_keys\[\] = \{(.*?)\n\};", sources)
    taken = {name: set(re.findall(r'(?m)^    (?:\{|\w+\()"([a-z-]+)"', t)) for name, t in tables}

    described = sections(PAGES["perfcompd.conf.5"] + PAGES["perfcomp-ship.8"], 2)
    keys = {name: set(re.findall(r"\*([a-z-]+)\* = ", text)) for name, text in described.items()}

    assert {name: found for name, found in keys.items() if found} == taken


def test_example_configurations_are_valid(scratch):
    programs = {"daemon|labels|session|trigger": PERFCOMPD, "ship|s3|pyroscope|otlp": SHIP}
    blocks = code_blocks([*GUIDES, *PAGES.values()])
    keys = {"AWS_ACCESS_KEY_ID": "id", "AWS_SECRET_ACCESS_KEY": "secret"}
    for kinds, program in programs.items():
        examples = [block for block in blocks if re.search(rf"(?m)^\[({kinds})\b", block)]
        assert examples
        for example in examples:
            (scratch / "example.conf").write_text(example)
            run(program, "--check-config", "--config", scratch / "example.conf", env=keys)


@pytest.fixture
def host(daemon):
    """A host as the examples imagine it: it is 03:12, and nginx is busy."""
    east = (3 * 3600 + 12 * 60 + 5 - int(time.time())) % 86400
    daemon.perfctl.env["TZ"] = time.strftime("XXX-%H:%M:%S", time.gmtime(east))
    parent = Cgroup(hierarchies()["unified"] / f"perfcomp-manual-{os.getpid()}.slice")
    try:
        with running(*Cgroup(parent.path / "nginx.service").prefix, workload("busy")):
            daemon.perfctl("start")
            wait_for(lambda: daemon.perfctl("report", "-u", "nginx", status=None).returncode == 0)
            yield daemon
    finally:
        parent.remove()


def test_the_examples_of_the_manual_page_work(host):
    lines = "".join(code_blocks([PAGES["perfctl.1"]])).splitlines()
    assert any(line.startswith("perfctl ") for line in lines)

    for line in lines:
        program, *arguments = shlex.split(line)
        {"perfctl": host.perfctl, "perf": perf}[program](*arguments, cwd=host.folder)


def perfctl_calls(text):
    """The arguments of each line that calls perfctl, up to any pipe or redirection."""
    for line in re.findall(r"(?m)^ *(?:\$ )?(?:sudo )?perfctl (.*)", text.replace("\\\n", "")):
        line = re.sub(r"(--duration|--after) \S+", r"\1 100ms", line)
        # Whatever is written stays in the test's folder.
        yield shlex.split(re.split(r" [|>&#]", re.sub(r"-o /\S*/", "-o ", line))[0])


def serves_or_fails(perfctl, call):
    with running(
        PERFCTL, *call, env=perfctl.env, cwd=perfctl.cwd, stdout=subprocess.PIPE
    ) as server:
        return server.stdout.readline().startswith(b"http://127.0.0.1:") or server.wait() == 1


def test_all_other_examples_are_understood(host):
    """They name files and services that are not here, so they may fail, but not as wrong usage."""
    texts = code_blocks(GUIDES) + [help_of(PERFCTL, command) for command in commands()]
    calls = [call for text in texts for call in perfctl_calls(text)]
    assert len(calls) > 20

    for call in calls:
        if call[0] == "serve":
            assert serves_or_fails(host.perfctl, call), f"perfctl {shlex.join(call)}"
            continue
        waits = call[0] == "trigger" and "--after" not in call
        result = host.perfctl(*call, *(["--after", "100ms"] if waits else []), status=None)
        assert result.returncode in (0, 1), f"perfctl {shlex.join(call)}: {result.stderr}"
