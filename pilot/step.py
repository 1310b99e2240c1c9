"""glidepool-step COMMAND...: run a command in a job and, if it fails, record it and its last output in the books.

It also runs alone on a node, so it imports nothing of ours. Outside a job it only runs the command.
"""

from __future__ import annotations

import json
import os
import re
import selectors
import shlex
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

LONGEST = 990  # bytes that HTCondor takes for one attribute


def main() -> None:
    command = sys.argv[2:] if sys.argv[1:2] == ["--"] else sys.argv[1:]
    if not command or command[0] in ("-h", "--help"):
        sys.exit(str(__doc__).partition("\n")[0])
    try:
        status, last = _run(command)
    except OSError as error:
        status, last = (
            127 if isinstance(error, FileNotFoundError) else 126,
            f"cannot run it: {error.strerror}",
        )
        print(f"glidepool-step: {command[0]}: {error.strerror}", file=sys.stderr)
    if status:
        ending = f"exit code {status}" if status > 0 else f"signal {-status}"
        with suppress(OSError, KeyError, ValueError):
            _record(f"{shlex.join(command)[:150]} ({ending})", last)
    sys.exit(status if status >= 0 else 128 - status)


def _run(command: list[str]) -> tuple[int, str]:
    process = subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, close_fds=False
    )
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2):
        signal.signal(number, lambda number, _: process.send_signal(number))
    assert process.stdout and process.stderr
    streams, last = selectors.DefaultSelector(), b""
    streams.register(process.stdout, selectors.EVENT_READ, sys.stdout.buffer)
    streams.register(process.stderr, selectors.EVENT_READ, sys.stderr.buffer)
    # What it leaves running in the background is not waited for.
    while streams.get_map() and ((ready := streams.select(0.2)) or process.poll() is None):
        for stream, _ in ready:
            if data := os.read(stream.fd, 65536):
                stream.data.write(data)
                stream.data.flush()
                last = (last + data)[-LONGEST:]
            else:
                streams.unregister(stream.fileobj)
    return process.wait(), last.decode(errors="replace").strip()


def _record(command: str, output: str) -> None:
    """Through the starter, which sends it on with the job's ending."""
    while len((value := _quoted(f"{command}\n{output}")).encode()) > LONGEST:
        command, output = (command, output[20:]) if output else (command[:-20], "")
    record_own("Step", value)


def record_own(name: str, value: str) -> None:
    """As `record`, for the job in whose environment this runs."""
    run = re.search(
        r"^NumShadowStarts = (\d+)",
        Path(os.environ["_CONDOR_JOB_AD"]).read_text("latin-1"),
        re.MULTILINE,
    )
    record(
        Path(os.environ["_CONDOR_CHIRP_CONFIG"]).read_text(), name, value, run[1] if run else "0"
    )


def record(starter: str, name: str, value: str, run: str) -> None:
    """Set an attribute of the job, and say of which attempt it is. `starter` is HTCondor's line on how to reach it."""
    host, port, cookie = starter.split()
    with (
        socket.create_connection((host, int(port)), timeout=5) as line,
        line.makefile("rb") as replies,
    ):
        for request in (
            f"cookie {cookie}",
            f"set_job_attr_delayed ChirpGlidepool{name} " + re.sub(r"([\\ ])", r"\\\1", value),
            f"set_job_attr_delayed ChirpGlidepool{name}Run {run}",
        ):
            line.sendall(f"{request}\n".encode())
            replies.readline()


def _quoted(text: str) -> str:
    """With tabs for line breaks: the schedd refuses those, and would then never learn that the job has ended."""
    printable = "".join("\t" if c == "\n" else c if c.isprintable() else " " for c in text)
    return json.dumps(printable, ensure_ascii=False)


if __name__ == "__main__":
    main()
