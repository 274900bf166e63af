"""A real kubelet and containerd in the virtual machine, as the node of a `Cluster`.

The guest reaches only the cluster's API server and registry. The API server reaches the kubelet at
the node's name, through a port on loopback.
"""

import json
import shutil

from machine.rigs.guest import prepared
from machine.rigs.s3 import free_ports
from machine.rigs.vm import Vm

NODE = "localhost"
CLUSTER_ADDRESS = "10.0.2.100"
PROGRAMS = {
    "k8s": ["bin/kubelet"],
    "runc": ["usr/sbin/runc"],
    "busybox-static": ["bin/busybox"],
    "containerd": ["usr/bin/containerd", "usr/bin/containerd-shim-runc-v2"],
    "containernetworking-plugins": [f"usr/lib/cni/{n}" for n in ("loopback", "ptp", "host-local")],
}
CONTAINERD = """
version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{registry}/sleep:1"
cni.bin_dir = "/usr/local/bin"
registry.mirrors."{registry}".endpoint = ["http://{address}:{port}"]
containerd.runtimes.runc.runtime_type = "io.containerd.runc.v2"
containerd.runtimes.runc.options.SystemdCgroup = true
"""
NETWORK = {
    "cniVersion": "1.0.0",
    "name": "pods",
    "plugins": [{"type": "ptp", "ipam": {"type": "host-local", "subnet": "10.88.0.0/24"}}],
}
KUBELET = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
    "authorization": {"mode": "AlwaysAllow"},
    "cgroupDriver": "systemd",
    "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
    "resolvConf": "",
    "runtimeRequestTimeout": "10m",
}


class KubeletVm(Vm):
    """The registry must have the image sleep:1."""

    MEMORY = "3G"

    def __init__(self, folder, cluster):
        super().__init__(folder)
        self._cluster = cluster
        (self._port,) = free_ports(1)

    def _network(self):
        relay = prepared("busybox-static") / "bin/busybox"
        ports = self._cluster.api_port, self._cluster.registry_port
        out = [f"guestfwd=tcp:{CLUSTER_ADDRESS}:{p}-cmd:{relay} nc 127.0.0.1 {p}" for p in ports]
        inward = f"hostfwd=tcp:127.0.0.1:{self._port}-:{self._port}"
        return ",".join(["user,model=virtio-net-pci,restrict=on", inward, *out])

    def _write_configuration(self):
        cluster = self._cluster
        kubeconfig = json.loads((cluster.folder / "kubeconfig").read_text())
        kubeconfig["clusters"][0]["cluster"] = {
            "server": f"https://{CLUSTER_ADDRESS}:{cluster.api_port}",
            "tls-server-name": "kubernetes",
            "certificate-authority": "apiserver.crt",
        }
        shutil.copy(cluster.folder / "certificates/apiserver.crt", self.share)
        registry = {"address": CLUSTER_ADDRESS, "port": cluster.registry_port}
        files = {
            "containerd.toml": CONTAINERD.format(registry=cluster.env["REGISTRY"], **registry),
            "pods.conflist": json.dumps(NETWORK),
            "kubelet.json": json.dumps(KUBELET | {"port": self._port}),
            "kubeconfig": json.dumps(kubeconfig),
        }
        for name, text in files.items():
            (self.share / name).write_text(text)

    def join(self):
        for package, programs in PROGRAMS.items():
            for program in programs:
                self.put(prepared(package) / program)
        self._write_configuration()
        self.run(f"""
            for module in failover net_failover virtio_net overlay veth; do
                insmod /root/$module.ko
            done
            busybox ip address add 10.0.2.15/24 dev eth0
            busybox ip link set eth0 up
            busybox ip route add default via 10.0.2.2
            install -D -t /etc/cni/net.d pods.conflist
            echo 127.0.0.1 localhost >/etc/hosts
            systemd-run -u containerd -p Type=notify -p Delegate=yes \\
                containerd --config /mnt/containerd.toml
            systemd-run -u kubelet kubelet --config /mnt/kubelet.json --hostname-override {NODE} \\
                --kubeconfig /mnt/kubeconfig --node-ip 10.0.2.15
        """)
