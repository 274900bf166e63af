"""Waits on Debian's own kernel, under the shipped unit, with no more than its privileges."""

import re

import pytest

from support.programs import ROOT
from support.waits import EXPORT, MODES, Timed, choose, parse_rows, seconds
from support.workloads import workload


def verifier_log(vm):
    return vm.run("""
        systemctl stop perfcompd
        PERFCOMP_BPF_LOG=1 perfcompd --store /tmp/store --socket /tmp/socket 2>/tmp/log &
        until perfctl start --socket /tmp/socket; do sleep 1; done
        kill $!
        grep -B 30 'END PROG LOAD LOG' /tmp/log || tail /tmp/log
    """).stdout


def test_waits_are_recorded_without_cap_sys_admin(vm):
    for name in ("waits", "parked"):
        vm.put(workload(name))
    vm.run("""
        sysctl kernel.perf_event_paranoid=2
        systemctl start perfcompd
        systemd-run --slice=work --unit=parked sh -c 'sleep 1000 | parked 40'
        perfctl start --cgroup /work.slice --flush-interval 1min
    """)
    assert "sys_admin" not in vm.daemon_capabilities()
    assert vm.session()["waits"]["state"] == "running", verifier_log(vm)

    def timed(arguments, options=""):
        return Timed.parse(
            vm.run(f"systemd-run -q --scope --slice=work {options} waits {arguments}").stdout
        )

    loads = {"mutex": "1 1000000", "sleep": "1 1000000", "reply": "8 120000", "pipe": "300 5000"}
    results = {mode: timed(f"{mode} {load}") for mode, load in loads.items()}
    limited = timed("cpu 1 400000", "-p CPUQuota=20%")
    vm.run("perfctl stop")

    rows = parse_rows(vm.run(f"perfctl export {' '.join(EXPORT)}").stdout)
    for mode, own in results.items():
        kind, has_holder = MODES[mode]
        inside = choose(rows, f"wait_for_{mode}", pid=own.pid, wait=kind, truncated=False)
        assert seconds(inside) == pytest.approx(own.blocked, rel=0.1), mode
        wakers = {row["waker"] for row in inside}
        # This kernel leaves packets to ksoftirqd whenever that is awake.
        if mode == "reply":
            wakers -= {"ksoftirqd/0", "ksoftirqd/1"}
        assert wakers == {"holder" if has_holder else ""}, mode
    assert seconds(rows, "wait_for_cpu", pid=limited.pid, wait="throttled") > 1
    assert seconds(rows, "deadlock", idle=False, wait="lock") > 4
    assert seconds(rows, "wait_for_work", idle=True) == pytest.approx(
        40 * seconds(rows, "deadlock"), rel=0.2
    )


def test_the_documented_drop_in_withholds_bpf(vm):
    drop_in = re.search(r"```ini\n([^`]*~CAP_BPF[^`]*)```", (ROOT / "docs/security.md").read_text())
    vm.run(f"""
        mkdir -p /etc/systemd/system/perfcompd.service.d
        echo '{drop_in[1]}' >/etc/systemd/system/perfcompd.service.d/no-bpf.conf
        systemctl daemon-reload
        systemctl restart perfcompd
        perfctl start
    """)

    assert "bpf" not in vm.daemon_capabilities()
    assert vm.session()["state"] == "running"
    assert "grant CAP_BPF" in vm.run("perfctl doctor").stdout
