"""Kubernetes's own API server and controllers, and an image registry, all on loopback.

There is no scheduler. `node.py` or `kubelet.py` runs the pods that the controllers make. As on a
hardened cluster, privileged containers are refused, and namespaces are held to "baseline".
"""

import contextlib
import json
import os
import secrets
import socket

from machine.rigs.guest import prepared
from machine.rigs.s3 import free_ports
from support.manual import as_root
from support.programs import ROOT, run, running
from support.waiting import wait_for

ADMISSION = {
    "apiVersion": "apiserver.config.k8s.io/v1",
    "kind": "AdmissionConfiguration",
    "plugins": [
        {
            "name": "PodSecurity",
            "configuration": {
                "apiVersion": "pod-security.admission.config.k8s.io/v1",
                "kind": "PodSecurityConfiguration",
                "defaults": {"enforce": "baseline"},
            },
        }
    ],
}


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Cluster(contextlib.ExitStack):
    """Commands start in `folder`, which has the tree's `deploy`."""

    def __init__(self, folder):
        super().__init__()
        self.folder = folder
        folder.mkdir()
        (folder / "deploy").symlink_to(ROOT / "deploy")
        self._etcd, self._peers, self.api_port, self.registry_port = free_ports(4)
        self.env = {
            "HOME": folder,
            "KUBECONFIG": folder / "kubeconfig",
            "REGISTRY": f"127.0.0.1:{self.registry_port}",
        }

    def _write(self, name, content):
        (self.folder / name).write_text(
            content if isinstance(content, str) else json.dumps(content)
        )
        return self.folder / name

    def _serve(self, program, *arguments, **options):
        log = self.enter_context((self.folder / f"{os.path.basename(program)}.log").open("w"))
        flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
        streams = {"stdout": log, "stderr": log, "cwd": self.folder, "env": self.env}
        self.enter_context(running(program, *arguments, *flags, **streams))

    def start_registry(self):
        address = self.env["REGISTRY"]
        storage = {"filesystem": {"rootdirectory": str(self.folder / "registry")}}
        config = {"version": 0.1, "storage": storage, "http": {"addr": address}}
        without_tls = f'[[registry]]\nlocation = "{address}"\ninsecure = true\n'
        (self.folder / ".config/containers").mkdir(parents=True)
        self._write(".config/containers/registries.conf", without_tls)
        program = prepared("docker-registry") / "usr/bin/docker-registry"
        self._serve(program, "serve", self._write("registry.yml", config))
        wait_for(lambda: _listens(self.registry_port), "the registry")

    def start(self):
        tools = self.folder / "bin"
        tools.mkdir()
        for name in ("helm", "kubectl"):
            (tools / name).symlink_to(prepared("k8s") / "bin" / name)
        self.env["PATH"] = f"{tools}:{os.environ['PATH']}"
        self._start_api_server(prepared("k8s") / "bin")
        self._serve(
            prepared("k8s") / "bin/kube-controller-manager",
            kubeconfig="kubeconfig",
            controllers="daemonset,serviceaccount",
            leader_elect="false",
            secure_port=0,
        )

    def _start_api_server(self, programs):
        etcd, peers = (f"http://127.0.0.1:{port}" for port in (self._etcd, self._peers))
        server, token = f"https://127.0.0.1:{self.api_port}", secrets.token_hex()
        key = run("openssl", "ecparam", "-name", "prime256v1", "-genkey", "-noout").stdout
        trust = {"server": server, "certificate-authority": "certificates/apiserver.crt"}
        kubeconfig = {
            "clusters": [{"name": "test", "cluster": trust}],
            "users": [{"name": "test", "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "current-context": "test",
        }
        self._write("kubeconfig", kubeconfig).chmod(0o600)
        self._serve(
            programs / "etcd",
            listen_client_urls=etcd,
            advertise_client_urls=etcd,
            listen_peer_urls=peers,
        )
        self._serve(
            programs / "kube-apiserver",
            etcd_servers=etcd,
            bind_address="127.0.0.1",
            advertise_address="127.0.0.1",
            secure_port=self.api_port,
            endpoint_reconciler_type="none",
            cert_dir="certificates",
            authorization_mode="RBAC",
            token_auth_file=self._write("tokens.csv", f"{token},admin,1,system:masters\n"),
            service_account_key_file=self._write("account.key", key),
            service_account_signing_key_file="account.key",
            service_account_issuer=server,
            admission_control_config_file=self._write("admission.json", ADMISSION),
            allow_privileged="false",
            watch_cache="false",
            kubelet_preferred_address_types="Hostname",
        )
        wait_for(lambda: _listens(self.api_port), "the API server to listen", 180)
        ready = "kubectl get --raw /readyz"
        wait_for(lambda: self.run(ready, status=None).returncode == 0, "the API server", 180, 0.5)

    def run(self, script, env=None, **options):
        options = {"cwd": self.folder, "env": self.env | (env or {}), "timeout": 900} | options
        return run("bash", "-e", "-o", "pipefail", "-c", as_root(script), **options)

    def get(self, what):
        return json.loads(self.run(f"kubectl get -n perfcomp -o json {what}").stdout)

    def create(self, kind, name, **fields):
        thing = {"apiVersion": "v1", "kind": kind, "metadata": {"name": name}} | fields
        self.run("kubectl create -n perfcomp -f -", stdin_data=json.dumps(thing))

    def add_node(self, name):
        taints = [{"key": "dedicated", "value": "databases", "effect": "NoSchedule"}]
        metadata = {"name": name, "labels": {"kubernetes.io/os": "linux"}}
        self.create("Node", name, metadata=metadata, spec={"taints": taints})

    def schedule(self, node):
        """Waits for a pod that has no node, and gives it this one."""
        unbound = "pods --field-selector spec.nodeName="
        (pod,) = wait_for(lambda: self.get(unbound)["items"], "a new pod", 120, 0.3)
        name = pod["metadata"]["name"]
        self.create("Binding", name, target={"kind": "Node", "name": node})
        return self.get(f"pod {name}")
