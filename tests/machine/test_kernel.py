"""The shipped unit on Debian's own kernel with 8 CPUs, while the machine changes under it.

The tests share one guest. Each records into a session of its own, and puts back what it changed.
"""

from collections import Counter

import pytest

from support.perf import assert_readable, perf_script
from support.waiting import wait_for
from support.workloads import workload

VM_CPUS = 8
HOUR_US = 3600 * 1_000_000


class Session:
    def __init__(self, vm, name):
        self.vm, self.name = vm, name

    def run(self, command, arguments="", **options):
        return self.vm.run(f"perfctl {command} {self.name} {arguments}", **options)

    def json(self, command, arguments=""):
        return self.vm.json(f"perfctl {command} {self.name} {arguments} --json")

    def start(self, settings=""):
        self.run("start", settings)

    def snapshot(self, arguments="--all"):
        self.run("snapshot", f"{arguments} -o /mnt/{self.name}.data")
        return self.vm.share / f"{self.name}.data"

    def rows(self, arguments):
        """Maps each row of the report to its total number of samples."""
        return {row["name"]: row["total"] for row in self.json("report", arguments)["rows"]}

    def gaps(self, cause):
        return [gap for gap in self.json("list")["gaps"] if gap["cause"] == cause]

    def wait_for_cpu(self, cpu):
        """Works on that CPU until the work shows in the recording."""
        self.vm.wait_until(f"""
            taskset -c {cpu} busy 0.2 &
            wait $!
            perfctl report {self.name} --pid $! --cpus {cpu}
        """)


@pytest.fixture(scope="module", autouse=True)
def programs(vm):
    for name in ("busy", "before", "ahead", "behind"):
        vm.put(workload("busy", name=name))


@pytest.fixture
def session(vm, request):
    vm.run("systemctl reset-failed; systemctl start perfcompd")
    session = Session(vm, f"line{request.function.__code__.co_firstlineno}")
    yield session
    print(vm.journal()[-4000:])
    session.run("stop")


@pytest.fixture
def afterwards(vm):
    """Takes commands that put the guest back as it was."""
    commands = []
    yield commands.append
    for command in commands:
        vm.run(command)


def now_us(vm):
    return int(vm.run("date +%s%6N").stdout)


def busiest_thread(vm, pid):
    """The greatest part of a CPU that one thread of the process uses in the next 2 seconds."""
    look = f"date +%s%N; cat /proc/{pid}/task/*/schedstat"
    looks = vm.run(f"{look}; echo; sleep 2; {look}").stdout.split("\n\n")
    before, after = ([int(line.split()[0]) for line in text.splitlines()] for text in looks)
    elapsed_ns, *threads_ns = (new - old for old, new in zip(before, after, strict=False))
    return max(threads_ns) / elapsed_ns


def test_it_records_every_cpu_as_shipped_at_paranoid_3(vm, session):
    assert vm.run("cat /proc/sys/kernel/perf_event_paranoid").stdout == "3\n"
    session.start()
    # Under emulation, reading the unwind rules can take longer than a round.
    vm.wait_until(f"""
        busy 0.2 &
        wait $!
        perfctl export {session.name} --format folded --pid $! | grep -c ';main;.*;busy_inner '
    """)
    window = f"--since @{now_us(vm) / 1e6:.6f}"

    vm.run("for cpu in {0..7}; do taskset -c $cpu busy 0.3 & done; wait")

    data = session.snapshot(window)
    assert {sample.cpu for sample in perf_script(data, comm="busy")} == set(range(8))
    rows = session.rows(f"--comm busy {window}")
    assert rows["main"] >= rows["busy_inner"] > 0
    threads = vm.run(f"cat /proc/{vm.unit_property('MainPID')}/task/*/comm").stdout.split()
    assert Counter(threads) >= Counter(f"ring/{cpu}" for cpu in range(8))
    assert "sys_admin" in vm.daemon_capabilities()
    vm.run("perfctl status --check; perfctl doctor")


def test_stock_perf_names_this_kernel_on_another_machine(vm, session):
    session.start()
    vm.run("dd if=/dev/urandom of=/dev/null bs=1M count=40")
    data = session.snapshot()

    vm.wait_until(f"perfctl report {session.name} --comm dd --limit 0 | grep vfs_read")
    vm.run("cp -r /var/lib/perfcomp/symbols /mnt")

    symbols = vm.share / "symbols"
    assert assert_readable(data, symbols=symbols) > 0
    assert any("vfs_read" in s.symbols for s in perf_script(data, comm="dd", symbols=symbols))


def test_sys_admin_is_given_up_where_the_kernel_allows(vm, session, afterwards):
    afterwards("sysctl kernel.perf_event_paranoid=3; systemctl restart perfcompd")
    vm.run("sysctl kernel.perf_event_paranoid=2; systemctl restart perfcompd")

    session.start()

    session.wait_for_cpu(1)
    assert "sys_admin" not in vm.daemon_capabilities()
    vm.run("sysctl kernel.perf_event_paranoid=3")
    assert "perf_event_paranoid" in vm.run("perfctl start refused", status=1).stderr


def test_cgroup_v2_limits_the_daemon(vm, session):
    limits = vm.run("cat /sys/fs/cgroup/system.slice/perfcompd.service/{memory,pids}.max").stdout

    assert [limit.isdigit() for limit in limits.split()] == [True, True]


def test_a_unit_is_followed_across_restarts(vm, session, afterwards):
    afterwards("systemctl stop worker")
    vm.run("systemd-run --unit worker /usr/local/bin/busy")
    session.start("--unit worker")

    for _ in range(2):
        vm.run("before 0.2")
        pid = vm.run("systemctl show --value -p MainPID worker").stdout.strip()
        vm.wait_until(f"perfctl report {session.name} --pid {pid}")
        vm.run("systemctl restart worker")

    assert "before" not in session.rows("--by comm")
    assert set(session.rows("--by unit")) == {"worker.service"}


