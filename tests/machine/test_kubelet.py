"""The manual's commands for Kubernetes, with the release build's image under a real kubelet."""

import contextlib
import json
import shutil
from types import SimpleNamespace

import pytest

from machine.rigs.cluster import Cluster
from machine.rigs.guest import prepared
from machine.rigs.kubelet import NODE, KubeletVm
from support.manual import recipes
from support.needs import need_root
from support.programs import PERFCTL, ROOT, run
from support.waiting import wait_for
from support.workloads import workload

pytestmark = pytest.mark.slow
SHOP = "shop/checkout-7d9f8b6c54-x2x4z"


def push_program(cluster, name, program, *arguments):
    """As an image that holds nothing else."""
    (cluster.folder / name).mkdir()
    shutil.copy(program, cluster.folder / name / name)
    command = " ".join(f"--config.cmd {word}" for word in (f"/{name}", *arguments))
    cluster.run(f"""
        umoci init --layout {name}.oci
        umoci new --image {name}.oci:1
        umoci insert --image {name}.oci:1 {name} /
        umoci config --image {name}.oci:1 {command}
        skopeo copy oci:{name}.oci:1 docker://$REGISTRY/{name}:1
    """)


def await_ready_pod(cluster):
    name = cluster.schedule(NODE)["metadata"]["name"]
    cluster.run(f"kubectl wait -n perfcomp --for condition=Ready --timeout 600s pod/{name}")
    return name


def start_shop(cluster):
    spec = {"spec": {"nodeName": NODE, "automountServiceAccountToken": False}}
    cluster.run("kubectl create namespace shop")
    account = "kubectl get -n shop serviceaccount default"
    wait_for(lambda: cluster.run(account, status=None).returncode == 0, "its account", 120, 0.3)
    flags = f"--image $REGISTRY/checkout:1 --overrides '{json.dumps(spec)}'"
    cluster.run(f"kubectl run -n shop {SHOP.split('/')[1]} {flags}")


def shop_samples(site):
    command = f"kubectl exec -n perfcomp {site.pod} -- perfctl report --all --json --pod {SHOP}"
    report = json.loads(site.cluster.run(command, status=None).stdout or "{}")
    return sum(row["total"] for row in report.get("rows", []) if row["name"] == "busy_outer")


@pytest.fixture(scope="module")
def site(module_scratch):
    """The chart is installed, and its pod has recorded the shop's."""
    need_root()
    with contextlib.ExitStack() as stack:
        cluster = stack.enter_context(Cluster(module_scratch / "cluster"))
        cluster.start_registry()
        (commands,) = recipes("install.md", "As a container image")
        cluster.run(commands, env={"PERFCOMP_BUILD": None}, cwd=ROOT)
        push_program(cluster, "sleep", prepared("busybox-static") / "bin/busybox", "inf")
        push_program(cluster, "checkout", workload("busy", "-static"))
        cluster.start()
        guest = stack.enter_context(KubeletVm(module_scratch / "vm", cluster))
        stack.callback(lambda: guest.process and print(guest.journal("kubelet")[-8000:]))
        guest.join()
        cluster.run(f"kubectl wait --for create --timeout 300s node/{NODE}")
        cluster.run(recipes("fleet.md", "Installing the chart")[0])
        site = SimpleNamespace(cluster=cluster, guest=guest, pod=await_ready_pod(cluster))
        start_shop(cluster)
        wait_for(lambda: shop_samples(site) > 50, "the shop's samples, with names", 300, 1)
        yield site


def test_the_manuals_questions_are_answered(site):
    (commands,) = recipes("fleet.md", "Asking a node")
    answers = site.cluster.run(commands, env={"NODE": NODE}).stdout
    print(answers)
    why, _, report = answers.partition("busy_inner")
    assert "checkout" in why and report
    bundle = site.cluster.folder / "node.tar.zst"
    assert "busy_inner" in run(PERFCTL, "report", "-i", bundle, "--pod", SHOP).stdout


def test_waits_are_recorded_and_metrics_served(site):
    pod = site.cluster.get(f"pod {site.pod}")
    status = site.cluster.run(f"kubectl exec -n perfcomp {site.pod} -- perfctl status --json")
    (session,) = json.loads(status.stdout)["sessions"]
    assert session["waits"]["state"] == "running" and session["waits"]["samples"] > 0
    text = site.guest.run(f"curl --fail http://{pod['status']['podIP']}:9464/metrics").stdout
    assert 'perfcomp_session_running{session="default"} 1\n' in text
    assert [container["restartCount"] for container in pod["status"]["containerStatuses"]] == [0, 0]


def test_the_store_outlasts_a_rollout(site):
    site.cluster.run(f"kubectl delete -n shop --grace-period 1 pod {SHOP.split('/')[1]}")
    before = shop_samples(site)
    site.cluster.run("kubectl rollout restart -n perfcomp daemonset/perfcomp")
    site.pod = await_ready_pod(site.cluster)
    assert shop_samples(site) >= before > 50
