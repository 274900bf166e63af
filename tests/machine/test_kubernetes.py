"""The image and the chart, by the manual's commands: from a registry and an API server to runc."""

import contextlib
import json
import re
import shlex
import shutil
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from machine.rigs.cluster import Cluster
from machine.rigs.node import POD_IP, Node
from machine.rigs.vm import Vm
from support.manual import recipes
from support.needs import need_program, need_root
from support.programs import BUILD, PERFCTL, ROOT, run
from support.receivers import ACCESS_KEY, SECRET_KEY
from support.waiting import wait_for
from support.workloads import workload

NODE = "ip-10-0-1-23.nodes.example.com"
SHOP = "shop/checkout-7d9f8b6c54-x2x4z"
TEMPLATE = "helm template perfcomp deploy/chart --kube-version 1.34.0"
# A stand-in for S3, on the pod's loopback.
SERVER = """
import pathlib, time
from support.receivers import S3
s3 = S3().listen()
pathlib.Path("/run/s3-url").write_text(s3.url)
while True:
    pathlib.Path("/run/arrived").write_text("\\n".join(s3.keys("")))
    time.sleep(0.5)
"""
PRICING = "def price_basket():\n  while True: sum(range(99))\nprice_basket()"
SHOP_CONTAINER = {
    "image": "checkout",
    "resources": {"limits": {"memory": "64Mi"}},
    "securityContext": {
        "capabilities": {"drop": ["ALL"]},
        "allowPrivilegeEscalation": False,
        "readOnlyRootFilesystem": True,
    },
}
CHECKOUT = {
    "metadata": {
        "namespace": "shop",
        "name": SHOP.split("/")[1],
        "uid": "0f6e1c52-7a3b-4d88-9c21-5b7e0a4d3f19",
    },
    "spec": {
        "nodeName": NODE,
        "securityContext": {"runAsUser": 1000, "runAsGroup": 1000},
        "volumes": [{"name": "usr", "hostPath": {"path": "/usr", "type": "Directory"}}],
        "containers": [
            SHOP_CONTAINER | {"name": "app", "command": ["/app/checkout"]},
            SHOP_CONTAINER
            | {
                "name": "pricing",
                "command": ["/usr/bin/python3", "-S", "-c", PRICING],
                "volumeMounts": [{"name": "usr", "mountPath": "/usr", "readOnly": True}],
            },
        ],
    },
}


def push_image(cluster):
    cluster.start_registry()
    (commands,) = recipes("install.md", "As a container image")
    cluster.run(commands, env={"PERFCOMP_BUILD": BUILD}, cwd=ROOT)


def pull_image(cluster, node, name):
    cluster.run(f"""
        skopeo copy docker://{name} oci:pulled:it
        umoci raw unpack --image pulled:it root
        tar -cf root.tar --numeric-owner -C root .
    """)
    config = json.loads(cluster.run("skopeo inspect --config oci:pulled:it").stdout)["config"]
    node.add_image(name, cluster.folder / "root.tar", config)


def boot_node(stack, folder):
    """With the shop's image, whose program is for its own user alone to read."""
    guest = stack.enter_context(Vm(folder / "vm"))
    node = Node(guest)
    shutil.copytree(ROOT / "tests/support", guest.share / "support")
    (guest.share / "server.py").write_text(SERVER)
    guest.run(
        "systemd-run -u sandbox -p PrivateNetwork=yes -p PrivateIPC=yes python3 /mnt/server.py"
    )
    (folder / "app").mkdir(mode=0o700)
    shutil.copy(workload("busy", "-static"), folder / "app/checkout")
    for name in ("lib", "lib64"):
        (folder / name).symlink_to(f"usr/{name}")
    run("tar", "-cf", "app.tar", "--owner=1000", "--group=1000", "app", "lib", "lib64", cwd=folder)
    node.add_image("checkout", folder / "app.tar", {"Env": [], "WorkingDir": "/"})
    guest.wait_until("test -s /run/s3-url")
    node.sandbox = int(guest.run("systemctl show --value -p MainPID sandbox").stdout)
    return node


