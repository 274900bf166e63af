"""Kernel, module and program names hold after a reboot has moved the kernel and its modules."""

import re

from support.perf import PERFS
from support.programs import run
from support.symbols import OFFLINE, named
from support.workloads import workload

VM_CPUS = 1

# Under emulation, reading a module's symbols can outlast a round, which then lacks its names.
WORK_IN_MODULE = """
    dd if=/dev/zero of=/dev/ram0 bs=1M count=16 oflag=direct status=none
    perfctl export --format folded | grep ';brd_submit_bio_' >/dev/null
"""


def test_names_survive_a_reboot(vm, scratch):
    vm.put(named(scratch / "app", "before_the_reboot"))
    vm.run("systemctl start perfcompd; perfctl start --stacks fp --frequency 199")
    vm.run("insmod /root/brd.ko rd_nr=1 rd_size=16384; /usr/local/bin/app 0.5")
    vm.wait_until(WORK_IN_MODULE, timeout=300)
    vm.run("perfctl stop; rm /usr/local/bin/app")
    vm.reboot()

    expected = {"before_the_reboot", "brd_submit_bio", "vfs_write"}
    ours = vm.run("perfctl export --all --format folded").stdout
    assert expected <= set(re.split(r"_\[k\]|[; \n]", ours))
    segment = "$(ls /var/lib/perfcomp/sessions/default/*.perf.data)"
    script = f"perf --buildid-dir /var/lib/perfcomp/symbols script -f -F ip,sym -i {segment}"
    assert expected <= set(vm.run(script).stdout.split())

    vm.run("perfctl snapshot --all --bundle -o /mnt/boot.tar.zst")
    run("tar", "xf", vm.share / "boot.tar.zst", cwd=scratch)
    (kallsyms,) = (scratch / "boot/symbols").glob("*/*/kallsyms")
    for program in PERFS:
        options = ["--kallsyms", kallsyms, "-F", "ip,sym", "-i", "boot/perf.data"]
        command = [program, "--buildid-dir", "boot/symbols", "script", *options]
        assert expected <= set(run(*command, cwd=scratch, env=OFFLINE).stdout.split()), program


def test_listening_for_bpf_programs_leaves_perfs_records_alone(vm):
    """On this kernel a listener with sample_id_all lengthens the records of those after it."""
    program = vm.put(workload("bpf_busy"))
    load = f"""
        perf record -q -N -B -a -e dummy -o /tmp/bpf.data -- {program} x </dev/null
        perf script -D -i /tmp/bpf.data
    """
    sizes = []
    for action in ("stop", "start"):
        vm.run(f"systemctl {action} perfcompd")
        dump = vm.run(load).stdout
        sizes.append(set(re.findall(r"\[(\w+)\]: PERF_RECORD_KSYMBOL.*_x\n", dump)))
    assert len(sizes[0]) == 1
    assert sizes[1] == sizes[0]
