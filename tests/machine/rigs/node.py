"""Runs a pod under runc in the virtual machine, set up as a kubelet and containerd would.

Everything comes from the pod's own fields, and one that this file does not know is an error. The
runtime's default seccomp and AppArmor profiles belong to containerd, and are not applied.
"""

import base64
import hashlib
import json
import shlex
import shutil

from machine.rigs.guest import prepared

POD_IP = "127.0.0.1"
KNOWN = {
    "pod": """hostPID initContainers containers volumes securityContext nodeName affinity dnsPolicy
        automountServiceAccountToken enableServiceLinks nodeSelector preemptionPolicy priority
        restartPolicy schedulerName serviceAccount serviceAccountName tolerations
        terminationGracePeriodSeconds""",
    "container": """name image command env securityContext resources volumeMounts ports
        startupProbe livenessProbe readinessProbe imagePullPolicy terminationMessagePath
        terminationMessagePolicy""",
    "security": """runAsUser runAsGroup runAsNonRoot privileged allowPrivilegeEscalation
        readOnlyRootFilesystem capabilities seccompProfile appArmorProfile seLinuxOptions""",
}
SYSTEM_MOUNTS = [
    ("/proc", "proc", "nosuid,noexec,nodev"),
    ("/dev", "tmpfs", "nosuid,mode=755,size=64m"),
    ("/dev/pts", "devpts", "nosuid,noexec,newinstance,ptmxmode=0666"),
    ("/sys", "sysfs", "nosuid,noexec,nodev,ro"),
    ("/sys/fs/cgroup", "cgroup", "nosuid,noexec,nodev,ro"),
]
MASKED = [f"/proc/{n}" for n in ("acpi", "asound", "kcore", "keys", "timer_list", "sched_debug")]
READ_ONLY = [f"/proc/{n}" for n in ("bus", "fs", "irq", "sys", "sysrq-trigger")]


def _known(kind, fields):
    assert set(fields) <= set(KNOWN[kind].split())
    return fields


def _bytes(quantity):
    return int(quantity[:-2]) << {"Mi": 20, "Gi": 30}[quantity[-2:]]


