"""Samples are tied to their unit, container and pod, also after those are gone."""

import secrets
import shutil
import uuid

import pytest

from support.cgroups import Cgroup
from support.daemon import Daemon
from support.needs import need_namespaces, need_sampling
from support.programs import run
from support.served import samples_in, serving
from support.symbols import (
    named,
    names_in,
    perfctl_stacks,
    recorded_group,
    wait_until_saved,
)

TOP = f"perfcomp{secrets.token_hex(4)}"
DOCKER, CONTAINERD, CRIO, PODMAN = (secrets.token_hex(32) for _ in range(4))
WEB, DB = str(uuid.uuid4()), str(uuid.uuid4())
GROUPS = {
    "in_unit": f"system.slice/{TOP}-cache.service/workers",
    "in_docker": f"docker/{DOCKER}",
    "in_podman": f"machine.slice/libpod-{PODMAN}.scope/container",
    "in_web_pod": f"kubepods-pod{WEB.replace('-', '_')}.slice/cri-containerd-{CONTAINERD}.scope",
    "in_db_pod": f"kubepods/burstable/pod{DB}/crio-{CRIO}",
}


@pytest.fixture(scope="module")
def recorded(module_scratch):
    """A stopped daemon. The groups and the pods' folders are gone."""
    need_sampling()
    need_namespaces()
    logs = module_scratch / "log"
    for folder in (f"shop_web-7c9d_{WEB}", f"shop_db-0_{DB}", "no-pod"):
        (logs / "pods" / folder).mkdir(parents=True)
    prefix = ["unshare", "-m", "sh", "-c", 'mount --bind "$0" /var/log && exec "$@"', logs]
    daemon = Daemon(module_scratch / "daemon")
    with daemon.start(prefix=prefix), recorded_group(daemon, name=TOP) as top:
        for name, path in GROUPS.items():
            (top.path / path).parent.mkdir(parents=True, exist_ok=True)
            run(*Cgroup(top.path / path).prefix, named(module_scratch / name, name), 0.05)
        wait_until_saved(daemon, *GROUPS)
    shutil.rmtree(logs / "pods")
    return daemon


@pytest.mark.parametrize(
    ("filters", "expected"),
    [
        (["--unit", f"{TOP}-cache"], {"in_unit"}),
        (["--unit", f"{TOP}-c*"], {"in_unit"}),
        (["--cgroup", f"/{TOP}"], set(GROUPS)),
        (["--cgroup", f"/{TOP}/kubepods"], {"in_db_pod"}),
        (["--container", DOCKER[:12]], {"in_docker"}),
        (["--container", PODMAN, "--container", CRIO[:12]], {"in_podman", "in_db_pod"}),
        (["--pod", "shop/web-*"], {"in_web_pod"}),
        (["--pod", "shop/*"], {"in_web_pod", "in_db_pod"}),
        (["--pod", "shop/*", "--container", CONTAINERD[:12]], {"in_web_pod"}),
    ],
    ids=range(9),
)
def test_filters_select_reports_and_snapshots(recorded, filters, expected):
    snapshot = recorded.snapshot("--all", *filters)
    for source in (["--all", *filters], ["-i", snapshot], ["-i", snapshot, *filters]):
        assert names_in(perfctl_stacks(recorded.perfctl, *source)) & set(GROUPS) == expected


def test_reports_group_by_pod_and_container(recorded):
    def rows(key):
        report = recorded.perfctl.json("report", "--all", "--cgroup", f"/{TOP}", "--by", key)
        return {row["name"] for row in report["rows"]}

    assert {"shop/web-7c9d", "shop/db-0"} <= rows("pod")
    assert {i[:12] for i in (DOCKER, CONTAINERD, CRIO, PODMAN)} <= {
        n[:12] for n in rows("container")
    }
    assert f"{TOP}-cache.service" in rows("unit")


@pytest.mark.parametrize("key", ["unit", "pod", "container", "comm", "pid", "tid"])
def test_each_filter_that_serve_offers_selects_what_report_does(recorded, key):
    everything = recorded.perfctl.json("report", "--all")["samples"]
    with serving(recorded.perfctl) as served:
        time = served.all_time()
        choices = served.json("/choices", time=time)[key]
        assert choices
        for value in (choice["value"] for choice in choices):
            expected = recorded.perfctl.json("report", "--all", f"--{key}", value)["samples"]
            assert samples_in(served.json("/profile", time=time, **{key: value})) == expected
            assert 0 < expected < everything


def test_a_pod_that_never_ran_matches_nothing(recorded):
    recorded.perfctl.error("report", "--all", "--pod", "other/*")
