"""HTCondor's transfer plug-in for glidepool:// URLs. It runs alone, and only passes each on to its pilot."""

from __future__ import annotations

import json
import os
import re
import socket
import sys
from pathlib import Path

ERROR_PREFIX = "glidepool: "  # by which the pool finds our words in the reason of a hold


def main() -> None:
    asked, answers = (
        Path(sys.argv[sys.argv.index(flag) + 1]).resolve() for flag in ("-infile", "-outfile")
    )
    pilot, results = os.open(Path(sys.argv[0]).parents[1], os.O_PATH), []
    for ad in re.findall(r"(?s)\[.*?\]", asked.read_text()):
        url, name = re.search(r'Url = "(.*?)"', ad), re.search(r'LocalFileName = "(.*?)"', ad)
        if url and name:
            with socket.socket(socket.AF_UNIX) as line, line.makefile("rw") as stream:
                line.connect(f"/proc/self/fd/{pilot}/stager")
                print(
                    json.dumps({"url": url[1], "scratch": str(Path(name[1]).resolve().parent)}),
                    file=stream,
                    flush=True,
                )
                problem = re.sub(r'[\x00-\x1f"\\]', " ", json.loads(stream.readline()))[:900]
            results.append((url[1], Path(name[1]).name, problem))
    answers.write_text(
        "".join(
            f'[TransferUrl = "{url}"; TransferFileName = "{name}"; TransferProtocol = "glidepool"; '
            f'TransferSuccess = {not problem}; TransferError = "{ERROR_PREFIX}{problem}"]\n'
            for url, name, problem in results
        ),
        encoding="utf-8",
    )
    sys.exit(any(problem for *_, problem in results))


if __name__ == "__main__":
    main()