def start_pod(site):
    site.pod = site.cluster.schedule(NODE)
    image = site.pod["spec"]["containers"][0]["image"]
    if image not in site.node.images:
        pull_image(site.cluster, site.node, image)
    site.node.start(site.pod, site.cluster.get)
    wait_for(lambda: probe(site, "readinessProbe"), "the pod to be ready", 240, 0.5)


def probe(site, kind):
    command = shlex.join(site.pod["spec"]["containers"][0][kind]["exec"]["command"])
    return site.node.exec(site.pod, "daemon", command, status=None).returncode == 0


def query(site, command, **options):
    """As `kubectl exec` without a container's name."""
    container = site.pod["metadata"]["annotations"]["kubectl.kubernetes.io/default-container"]
    return site.node.exec(site.pod, container, command, **options).stdout


def scrape(site):
    port = site.pod["metadata"]["annotations"]["prometheus.io/port"]
    curl = f"curl --silent --fail --noproxy '*' http://{POD_IP}:{port}/metrics"
    return site.node.guest.run(f"nsenter -n -t {site.node.sandbox} {curl}").stdout


def shop_samples(site, function="busy_outer"):
    report = json.loads(
        query(site, f"perfctl report --all --json --pod {SHOP}", status=None) or "{}"
    )
    return sum(row["total"] for row in report.get("rows", []) if row["name"] == function)


@pytest.fixture(scope="module")
def site(module_scratch):
    """The chart is installed, and its pod has recorded the shop's."""
    need_root()
    for program in ("qemu-system-x86_64", "skopeo", "umoci"):
        need_program(program)
    with contextlib.ExitStack() as stack:
        cluster = stack.enter_context(Cluster(module_scratch / "cluster"))
        with ThreadPoolExecutor() as pool:
            booting = pool.submit(boot_node, stack, module_scratch)
            pushing = pool.submit(push_image, cluster)
            cluster.start()
            cluster.add_node(NODE)
            cluster.run(recipes("fleet.md", "Installing the chart")[0])
            pushing.result()
            site = SimpleNamespace(cluster=cluster, node=booting.result())
        stack.callback(lambda: site.node.guest.process and print(site.node.logs()))
        start_pod(site)
        site.node.start(CHECKOUT)
        wait_for(lambda: shop_samples(site) > 50, "the shop's samples, with names", 240, 1)
        site.node.guest.run(f"runc pause {SHOP.split('/')[1]}.app")
        yield site


def test_a_process_in_another_container_has_its_names(site):
    def names(*flags):
        report = query(site, f"perfctl report --all --json --comm checkout {' '.join(flags)}")
        return [row["name"] for row in json.loads(report)["rows"]]

    assert names("--by pod") == [SHOP] and names("--by host") == [NODE]
    assert {"main", "busy_outer", "busy_inner"} <= set(names("--limit 1000"))
    assert "checkout" not in site.node.guest.run("ls /app /usr/local/bin", status=None).stdout


def test_python_in_another_container_has_its_functions(site):
    try:
        wait_for(lambda: shop_samples(site, "price_basket") > 10, "Python's frames", 120, 1)
    finally:
        site.node.guest.run(f"runc pause {SHOP.split('/')[1]}.pricing")


def test_the_daemon_lacks_nothing(site):
    checks = json.loads(site.node.exec(site.pod, "daemon", "perfctl doctor --json").stdout)[
        "checks"
    ]
    # An emulated guest with a small disk may lose samples, and have a short history.
    complaints = [check["message"] for check in checks if check["result"] != "ok"]
    assert [
        text for text in complaints if not re.search("has lost|throttled|reach back", text)
    ] == []
    (session,) = json.loads(query(site, "perfctl status --json"))["sessions"]
    assert session["waits"]["state"] == "running" and session["waits"]["samples"] > 0
    assert probe(site, "startupProbe") and probe(site, "livenessProbe")
    assert "schedule" in query(site, "perfctl export --all --wait-kind all --format folded -o -")


