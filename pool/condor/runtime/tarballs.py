"""The HTCondor project's builds, and which of them may run on this machine."""

import platform
from contextlib import suppress

_EL = ("AlmaLinux8", "AlmaLinux9", "AlmaLinux10")
# These are the supported platforms in HTCondor's nmi_tools/nmi-build-platforms.
BUILDS = {
    "x86_64": (
        *_EL,
        *("AmazonLinux2023", "Debian12", "Debian13", "Ubuntu22", "Ubuntu24", "Ubuntu26"),
        *("openSUSE15", "openSUSE16", "SLES15SP5"),
    ),
    "aarch64": (*_EL, "Ubuntu24", "Ubuntu26"),
    "ppc64le": ("AlmaLinux8",),
}
# By the ID in os-release, with a place for the major version. SLES shares its libraries with Leap.
_OWN_BUILDS = {
    **dict.fromkeys(("almalinux", "centos", "ol", "rhel", "rocky"), ("AlmaLinux{}",)),
    "amzn": ("AmazonLinux{}",),
    "debian": ("Debian{}",),
    "opensuse-leap": ("openSUSE{}",),
    "sles": ("SLES{}SP5", "openSUSE{}"),
    "ubuntu": ("Ubuntu{}",),
}
_GLIBC_OF_EL9 = (2, 34)


def for_this_machine() -> list[str]:
    """The builds to try, as their tarballs name them, the best first."""
    release: dict[str, str] = {}
    with suppress(OSError):
        release = platform.freedesktop_os_release()
    major = release.get("VERSION_ID", "").partition(".")[0]
    wanted = [name.format(major) for name in _OWN_BUILDS.get(release.get("ID", ""), ())]
    # A tarball uses the machine's OpenSSL. A system that is as new as EL9 seldom has EL8's.
    if _glibc() >= _GLIBC_OF_EL9:
        wanted.append("AlmaLinux9")
    wanted.append("AlmaLinux8")
    machine = platform.machine()
    built = BUILDS.get(machine, ())
    return [f"{machine}_{name}" for name in dict.fromkeys(wanted) if name in built]


def _glibc() -> tuple[int, ...]:
    name, version = platform.libc_ver()
    return tuple(map(int, version.split(".")[:2])) if name == "glibc" else ()
