"""Setting up the transfer plug-ins that the starter runs."""

from __future__ import annotations

import shlex
import subprocess
from collections.abc import Mapping
from pathlib import Path

_OURS = 'MultipleFileSupport = true\nPluginType = "FileTransfer"\nPluginVersion = "1"\nSupportedMethods = "glidepool"\n'
# The job has done its work, so an upload is tried for as long as the pilot may stay, unless the server says no.
_UPLOAD = """\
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


def install(folder: Path, source: str, python: Path, until: float, env: Mapping[str, str]) -> None:
    curl = folder / "bin/curl_plugin"
    answer = subprocess.run(
        [str(curl), "-classad"], env=env, capture_output=True, text=True, timeout=120
    ).stdout
    first, rest = curl.read_text().split("\n", 1)
    curl.write_text(f"{first}\n{_remembered(answer)}{_UPLOAD.format(until=int(until))}{rest}")
    (folder / "lib/plugin.py").write_text(source, encoding="utf-8")
    ours, command = (
        folder / "bin/glidepool_plugin",
        shlex.join([str(python), "-IS", str(folder / "lib/plugin.py")]),
    )
    ours.write_text(f'#!/bin/sh\n{_remembered(_OURS)}exec {command} "$@"\n', encoding="utf-8")
    ours.chmod(0o755)


def _remembered(answer: str) -> str:
    """Each job's starter asks a plug-in what it can do, which would cost a seventh of all that a short job does."""
    return f'[ "$1" != -classad ] || {{ printf %s {shlex.quote(answer)}; exit; }}\n'