def test_the_daemon_has_the_units_capabilities_and_the_others_none(site):
    unit = (ROOT / "systemd/perfcompd.service.in").read_text()
    daemon, *others = site.pod["spec"]["containers"] + site.pod["spec"]["initContainers"]
    granted = {f"CAP_{name}" for name in daemon["securityContext"]["capabilities"]["add"]}
    assert granted == set(re.search(r"(?m)^CapabilityBoundingSet=(.*)", unit)[1].split())
    assert [other["securityContext"]["capabilities"] for other in others] == [{"drop": ["ALL"]}] * 2
    assert [key for key in site.pod["spec"] if key.startswith("host")] == ["hostPID"]
    query(site, "perfctl stop", status=1)


def test_the_manuals_questions_are_answered(site):
    (commands,) = recipes("fleet.md", "Asking a node")
    # kubectl's exec needs a kubelet, so it is only noted here.
    note = (
        'kubectl() { if [ "$1" = exec ]; then echo "${*@Q}" >&2; else command kubectl "$@"; fi; }'
    )
    noted = site.cluster.run(f"{note}\n{commands}", env={"NODE": NODE}).stderr.splitlines()
    answers = []
    for line in noted:
        flags, command = (shlex.split(part) for part in line.split("'--'"))
        assert f"pod/{site.pod['metadata']['name']}" in flags
        if "-c" in flags:
            site.node.exec(site.pod, flags[flags.index("-c") + 1], shlex.join(command))
        else:
            query(site, f"{shlex.join(command)} >answer{len(answers)}")
            answers.append(site.node.guest.share / f"answer{len(answers)}")
    why, report, bundle = answers
    assert "checkout" in why.read_text() and "busy_inner" in report.read_text()
    assert "busy_inner" in run(PERFCTL, "report", "-i", bundle, "--pod", SHOP).stdout


def test_metrics_are_there_to_scrape(site):
    text = scrape(site)
    machine = site.node.guest.run(recipes("fleet.md", "Labels")[0]).stdout.strip()
    assert 'perfcomp_session_running{session="default"} 1\n' in text
    assert f'host="{NODE}"' in text and f'machine_id="{machine}"' in text


def test_the_daemon_knows_its_own_memory_limit(site):
    """The guest has less memory than the chart's limit, so the limit is lowered first."""
    name = f"{site.pod['metadata']['name']}.daemon"
    site.node.guest.run(f"runc update --memory 400M {name}")
    command = "perfctl start big --ring-size 128M"
    assert "daemon's 400" in site.node.exec(site.pod, "daemon", command, status=1).stderr


def test_a_rollout_adds_the_shipper_and_keeps_the_store(site):
    cluster, guest, before = site.cluster, site.node.guest, shop_samples(site)
    url = guest.run("cat /run/s3-url").stdout
    # As an editor on Windows saves it.
    config = f"\ufeff[ship]\r\ninterval = 1s\r\n[s3]\r\nendpoint = {url}\r\nbucket = profiles\r\n"
    files = {"ship.conf": config, "key-id": ACCESS_KEY, "secret": f"{SECRET_KEY}\n"}
    for name, text in files.items():
        (cluster.folder / name).write_text(text)

    cluster.run(recipes("fleet.md", "Shipping from the chart")[0])
    old = f"pod {site.pod['metadata']['name']}"
    wait_for(lambda: "deletionTimestamp" in cluster.get(old)["metadata"], "the rollout", 120, 0.3)
    site.node.stop(site.pod)
    guest.run("ls /var/lib/perfcomp-pod/store/sessions/default/*.open", status=2)
    cluster.run(f"kubectl delete -n perfcomp --force {old}")
    start_pod(site)

    assert shop_samples(site) >= before > 50
    for tree in ("segments", "tables", "waits/segments"):
        guest.wait_until(f"grep -q '^{tree}/day=.*/host={NODE}/' /run/arrived", 240)
    sent = r'perfcomp_ship_sent_total\{destination="s3"\} [1-9]'
    wait_for(lambda: re.search(sent, scrape(site)), "the shipper's metrics", 120, 0.5)
    script = "cat /proc/self/status; touch /var/lib/perfcomp/file"
    result = site.node.exec(site.pod, "shipper", f"sh -c '{script}'", status=1)
    assert "CapBnd:\t0000000000000000" in result.stdout and "Uid:\t0\t" not in result.stdout
    assert "Read-only" in result.stderr


