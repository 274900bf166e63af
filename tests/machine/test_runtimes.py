"""Python on Debian's own kernel, on the whole host, under the shipped unit and its privileges."""

import shutil

from support.python import assert_pair_is_seen
from support.workloads import SOURCES


def test_another_users_python_is_recorded_with_the_defaults(vm):
    shutil.copy(SOURCES / "python/pair.py", vm.share)
    vm.run("""
        install -m 644 pair.py /usr/local/bin
        ln -s /usr/bin/python3 /usr/local/bin/service
        sysctl kernel.perf_event_paranoid=2
        systemctl start perfcompd
        perfctl start
    """)
    # Under emulation, reading the interpreter's unwind rules can outlast the workload.
    vm.wait_until(
        """
        python3 -S pair.py 0.2 &
        wait $!
        perfctl export --format folded --pid $! | grep -v truncated | grep ';spin;' >/dev/null
        """,
        timeout=300,
    )
    vm.run("""
        systemd-run --quiet --wait -p DynamicUser=yes \\
            /usr/local/bin/service -S /usr/local/bin/pair.py 1
    """)
    assert "sys_admin" not in vm.daemon_capabilities()
    vm.run("perfctl stop")

    assert_pair_is_seen(
        lambda *flags: vm.run(f"perfctl export --comm service {' '.join(flags)}").stdout
    )
