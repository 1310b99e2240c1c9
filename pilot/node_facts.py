"""What a pilot can tell the operator about its node: the system, the way home, and what bars a sandbox."""

from __future__ import annotations

import os
import platform
import re
import socket
from pathlib import Path

from . import own_python
from .node_network import Network
from .protocol import RouteFacts, SandboxFacts, SystemFacts

_C_LIBRARIES = ("lib64/libc.so.6", f"lib/{platform.machine()}-*/libc.so.6", "usr/lib/libc.so.6")
_APPARMOR_SWITCH = "kernel.apparmor_restrict_unprivileged_userns"
_NAMESPACE_SWITCHES = ("user.max_user_namespaces", "kernel.unprivileged_userns_clone")


def system(root: Path = Path("/")) -> SystemFacts:
    release = _read(root / "etc/os-release") or _read(root / "usr/lib/os-release")
    name = re.search(r"^PRETTY_NAME=(.*)", release, re.MULTILINE)
    return SystemFacts(
        distribution=name[1].strip("\"' ") if name else "",
        glibc=_glibc(root),
        kernel=os.uname().release,
        machine=platform.machine(),
        python="" if own_python.is_running() else str(Path("/proc/self/exe").resolve()),
        python_version=platform.python_version(),
    )


def _glibc(root: Path) -> str:
    """The version that jobs get. We read the file, since our own Python may have brought another."""
    for pattern in _C_LIBRARIES:
        for library in root.glob(pattern):
            if found := re.search(r"release version (\d+\.\d+)", _read(library)):
                return found[1]
    return ""


def route(host: str, port: int, network: Network) -> RouteFacts:
    """The addresses at both ends of a connection to the gateway. They are empty if there is none."""
    proxy = network.variables.get("https_proxy") or network.variables.get("http_proxy") or ""
    try:
        with socket.create_connection((host, port), timeout=10) as connection:
            pool, node = connection.getpeername()[0], connection.getsockname()[0]
    except OSError:
        pool = node = ""
    return RouteFacts(
        pool_address=pool,
        node_address=node,
        web_proxy=without_password(proxy),
        has_authorities=network.any_ca_file() is not None,
    )


def without_password(proxy: str) -> str:
    """A proxy's host and port."""
    return proxy.rpartition("@")[2].rpartition("//")[2].rstrip("/")


def sandbox(problem: str, root: Path = Path("/")) -> SandboxFacts:
    """Add to the `problem` that a sandbox met the kernel's setting that explains it, if one does."""
    if not problem:
        return SandboxFacts(problem="", barred_by="")
    for switch in _NAMESPACE_SWITCHES:
        if _sysctl(switch, root) == "0":
            return SandboxFacts(problem=f"{problem} ({switch} is 0)", barred_by="sysctl")
    # The switch restricts only programs that have no profile.
    profile = _read(root / "proc/self/attr/apparmor/current").strip()
    if _sysctl(_APPARMOR_SWITCH, root) == "1" and profile in ("", "unconfined"):
        why = f"AppArmor restricts user namespaces ({_APPARMOR_SWITCH} is 1): {problem}"
        return SandboxFacts(problem=why, barred_by="apparmor")
    if profile.endswith(" (enforce)"):
        why = f"{problem} (AppArmor confines the pilot to the profile {profile.split()[0]})"
        return SandboxFacts(problem=why, barred_by="")
    return SandboxFacts(problem=problem, barred_by="")


def _sysctl(name: str, root: Path) -> str:
    return _read(root / "proc/sys" / name.replace(".", "/")).strip()


def _read(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8", errors="replace")
    except OSError:
        return ""
