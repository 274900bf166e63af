"""What the daemon needs of its host, and how it refuses when that is lacking."""

import errno
import json

import pytest

from support.daemon import Daemon
from support.needs import need_namespaces, need_sampling
from support.programs import PERFCTL, run
from support.workloads import workload


def assert_refused(scratch, prefix, words):
    daemon = Daemon(scratch)
    daemon.config.write_text("")
    # With this status systemd does not try again.
    assert words in run(*prefix, *daemon.command, status=2).stderr
    assert not daemon.store.exists()

    doctor = run(*prefix, PERFCTL, "doctor", "--json", env=daemon.perfctl.env, status=1)
    (kernel,) = (
        check for check in json.loads(doctor.stdout)["checks"] if check["name"] == "kernel"
    )
    assert kernel["result"] == "failure"
    assert words in kernel["message"]


def test_an_old_kernel_is_refused(scratch):
    assert_refused(scratch, ["setarch", "--uname-2.6"], "upgrade to 5.12 or later")


@pytest.mark.parametrize("error", [errno.ENOSYS, errno.EPERM])
@pytest.mark.parametrize("call", ["openat2", "pidfd_open"])
def test_a_filter_that_would_cut_stacks_is_refused(scratch, call, error):
    assert_refused(scratch, [workload("without_call"), call, error], f"system call {call} fails")


def test_a_session_that_could_pass_the_memory_limit_is_refused(scratch):
    need_sampling()
    need_namespaces()
    limit = 'mount -t tmpfs none "$0" && echo 201326592 >"$0/memory.max" && exec "$@"'
    # With a ring of 8 MiB, such a session may take 34 MiB, and 20.5 MiB for its waits.
    settings = ["--cpus", 0, "--ring-size", "8M"]
    with Daemon(scratch) as daemon:
        daemon.start(prefix=["unshare", "-m", "sh", "-c", limit, "/sys/fs/cgroup"])
        daemon.perfctl("start", "first", *settings)
        daemon.perfctl("start", "second", *settings)

        refusal = daemon.perfctl("start", "third", *settings, status=1).stderr

        assert "raise MemoryMax" in refusal
        assert "192" in refusal
        assert daemon.session("second")["state"] == "running"
        daemon.perfctl("stop", "first")
        daemon.perfctl("start", "third", *settings)
