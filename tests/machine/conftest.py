"""Fixtures for the tests that need a whole machine. The rigs behind them are in rigs/."""

import pytest

from machine.rigs.container import Container
from machine.rigs.vm import Vm
from support.needs import need_namespaces, need_program, need_root, need_sampling


def pytest_collection_modifyitems(items):
    """Booting and building take longer than the default limit allows on a slow host."""
    for item in items:
        if item.path.parent.name == "machine":
            item.add_marker(pytest.mark.timeout(1200))


@pytest.fixture
def clean_container(scratch):
    """A booted container without perfcomp."""
    need_sampling()
    need_namespaces()
    need_program("systemd-nspawn")
    with Container(scratch / "container") as guest:
        yield guest
        if guest.process:
            print(guest.journal())


@pytest.fixture
def container(clean_container):
    """A booted container in which the build is installed. No service has been started."""
    clean_container.install_build()
    return clean_container


@pytest.fixture(scope="module")
def vm(request, module_scratch):
    """Like `container`, but the tests of a file share it.

    The file may set VM_CPUS and VM_PARALLEL.
    """
    need_root()
    need_program("qemu-system-x86_64")
    cpus = getattr(request.module, "VM_CPUS", 2)
    parallel = getattr(request.module, "VM_PARALLEL", False)
    with Vm(module_scratch / "vm", cpus=cpus, parallel=parallel) as guest:
        guest.install_build()
        yield guest