def test_the_api_server_takes_every_value(site):
    values = {
        "image": {"repository": "perfcomp", "digest": f"sha256:{'0' * 64}", "pullPolicy": "Always"},
        "imagePullSecrets": [{"name": "pull"}],
        "hostPath": "/mnt/disk 2/perfcomp/",
        "daemon": {"defaultSession": False, "sysAdmin": False, "config": '[labels]\na = "b": {c}'},
        "metrics": {"port": 19464},
        "shipper": {"config": "[otlp]", "env": [{"name": "https_proxy", "value": "proxy:3128"}]},
        "serviceAccount": {"annotations": {"example.com/role": "profiler"}},
        "podAnnotations": {"prometheus.io/scrape": "false"},
        "podLabels": {"team": "1", "app.kubernetes.io/name": "other"},
        "priorityClassName": "system-node-critical",
        "nodeSelector": {"pool": "web"},
        "affinity": {"nodeAffinity": {}},
        "tolerations": [],
        "maxUnavailable": 5,
    }
    command = f"""{TEMPLATE.replace(" perfcomp ", " other ")} -n perfcomp -f - |
        kubectl create --dry-run=server --validate=strict --warnings-as-errors -o json -f - """
    text = site.cluster.run(command, stdin_data=json.dumps(values)).stdout
    account, config, daemon_set = json.loads(f"[{text.replace('}' + chr(10) + '{', '},{')}]")

    assert account["metadata"]["annotations"] == values["serviceAccount"]["annotations"]
    assert config["data"]["values.conf"] == values["daemon"]["config"]
    assert "[session" not in config["data"]["perfcompd.conf"]
    pod = daemon_set["spec"]["template"]
    daemon, client, shipper = pod["spec"]["containers"]
    assert "SYS_ADMIN" not in daemon["securityContext"]["capabilities"]["add"]
    assert daemon["image"] == f"perfcomp@{values['image']['digest']}"
    assert client["command"][-1].endswith(":19464") and "readinessProbe" not in daemon
    assert shipper["env"][-1] == values["shipper"]["env"][0]
    assert pod["metadata"]["annotations"]["prometheus.io/scrape"] == "false"
    assert pod["spec"]["volumes"][0]["hostPath"]["path"] == "/mnt/disk 2/perfcomp/store"


def test_the_pod_monitor_finds_the_pod(site):
    flags = "--set image.repository=x,metrics.podMonitor.enabled=true,metrics.podMonitor.labels.a=b"
    to_json = "kubectl label --local -o json -f - c=d"
    text = site.cluster.run(f"{TEMPLATE} {flags} -s templates/podmonitor.yaml | {to_json}").stdout
    monitor, (_, client, *_) = json.loads(text), site.pod["spec"]["containers"]
    assert monitor["metadata"]["labels"]["a"] == "b"
    assert (
        monitor["spec"]["selector"]["matchLabels"].items() < site.pod["metadata"]["labels"].items()
    )
    assert monitor["spec"]["podMetricsEndpoints"][0]["port"] == client["ports"][0]["name"]


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("", "set image.repository"),
        ("--set image.repository=x,shiper.config=x", "shiper"),
        ("--set image.repository=x,metrics.port=null", "port"),
        ("--set image.repository=x,hostPath=relative", "hostPath"),
        ("--set image.repository=x,shipper.secret=keys", "shipper.config"),
    ],
)
def test_bad_values_are_refused(site, flags, words):
    assert words in site.cluster.run(f"{TEMPLATE} {flags}", status=1).stderr


def test_the_image_lists_its_packages_and_has_the_charts_version(site):
    version, root = run(PERFCTL, "--version").stdout.split()[-1], site.cluster.folder / "root"
    packages = run("dpkg-query", f"--admindir={root}/var/lib/dpkg", "--show").stdout
    assert {"libc6", "libbpf1", "libssl3"} <= set(re.findall(r"(?m)^[^\s:]+", packages))
    assert (root / "etc/ssl/certs/ca-certificates.crt").read_text().count("BEGIN CERT") > 100
    assert not (root / "etc/apt").exists()
    chart = (ROOT / "deploy/chart/Chart.yaml").read_text()
    assert re.findall(r"(?m)^(?:version|appVersion): (.*)", chart) == [version, version]
