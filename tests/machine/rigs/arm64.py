"""Debian's arm64 kernel under emulation, for one script, with no network or service manager.

With PERFCOMP_64K_PAGES set, the kernel is a small one with such pages, from Debian's source.
"""

import os
import shutil
from pathlib import Path

from machine.rigs.guest import RIGS, prepared
from support.programs import run

KERNEL_OPTIONS = [
    "console=ttyAMA0",
    "quiet",
    "panic=-1",
    "nowatchdog",
    "rcupdate.rcu_cpu_stall_suppress=1",
    # These only make the emulation faster.
    "mitigations=off",
    "cryptomgr.notests",
    "init_on_alloc=0",
    "norandmaps",
    "initcall_blacklist=tracer_init_tracefs,init_kprobe_trace,trace_eval_init",
]


def tree():
    """The files of the guest's disk."""
    return prepared("arm64vm") / "root"


def run_in_guest(folder, script, timeout=600):
    """Runs `sh -e` on the text in FOLDER/share, which is /mnt there. Returns the console's text."""
    folder, rig = Path(folder), prepared("arm64vm")
    share = folder / "share"
    (share / "script").write_text(script)
    initramfs = shutil.copytree(rig / "initramfs", folder / "initramfs")
    shutil.copy(RIGS / "arm64-init", initramfs / "init")
    kernel = rig
    if os.environ.get("PERFCOMP_64K_PAGES"):
        kernel = prepared("arm64-64k")
        # The flags in an arm64 kernel's header give its page size, of which 3 is 64K.
        assert (kernel / "vmlinuz").read_bytes()[24] >> 1 & 3 == 3
        shutil.rmtree(initramfs / "modules")
    run("sh", "-c", "find . | cpio --create --format=newc >../initramfs.cpio", cwd=initramfs)
    options = [
        ("-machine", "virt"),
        # The architecture's own algorithm for signing pointers is very slow to emulate.
        ("-cpu", "max,pauth-impdef=on,sve=off,sme=off"),
        # Time goes by instructions, so that a busy host neither starves nor floods the guest.
        ("-icount", "shift=1"),
        ("-m", "1024M"),
        ("-nic", "none"),
        ("-display", "none"),
        ("-serial", "stdio"),
        ("-kernel", kernel / "vmlinuz"),
        ("-initrd", folder / "initramfs.cpio"),
        ("-append", " ".join(KERNEL_OPTIONS)),
        ("-drive", f"file={rig}/disk.img,id=disk,format=raw,if=none,readonly=on"),
        ("-device", "virtio-blk-device,drive=disk"),
        ("-fsdev", f"local,id=share,path={share},security_model=none"),
        ("-device", "virtio-9p-device,fsdev=share,mount_tag=share"),
    ]
    words = [word for option in options for word in option]
    console = run(
        "qemu-system-aarch64", "-nodefaults", "-no-reboot", *words, timeout=timeout
    ).stdout
    (folder / "console.log").write_text(console)
    assert (share / "finished").exists(), f"the guest did not finish:\n{console[-4000:]}"
    return console
