"""Which of HTCondor's builds are tried on which machine."""

import platform

import pytest

from glidepool.pool.condor.runtime import tarballs


@pytest.mark.parametrize(
    ("machine", "system", "version", "glibc", "builds"),
    [
        ("x86_64", "rocky", "8.10", "2.28", "AlmaLinux8"),
        ("x86_64", "rhel", "10.0", "2.39", "AlmaLinux10 AlmaLinux9 AlmaLinux8"),
        ("aarch64", "almalinux", "9.4", "2.34", "AlmaLinux9 AlmaLinux8"),
        ("ppc64le", "almalinux", "9.4", "2.34", "AlmaLinux8"),
        ("x86_64", "ubuntu", "20.04", "2.31", "AlmaLinux8"),
        ("x86_64", "ubuntu", "22.04", "2.35", "Ubuntu22 AlmaLinux9 AlmaLinux8"),
        ("aarch64", "ubuntu", "22.04", "2.35", "AlmaLinux9 AlmaLinux8"),
        ("aarch64", "ubuntu", "24.04", "2.39", "Ubuntu24 AlmaLinux9 AlmaLinux8"),
        ("aarch64", "debian", "12", "2.36", "AlmaLinux9 AlmaLinux8"),
        ("x86_64", "sles", "15.5", "2.31", "SLES15SP5 openSUSE15 AlmaLinux8"),
        ("x86_64", "arch", None, "2.42", "AlmaLinux9 AlmaLinux8"),
        ("riscv64", "debian", "13", "2.41", ""),
    ],
)
def test_only_builds_that_exist_are_tried(monkeypatch, machine, system, version, glibc, builds):
    release = {"ID": system, "VERSION_ID": version} if version else {"ID": system}
    monkeypatch.setattr(platform, "machine", lambda: machine)
    monkeypatch.setattr(platform, "freedesktop_os_release", lambda: release)
    monkeypatch.setattr(platform, "libc_ver", lambda: ("glibc", glibc))
    assert tarballs.for_this_machine() == [f"{machine}_{build}" for build in builds.split()]
