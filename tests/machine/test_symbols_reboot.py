"""Names hold, and addresses stay secret, on a kernel that moves itself and its programs."""

import re

import pytest

from support.addresses import LINKED_KERNEL, ranges_in, words_within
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

# The guest counts time without the host's CPU as work, so one run may end before any sample.
WORK_IN_BPF_PROGRAM = r"""
    printf 'bpf\nseccomp\n' | bpf_busy secret
    perfctl export --format folded | grep -E ';bpf_prog_[0-9a-f]{16}_secret' >/dev/null
"""

EXPECTED = {"before_the_reboot", "brd_submit_bio", "vfs_write"}
SEGMENT = "$(ls /var/lib/perfcomp/sessions/default/*.perf.data)"


def kernel_symbols(text):
    return {fields[2]: int(fields[0], 16) for fields in map(str.split, text.splitlines())}


@pytest.fixture(scope="module")
def recorded(vm, module_scratch):
    """Records a program, a module, a BPF program and a seccomp filter. Gives real addresses."""
    # One boot in 500 leaves the kernel where it was linked.
    while (
        text := int(vm.run("grep -m1 ' _text$' /proc/kallsyms").stdout[:16], 16)
    ) == LINKED_KERNEL:
        vm.reboot()
    vm.put(named(module_scratch / "app", "before_the_reboot"))
    vm.put(workload("bpf_busy"))
    vm.run("sysctl kernel.randomize_va_space=2")
    vm.run("systemctl start perfcompd; perfctl start --stacks fp --frequency 199")
    vm.run("insmod /root/brd.ko rd_nr=1 rd_size=16384; /usr/local/bin/app 0.5")
    vm.wait_until(WORK_IN_MODULE, timeout=300)
    vm.wait_until(WORK_IN_BPF_PROGRAM, timeout=300)
    maps = vm.run(f"""
        mkfifo /tmp/in /tmp/out
        {vm.put(workload("everywhere"))} </tmp/in >/tmp/out &
        exec 3>/tmp/in 4</tmp/out
        read -r <&4
        cat /proc/$!/maps
    """).stdout
    vm.run("perfctl stop")
    return text, ranges_in(maps)


def test_no_real_address_is_stored_and_perf_names_all_on_the_host(vm, recorded):
    real_text, of_a_process = recorded
    vm.run("perfctl verify; perfctl snapshot --all --uncompressed -o /mnt/plain.data")
    stored = vm.run("grep -hE ' _e?text$' /var/lib/perfcomp/symbols/*/*/kallsyms").stdout
    core = range(kernel_symbols(stored)["_text"], kernel_symbols(stored)["_etext"] + 1)
    assert core.start == LINKED_KERNEL != real_text

    data = (vm.share / "plain.data").read_bytes()
    in_the_kernel = words_within(data, [range(0xFFFF_8000_0000_0000, 0xFFFF_FFFF_0000_0000)])
    in_its_text = words_within(data, [range(0xFFFF_FFFF_8000_0000, 0xFFFF_FFFF_FF00_0000)])
    assert in_its_text
    assert of_a_process
    assert not words_within(data, of_a_process)
    assert not in_the_kernel | {word for word in in_its_text if word not in core}

    plainly = vm.run(f"perf script -f -F ip,sym -i {SEGMENT}").stdout
    assert set(plainly.split()) >= EXPECTED
    assert re.search(r"bpf_prog_\w{16}_secret", plainly)


def test_names_survive_a_reboot(vm, recorded, scratch):
    vm.run("rm /usr/local/bin/app")
    vm.reboot()

    ours = vm.run("perfctl export --all --format folded").stdout
    assert set(re.split(r"_\[k\]|[; \n]", ours)) >= EXPECTED
    script = f"perf --buildid-dir /var/lib/perfcomp/symbols script -f -F ip,sym -i {SEGMENT}"
    assert set(vm.run(script).stdout.split()) >= EXPECTED

    vm.run("perfctl snapshot --all --bundle -o /mnt/boot.tar.zst")
    run("tar", "xf", vm.share / "boot.tar.zst", cwd=scratch)
    (kallsyms,) = (scratch / "boot/symbols").glob("*/*/kallsyms")
    for program in PERFS:
        options = ["--kallsyms", kallsyms, "-F", "ip,sym", "-i", "boot/perf.data"]
        command = [program, "--buildid-dir", "boot/symbols", "script", *options]
        assert set(run(*command, cwd=scratch, env=OFFLINE).stdout.split()) >= EXPECTED, program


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