class Node:
    """Containers share the network and IPC of the process `sandbox`, and are named "POD.NAME"."""

    def __init__(self, guest):
        self.guest, self.images, self.sandbox = guest, {}, None
        guest.put(prepared("runc") / "usr/sbin/runc")
        guest.run("mkdir -p /var/log/pods /var/log/containers /var/lib/kubelet")

    def add_image(self, name, archive, config):
        """`archive` is a tar of the root, and `config` that of the image."""
        root = f"/var/lib/images/{len(self.images)}"
        shutil.move(archive, self.guest.rig / "image.tar")
        # Each read from the host is slow, whatever its size.
        extract = "tar -xf /mnt/.rig/image.tar --record-size 4M --numeric-owner"
        self.guest.run(f"mkdir -p {root}; {extract} -C {root}")
        self.images[name] = (root, config)

    def _volume(self, volume, folder, look_up):
        """Its path on the node, and the commands that make it."""
        path = f"{folder}/{volume['name']}"
        if source := volume.get("hostPath"):
            commands = {"Directory": "test -d", "File": "test -f", "DirectoryOrCreate": "mkdir -p"}
            return source["path"], [f"{commands[source['type']]} {source['path']}"]
        if "emptyDir" in volume:
            return path, [f"mkdir -p -m 777 {path}"]
        if source := volume.get("secret"):
            files = look_up(f"secret {source['secretName']}")["data"]
        else:
            source = volume["configMap"]
            data = look_up(f"configmap {source['name']}")["data"]
            files = {
                item["path"]: base64.b64encode(data[item["key"]].encode()).decode()
                for item in source["items"]
            }
        install = f"base64 -d | install -D -m {source['defaultMode']:o} /dev/stdin {path}/..data"
        commands = [f"echo {text} | {install}/{name}" for name, text in files.items()]
        return path, [*commands, f"(cd {path}; ln -s ..data/* .)"]

    def _process(self, pod, container, security):
        config = self.images[container["image"]][1]
        fields = {"spec.nodeName": pod["spec"]["nodeName"], "status.podIP": POD_IP}
        env = dict(pair.split("=", 1) for pair in config["Env"])
        for entry in container.get("env", []):
            reference = entry.get("valueFrom", {}).get("fieldRef")
            env[entry["name"]] = fields[reference["fieldPath"]] if reference else entry["value"]
        words = container["command"]
        for name, value in env.items():
            words = [word.replace(f"$({name})", value) for word in words]
        assert security["capabilities"]["drop"] == ["ALL"] and not security.get("privileged")
        capabilities = [f"CAP_{name}" for name in security["capabilities"].get("add", [])]
        return {
            "args": words,
            "env": [f"{name}={value}" for name, value in env.items()],
            "cwd": config["WorkingDir"],
            "user": {"uid": security["runAsUser"], "gid": security["runAsGroup"]},
            "capabilities": dict.fromkeys(("bounding", "effective", "permitted"), capabilities),
            "noNewPrivileges": not security["allowPrivilegeEscalation"],
        }

    def _bundle(self, pod, container, volumes):
        spec, (uid, name) = pod["spec"], (pod["metadata"][key] for key in ("uid", "name"))
        security = _known("security", spec["securityContext"] | container["securityContext"])
        mounts = {
            path: {"source": kind, "type": kind, "options": options.split(",")}
            for path, kind, options in SYSTEM_MOUNTS
        }
        for mount in container.get("volumeMounts", []):
            options = ["rbind", "rprivate", "ro" if mount.get("readOnly") else "rw"]
            mounts[mount["mountPath"]] = {"source": volumes[mount["name"]], "options": options}
        own = ["mount", "uts", "cgroup"] + ([] if spec.get("hostPID") else ["pid"])
        shared = {"network": "net", "ipc": "ipc"}
        container_id = hashlib.sha256(f"{uid}{container['name']}".encode()).hexdigest()
        return {
            "ociVersion": "1.0.2",
            "hostname": name,
            "root": {"path": "root", "readonly": security["readOnlyRootFilesystem"]},
            "process": self._process(pod, _known("container", container), security),
            "mounts": [{"destination": path} | mount for path, mount in mounts.items()],
            "linux": {
                "cgroupsPath": f"/kubepods/burstable/pod{uid}/{container_id}",
                "namespaces": [{"type": kind} for kind in own]
                + [{"type": k, "path": f"/proc/{self.sandbox}/ns/{n}"} for k, n in shared.items()],
                "resources": {
                    "memory": {"limit": _bytes(container["resources"]["limits"]["memory"])}
                },
                "maskedPaths": [*MASKED, "/sys/firmware"],
                "readonlyPaths": READ_ONLY,
            },
        }

    def start(self, pod, look_up=None):
        """Returns when the init containers have ended, and the others have begun."""
        spec, metadata = _known("pod", pod["spec"]), pod["metadata"]
        # containerd refuses a sandbox that has a group and no user.
        assert "runAsUser" in spec["securityContext"] or "runAsGroup" not in spec["securityContext"]
        folder, volumes = f"/var/lib/kubelet/{metadata['uid']}", {}
        script = ["mkdir /var/log/pods/{namespace}_{name}_{uid}".format(**metadata)]
        for volume in spec.get("volumes", []):
            volumes[volume["name"]], commands = self._volume(volume, folder, look_up)
            script += commands
        for container in [*spec.get("initContainers", []), *spec["containers"]]:
            name = f"{metadata['name']}.{container['name']}"
            config = shlex.quote(json.dumps(self._bundle(pod, container, volumes)))
            detach = "--detach" if container in spec["containers"] else ""
            script.append(f"""
                mkdir -p {folder}/{name}/root; cd {folder}/{name}; echo {config} >config.json
                mount --bind {self.images[container["image"]][0]} root
                runc run {detach} {name} >>/var/log/containers/{name} 2>&1 ||
                    {{ cat /var/log/containers/{name}; false; }}
            """)
        self.guest.run("\n".join(script))

    def stop(self, pod):
        """With SIGTERM, which must be enough."""
        names = [f"{pod['metadata']['name']}.{c['name']}" for c in pod["spec"]["containers"]]
        self.guest.run(f"for name in {' '.join(names)}; do runc kill $name TERM; done")
        for name in names:
            self.guest.wait_until(
                f"runc delete {name}", pod["spec"]["terminationGracePeriodSeconds"]
            )

    def exec(self, pod, container, command, **options):
        return self.guest.run(
            f"runc exec {pod['metadata']['name']}.{container} {command}", **options
        )

    def logs(self):
        return self.guest.run("tail -n 50 /var/log/containers/*", status=None).stdout