def test_cpus_may_be_absent_at_the_start_and_come_and_go(vm, session, afterwards):
    afterwards("chcpu --enable 1-7")
    vm.run("chcpu --disable 1; systemctl restart perfcompd")
    session.start()
    pid = vm.unit_property("MainPID")
    session.wait_for_cpu(7)

    vm.run("chcpu --enable 1")
    session.wait_for_cpu(1)

    vm.run("chcpu --disable 3")
    wait_for(lambda: 3 in [gap["cpu"] for gap in session.gaps("cpu-offline")], "the gap")
    wait_for(lambda: busiest_thread(vm, pid) < 0.5, "the daemon not to spin")
    vm.run("chcpu --enable 3")
    session.wait_for_cpu(3)

    # So short an absence shows in no list of online CPUs, but the event is dead all the same.
    vm.run("for cpu in 4 5 6; do chcpu --disable $cpu; chcpu --enable $cpu; done")
    for cpu in (4, 5, 6):
        session.wait_for_cpu(cpu)

    assert vm.unit_property("MainPID") == pid
    session.run("rotate")
    session.run("verify")


def test_a_daemon_confined_to_one_cpu_samples_the_others(vm, session, afterwards):
    afterwards("systemctl set-property --runtime perfcompd AllowedCPUs=0-7")
    vm.run("systemctl set-property --runtime perfcompd AllowedCPUs=2; systemctl restart perfcompd")
    assert vm.daemon_status()["Cpus_allowed_list"] == "2"

    session.start()

    session.wait_for_cpu(7)


def test_a_module_loaded_while_recording_has_names(vm, session):
    session.start()
    session.wait_for_cpu(0)

    vm.run("insmod /root/brd.ko rd_nr=1 rd_size=16384")

    vm.wait_until(f"""
        for n in 1 2 3; do dd if=/dev/zero of=/dev/ram0 bs=1M count=16 oflag=direct; done
        perfctl report {session.name} --limit 0 | grep brd_submit_bio
    """)
    vm.run("rmmod brd")
    rows = session.json("report")["rows"]
    assert "brd" in {row["name"]: row["binary"] for row in rows}["brd_submit_bio"]
    assert any("brd" in f.dso for s in perf_script(session.snapshot()) for f in s.frames)


def test_windows_stay_right_when_the_clock_steps(vm, session, afterwards):
    afterwards("date -s '+2 hours'")
    session.start("--keep-time 1d")
    windows = {}

    for program, step in (("before", "now"), ("ahead", "+3 days"), ("behind", "-74 hours")):
        if step != "now":
            vm.run(f"date -s '{step}'")
            session.run("snapshot", "--last 1s -o /tmp/flushed.data")
        began = now_us(vm)
        vm.run(f"{program} 0.3")
        windows[program] = f"--since @{began / 1e6:.6f} --until @{now_us(vm) / 1e6:.6f}"

    session.run("rotate")
    for program, window in windows.items():
        assert set(session.rows(f"--by comm {window}")) & set(windows) == {program}
    assert set(session.rows("--by comm --last 10m")) >= set(windows)
    listing = session.json("list")
    for stretch in listing["segments"] + listing["gaps"]:
        assert 0 <= stretch["end_us"] - stretch["start_us"] < HOUR_US
    session.run("verify")


def test_a_power_cut_loses_nothing_that_was_synced(vm, session):
    vm.run("systemctl enable perfcompd; sync")
    session.start()
    vm.wait_until(f"before 0.3; perfctl report {session.name} --comm before | grep busy_inner")
    session.run("rotate")
    vm.run("before 0.3")
    synced = perf_script(session.snapshot(), comm="before")

    vm.power_cut()
    vm.boot()

    vm.wait_until(f"perfctl status {session.name} --check")
    session.wait_for_cpu(0)
    session.run("verify")
    assert session.gaps("daemon-down")
    first, second = session.json("snapshot", "--all -o /mnt/cut.data")["files"]
    assert (first["path"], second["path"]) == ("/mnt/cut.data.1", "/mnt/cut.data.2")
    recovered = perf_script(vm.share / "cut.data.1", comm="before")
    assert {s.time_ns for s in recovered} >= {s.time_ns for s in synced} > set()
    assert session.rows("--all --comm before")["busy_inner"] > 0


def test_a_suspend_is_a_gap(vm, session):
    session.start()
    # The way to the host does not survive a suspend, so the guest goes on alone, and powers off.
    # With pm_test, the kernel stops tasks, devices, CPUs and clocks as ever, and then waits 5 s by
    # itself. A wake-up through QEMU 7.2's firmware often crashes a guest that has several CPUs.
    (vm.share / "suspend").write_text(f"""
        exec >/dev/console 2>&1
        sleep 1
        echo core >/sys/power/pm_test && echo mem >/sys/power/state
        for try in $(seq 20); do
            taskset -c 7 ahead 0.2 &
            wait $! && perfctl report {session.name} --pid $! && touch /root/sampled-again && break
        done
        systemctl stop perfcompd
        sync
        systemctl poweroff --force --force
    """)

    vm.run("cp suspend /root; systemd-run sh /root/suspend")

    vm.boot_when_off()
    print(vm.console.read_text(errors="replace")[-8000:])
    vm.run("ls /root/sampled-again; systemctl start perfcompd")
    (gap,) = session.gaps("suspend")
    assert gap["end_us"] - gap["start_us"] > 2_000_000
