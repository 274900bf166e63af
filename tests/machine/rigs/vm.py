"""Debian's own kernel under QEMU's software emulation, with a disk of its own and no network.

This is the one place where tests change sysctls, the clock and CPU state. The kernel has
perf_event_paranoid at 3 and cgroup v2. Timings mean nothing here. /root/brd.ko is a spare module.
"""

import shutil
import time
import warnings

from machine.rigs.guest import RIGS, SYSTEMD_OPTIONS, Guest, prepared
from support.programs import run

KERNEL_OPTIONS = [
    "console=ttyS0",
    "quiet",
    "panic=-1",
    "no_console_suspend",
    # An emulated CPU that the host keeps waiting must not be taken for a broken one.
    "no_timer_check",
    "nowatchdog",
    "tsc=reliable",
    "rcupdate.rcu_cpu_stall_suppress=1",
    # These only make the emulation faster.
    "lpj=10000000",
    "mitigations=off",
    "cryptomgr.notests",
    "init_on_alloc=0",
    "norandmaps",
]
INIT_GREETING = b"the rig's init has begun"
KERNEL_START_SECONDS = 90


class Vm(Guest):
    """The CPUs take turns, unless `parallel`.

    In parallel, QEMU 7.2 may go on running code that the kernel has patched, and the guest hangs on
    a stale breakpoint. Attaching the hooks for waits patches the scheduler, so record none then.
    """

    MEMORY = "1536M"

    def __init__(self, folder, *, cpus=2, parallel=False):
        super().__init__(folder)
        self.cpus, self.parallel = cpus, parallel
        self._kernel = prepared("kernel")
        run("cp", "--sparse=always", prepared("disk") / "disk.img", self.folder)
        self._make_initramfs()

    def _make_initramfs(self):
        tree = shutil.copytree(self._kernel / "initramfs", self.folder / "initramfs")
        shutil.copy(RIGS / "init", tree)
        run("sh", "-c", "find . | cpio --create --format=newc >../initramfs.cpio", cwd=tree)

    def _network(self):
        return "none"

    def _command(self):
        self._open_fifos(self.folder)
        # With cache=unsafe, what the guest has written outlives QEMU, and what it has not is lost.
        options = [
            ("-accel", "tcg" if self.parallel else "tcg,thread=single"),
            ("-smp", self.cpus),
            ("-m", self.MEMORY),
            ("-nic", self._network()),
            ("-display", "none"),
            ("-serial", "stdio"),
            ("-kernel", self._kernel / "vmlinuz"),
            ("-initrd", self.folder / "initramfs.cpio"),
            ("-append", " ".join(KERNEL_OPTIONS + SYSTEMD_OPTIONS)),
            ("-drive", f"file={self.folder}/disk.img,format=raw,if=virtio,cache=unsafe"),
            ("-virtfs", f"local,path={self.share},mount_tag=share,security_model=passthrough"),
            ("-chardev", f"pipe,id=agent,path={self.folder}/agent"),
            ("-device", "virtio-serial-pci"),
            ("-device", "virtserialport,chardev=agent,nr=1"),
        ]
        words = [word for option in options for word in option]
        return ["qemu-system-x86_64", "-nodefaults", "-no-reboot", *words]

    def _reaches_init(self, console_offset):
        deadline = time.monotonic() + KERNEL_START_SECONDS
        while self.process.poll() is None and time.monotonic() < deadline:
            if INIT_GREETING in self.console.read_bytes()[console_offset:]:
                return True
            time.sleep(0.2)
        return False

    def _power_on(self):
        """With many CPUs, QEMU now and then hangs while the kernel starts.

        It gets a second try only then, before the disk is mounted and any of our code has run.
        """
        console_offset = self.console.stat().st_size if self.console.exists() else 0
        super()._power_on()
        if not self._reaches_init(console_offset):
            warnings.warn("the guest's kernel did not start; trying once more", stacklevel=1)
            self.power_cut()
            super()._power_on()

    def reboot(self):
        """Shuts down in good order, and boots again on the same disk."""
        self._send("systemctl poweroff")
        self.boot_when_off()

    def boot_when_off(self):
        self.process.wait(240)
        self.power_cut()
        self.boot()
