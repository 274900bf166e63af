"""Recording that needs a machine of its own: idle CPUs, throttling, and cgroup v1."""

import re

import pytest

from support.recording import shares
from support.unwind import FRAME_POINTERS
from support.workloads import workload

VM_CPUS = 4
VM_PARALLEL = True  # or an idle CPU is hardly ever caught in an interrupt


@pytest.fixture
def guest(vm):
    vm.run("systemctl start perfcompd")
    yield vm
    vm.run("systemctl stop perfcompd; rm -rf /var/lib/perfcomp/*")


def idle_stacks(guest, session):
    folded = guest.run(f"perfctl export {session} --format folded").stdout
    return [line for line in folded.splitlines() if line.startswith("swapper;")]


def test_halts_are_dropped_and_interrupt_work_on_an_idle_cpu_is_kept(guest):
    guest.run("perfctl start all --waits=no --idle yes --stacks fp -F 300")
    guest.run("perfctl start --waits=no --stacks fp -F 311")
    guest.wait_until("perfctl export --format folded | grep -c '^swapper;.*;asm_sysvec_'")
    halts = [line for line in idle_stacks(guest, "all") if "_halt" in line.rsplit(";", 1)[1]]
    assert halts
    kept = idle_stacks(guest, "default")
    assert not [line for line in kept if "_halt" in line.rsplit(";", 1)[1]]
    assert guest.session()["idle_samples"] > guest.session()["samples"] / 10


def test_throttling_is_counted_and_on_record(guest):
    guest.run("sysctl kernel.perf_cpu_time_max_percent=0")
    guest.run("perfctl start --waits=no --stacks none -F 2000")
    guest.run("sysctl kernel.perf_cpu_time_max_percent=25 kernel.perf_event_max_sample_rate=250")
    try:
        guest.run(f"{guest.put(shares())} 0.5; perfctl stop")
    finally:
        guest.run("sysctl kernel.perf_event_max_sample_rate=100000")
    gaps = [gap for gap in guest.json("perfctl list --json")["gaps"] if gap["cause"] == "throttled"]
    assert guest.session()["throttles"] > 10
    assert sum(gap["lost"] for gap in gaps) == guest.session()["lost_by_cause"]["throttled"] > 0


@pytest.mark.parametrize("limit", [40, 400])
def test_the_kernels_depth_limit_is_the_real_one(guest, limit):
    program = guest.put(workload("stacks", *FRAME_POINTERS))
    recursion = f"{program} 0.5 hundreds"

    def deep_stacks(source):
        lines = guest.run(f"perfctl export {source} --format folded").stdout.splitlines()
        return {("[truncated]" in s, s.count(";recurse")) for s in lines if ";leaf " in s}

    guest.run(f"sysctl kernel.perf_event_max_stack={limit}")
    try:
        guest.run("perfctl start --waits=no --stacks fp")
        guest.wait_until(f"{recursion}; perfctl export --format folded | grep -c ';work;leaf '")
        guest.run(f"perfctl stop; perf record -N -g -e cpu-clock:u -o /tmp/deep.data {recursion}")
        expected = (False, 300) if limit > 300 else (True, limit - 1)
        assert expected in deep_stacks("default")
        assert all(is_cut for is_cut, depth in deep_stacks("default") if depth < 300)
        assert expected in deep_stacks("-i /tmp/deep.data")
    finally:
        guest.run("systemctl stop perfcompd; sysctl kernel.perf_event_max_stack=127")


def test_the_kernel_copies_no_stack_that_a_session_does_not_select(guest):
    program = guest.put(shares())

    def transferred():
        guest.run("perfctl rotate; perfctl rotate process")
        sessions = guest.json("perfctl status --json")["sessions"]
        return sum(session["bytes_transferred"] for session in sessions)

    guest.run(f"""
        systemd-run --quiet --unit stranger {program} 1000
        perfctl start --unit chosen --waits=no
        perfctl start process --pid 1 --waits=no --runtimes=no
        {program} 0.2
    """)
    try:
        before = transferred()
        guest.run(f"{program} 2")
        # Each session would get 3 MB a second from each of the two.
        assert transferred() - before < 5e6
    finally:
        guest.run("systemctl stop stranger")
    for name in ("first", "second"):
        guest.run(f"cp {program} /usr/local/bin/{name}")
        guest.run(f"systemd-run --quiet --wait --collect --unit chosen /usr/local/bin/{name} 0.3")
    stacks = guest.run("perfctl export default --format folded").stdout.splitlines()
    assert {"first", "second"} <= {stack.split(";")[0] for stack in stacks}
    assert not [stack for stack in stacks if stack.startswith("shares;")]


def test_a_seccomp_filter_is_not_named_after_the_program_that_takes_its_place(guest):
    """This kernel gives both the lowest free address. Later ones keep them apart."""
    program = guest.put(workload("bpf_busy"))
    guest.run(f"""
        cp {program} /usr/local/bin/filtered
        perfctl start --waits=no --stacks fp --frequency 999 --ring-size 4M
        systemctl kill --kill-whom main --signal STOP perfcompd
        echo seccomp | filtered idle
        sleep 0.3  # the kernel frees code after a grace period, and tells nobody
        sleep 1 | {program} next & sleep 1 | {program} next
        wait
        systemctl kill --kill-whom main --signal CONT perfcompd
    """)
    stacks = guest.run("perfctl export --comm filtered --format folded").stdout
    assert "__seccomp_filter_[k];[unknown]_[k]" in stacks
    assert not re.findall(r".*bpf_prog_\w{16}_next.*", stacks)


# Last, because the controller stays there until the next boot.
def test_units_are_known_where_the_perf_controller_is_on_cgroup_v1(guest):
    guest.run(
        "systemctl stop perfcompd; mkdir -p /run/perf_event; "
        "mount -t cgroup -o perf_event none /run/perf_event"
    )
    guest.run("grep perf_event /proc/self/cgroup && systemctl start perfcompd")
    guest.run("perfctl start --waits=no --stacks fp")
    guest.run("perfctl start one --waits=no --stacks fp --unit burner")
    guest.run(f"systemd-run --wait --unit burner {guest.put(shares())} 1")
    for source in ("--unit burner", "one"):
        rows = guest.json(f"perfctl report {source} --json")["rows"]
        assert rows[0]["name"] == "three_quarters"
