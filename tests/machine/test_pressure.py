"""Triggers on real memory and I/O pressure, which tests may make only in a guest of their own."""

import pytest

from support.waiting import wait_for

VM_CPUS = 1
HOGS = {
    # Direct reads wait for the disk, and take no memory.
    "io": "-p 'IOReadIOPSMax=/dev/vda 50' dd if=/dev/vda of=/dev/null bs=4K iflag=direct",
    # Above MemoryHigh the kernel holds a process back, and there is no swap to make room in.
    "memory": "-p MemoryHigh=8M dd if=/dev/zero of=/dev/null bs=64M",
}
RULES = "".join(
    f"[trigger {name}]\non = {name}-pressure\nabove = 50%\nfor = 2s\nbefore = 1s\nafter = 0\n"
    for name in HOGS
)


@pytest.fixture(scope="module", autouse=True)
def recording(vm):
    vm.run("systemctl start perfcompd; perfctl start -F 499")


def incidents(vm, source):
    listed = vm.json("perfctl list --json")["incidents"]
    return [incident for incident in listed if incident["reason"].startswith(source)]


@pytest.mark.parametrize("source", HOGS)
def test_real_pressure_saves_an_incident_with_the_culprit(vm, source):
    vm.run(f"mkdir -p /etc/perfcomp; echo '{RULES}' >/etc/perfcomp/perfcompd.conf; perfctl reload")
    assert not incidents(vm, source)
    vm.run(f"systemd-run --unit=hog-{source} {HOGS[source]}")
    try:
        (incident,) = wait_for(lambda: incidents(vm, source), "an incident", 120, 0.5)
    finally:
        vm.run(f"systemctl stop hog-{source}")

    assert incident["reason"].startswith(f"{source}-pressure above 50% for 2s")
    report = f"perfctl report --json --unit hog-{source}"
    saved = vm.json(f"{report} -i {incident['path']}")["samples"]
    window = f"--since @{incident['start_us'] / 1e6} --until @{incident['end_us'] / 1e6}"
    assert saved > 0 and incident["end_us"] - incident["start_us"] >= 3_000_000
    assert saved == vm.json(f"{report} {window}")["samples"]
