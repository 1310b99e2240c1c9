"""Setting up the transfer plug-ins that the starter runs."""

from __future__ import annotations

import shlex
import subprocess
from collections.abc import Mapping
from pathlib import Path

_OUR_CAPABILITIES = """\
MultipleFileSupport = true
PluginType = "FileTransfer"
PluginVersion = "1"
SupportedMethods = "glidepool"
"""
# These lines go at the top of HTCondor's curl plug-in. The job has done its work by the time of an
# upload, so the script calls itself again, with growing pauses, for as long as the pilot may stay.
# It gives up when the server says no: on a status of 4xx, but not on 408 (time-out), 429 (too many
# requests) or the others from 419 on that end in 9.
_RETRY_UPLOADS = """\
case " $* " in *" -upload "*)
    [ -n "$GLIDEPOOL_UPLOADING" ] || {{
        export GLIDEPOOL_UPLOADING=1 pause=1
        for word; do [ "$last" != -outfile ] || results=$word; last=$word; done
        until "$0" "$@"; do
            grep -Eq 'StatusCode = 4(0[0-79]|[1-9][0-8])' "$results" && exit 1
            [ $(($(date +%s) + pause)) -lt {until} ] || exit 1
            sleep $pause; : > "$results"; [ $pause -gt 15 ] || pause=$((pause * 2))
        done
        exit 0
    }}
esac
"""


def install(
    folder: Path,
    python: Path,
    upload_until: float,
    env: Mapping[str, str],
    program: Mapping[str, str] | None = None,
    plugin_source: str = "",
) -> None:
    """Make HTCondor's curl plug-in retry uploads, and install ours for glidepool:// URLs."""
    _extend_curl_plugin(folder / "bin/curl_plugin", upload_until, env)
    source = program["pilot.transfer_plugin"] if program else plugin_source
    _install_our_plugin(folder, source, python)


def _extend_curl_plugin(script: Path, upload_until: float, env: Mapping[str, str]) -> None:
    command = [str(script), "-classad"]
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=120)
    shebang, body = script.read_text().split("\n", 1)
    retries = _RETRY_UPLOADS.format(until=int(upload_until))
    script.write_text(f"{shebang}\n{_quick_answer(done.stdout)}{retries}{body}")


def _install_our_plugin(folder: Path, source: str, python: Path) -> None:
    module = folder / "lib/plugin.py"
    module.write_text(source, encoding="utf-8")
    command = shlex.join([str(python), "-IS", str(module)])
    script = folder / "bin/glidepool_plugin"
    text = f'#!/bin/sh\n{_quick_answer(_OUR_CAPABILITIES)}exec {command} "$@"\n'
    script.write_text(text, encoding="utf-8")
    script.chmod(0o755)


def _quick_answer(capabilities: str) -> str:
    """A line of shell that answers `-classad` without starting the plug-in itself.

    Each job's starter asks every plug-in what it can do. Starting them for that would cost a
    seventh of all that a short job does.
    """
    return f'[ "$1" != -classad ] || {{ printf %s {shlex.quote(capabilities)}; exit; }}\n'
