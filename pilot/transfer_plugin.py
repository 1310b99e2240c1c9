"""HTCondor's transfer plug-in for glidepool:// URLs. It passes each URL on to its pilot.

It runs alone, as lib/plugin.py in the pilot's folder, and may import nothing of ours. The other
end of its socket is in data_staging.py.
"""

from __future__ import annotations

import json
import os
import re
import socket
import sys
from pathlib import Path

ERROR_PREFIX = "glidepool: "
"""The mark by which the pool finds our words in the reason of a hold."""


def main() -> None:
    """Read HTCondor's request ads, and write a result ad for each."""
    requests_file = _path_argument("-infile")
    results_file = _path_argument("-outfile")
    # A socket's path may have only 108 bytes, so we reach it through a handle on its folder.
    pilot_folder = os.open(Path(sys.argv[0]).parents[1], os.O_PATH)
    stager = f"/proc/self/fd/{pilot_folder}/stager"
    results = []
    has_failed = False
    for ad in re.findall(r"(?s)\[.*?\]", requests_file.read_text()):
        url = re.search(r'Url = "(.*?)"', ad)
        local_name = re.search(r'LocalFileName = "(.*?)"', ad)
        if url and local_name:
            target = Path(local_name[1])
            problem = _ask_pilot(stager, url[1], target.resolve().parent)
            results.append(_result_ad(url[1], target.name, problem))
            if problem:
                has_failed = True
    results_file.write_text("".join(results), encoding="utf-8")
    sys.exit(1 if has_failed else 0)


def _path_argument(flag: str) -> Path:
    return Path(sys.argv[sys.argv.index(flag) + 1]).resolve()


def _ask_pilot(stager: str, url: str, scratch: Path) -> str:
    """Have the pilot stage a URL. Returns its problem, if any, made safe for a ClassAd string."""
    with socket.socket(socket.AF_UNIX) as connection, connection.makefile("rw") as stream:
        connection.connect(stager)
        print(json.dumps({"url": url, "scratch": str(scratch)}), file=stream, flush=True)
        problem = json.loads(stream.readline())
    return re.sub(r'[\x00-\x1f"\\]', " ", problem)[:900]


def _result_ad(url: str, name: str, problem: str) -> str:
    return (
        f'[TransferUrl = "{url}"; TransferFileName = "{name}"; TransferProtocol = "glidepool"; '
        f'TransferSuccess = {not problem}; TransferError = "{ERROR_PREFIX}{problem}"]\n'
    )


if __name__ == "__main__":
    main()
