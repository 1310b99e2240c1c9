"""Setting up the transfer plug-ins that the starter runs."""

from __future__ import annotations

import re
import shlex
import subprocess
from collections.abc import Mapping
from pathlib import Path

from .node_network import Network, proxy_logins

_OUR_CAPABILITIES = """\
MultipleFileSupport = true
PluginType = "FileTransfer"
PluginVersion = "1"
SupportedMethods = "glidepool"
"""
_UPLOAD_MODULES = ("uploads", "node_network")
# libcurl reads one file of authorities, whose path is compiled in, and HTCondor's plug-in offers no
# way to name another. So our copy gets the path of a descriptor, on which the node's file is open.
_COMPILED_CA_FILE = re.compile(rb"/[\w./+-]{15,}\.(?:crt|pem)\0")
_CA_DESCRIPTOR = 9
# HTCondor's plug-in looks up the node's own name for its statistics, and frees the answer even if
# there was none. It thus aborts where that name does not resolve, or /etc/services is missing. Our
# copy calls a function that does nothing instead, and leaks a few bytes for each file.
_FREES_THE_ANSWER = re.compile(rb"(?<=\0)freeaddrinfo\0")
_DOES_NOTHING = "getpid"


def install(
    folder: Path,
    program: Mapping[str, str],
    python: Path,
    upload_until: float,
    env: Mapping[str, str],
) -> None:
    """Adapt HTCondor's curl plug-in to this node, and install ours for glidepool:// URLs.

    `program` has the sources of the pilot's modules, and `env` is the startd's environment.
    """
    _extend_curl_plugin(folder, program, python, upload_until, env)
    _install_our_plugin(folder, program["pilot.transfer_plugin"], python)


def _extend_curl_plugin(
    folder: Path,
    program: Mapping[str, str],
    python: Path,
    upload_until: float,
    env: Mapping[str, str],
) -> None:
    """Have it trust the node's authorities, try uploads again, and tell no proxy's password."""
    script = folder / "bin/curl_plugin"
    # It would add the proxies, passwords and all, which the slot would then publish.
    no_proxies = {name: value for name, value in env.items() if not name.endswith("_proxy")}
    asked = subprocess.run(
        [str(script), "-classad"], env=no_proxies, capture_output=True, text=True, timeout=120
    )
    _replace_string(folder / "real/curl_plugin", _FREES_THE_ANSWER, _DOES_NOTHING)
    _shebang, start_plugin = script.read_text().split("\n", 1)
    once = folder / "bin/curl_once"
    _write_script(once, _trust_node(folder, Network(env)) + start_plugin)
    uploader = _install_uploader(folder, program, once, upload_until)
    through_ours = f'exec {_run_by(python, uploader)} "$@"'
    if proxy_logins(env):
        start = f"{through_ours}\n"
    else:  # Downloads are spared the start of a Python.
        start = f'case " $* " in *" -upload "*) {through_ours}; esac\n'
        start += f'exec {shlex.quote(str(once))} "$@"\n'
    _write_script(script, _quick_answer(asked.stdout) + start)


def _trust_node(folder: Path, network: Network) -> str:
    """Point libcurl at the node's authorities. Returns the lines of shell that complete that."""
    lines = ""
    if network.ca_folders:
        # OpenSSL takes a list here.
        lines += f"export X509_CERT_DIR={shlex.quote(':'.join(network.ca_folders))}\n"
    if ca_file := network.any_ca_file():
        for library in folder.glob("lib/libcurl*"):
            _replace_string(library, _COMPILED_CA_FILE, f"/proc/self/fd/{_CA_DESCRIPTOR}")
        # With `command`, the shell outlives a file that has gone, and plain HTTP still works.
        lines += f"command exec {_CA_DESCRIPTOR}<{shlex.quote(ca_file)}\n"
    return lines


def _replace_string(compiled: Path, old: re.Pattern[bytes], shorter: str) -> None:
    """Change a string in a compiled file. Its end stays, since a linker lets others share that."""
    with compiled.open("r+b") as file:
        for found in old.finditer(file.read()):
            file.seek(found.start())
            file.write(shorter.encode() + b"\0")


def _install_uploader(folder: Path, program: Mapping[str, str], once: Path, until: float) -> Path:
    """Write uploads.py and what it imports, and return the program that starts it."""
    home = folder / "lib/uploader"
    (home / "pilot").mkdir(parents=True)
    for name in _UPLOAD_MODULES:
        (home / f"pilot/{name}.py").write_text(program[f"pilot.{name}"], encoding="utf-8")
    start = f"import pilot.uploads\npilot.uploads.main({str(once)!r}, {until})\n"
    (home / "__main__.py").write_text(start, encoding="utf-8")
    return home


def _install_our_plugin(folder: Path, source: str, python: Path) -> None:
    module = folder / "lib/plugin.py"
    module.write_text(source, encoding="utf-8")
    _write_script(
        folder / "bin/glidepool_plugin",
        f'{_quick_answer(_OUR_CAPABILITIES)}exec {_run_by(python, module)} "$@"\n',
    )


def _run_by(python: Path, program: Path) -> str:
    return shlex.join([str(python), "-IS", str(program)])


def _write_script(path: Path, body: str) -> None:
    path.write_text(f"#!/bin/sh\n{body}", encoding="utf-8")
    path.chmod(0o755)


def _quick_answer(capabilities: str) -> str:
    """A line of shell that answers `-classad` without starting the plug-in itself.

    Each job's starter asks every plug-in what it can do. Starting them for that would cost a
    seventh of all that a short job does.
    """
    return f'[ "$1" != -classad ] || {{ printf %s {shlex.quote(capabilities)}; exit; }}\n'
