"""The glidepool-step command, which runs a command in a job and records how it failed.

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

USAGE = (
    "glidepool-step COMMAND...: run a command in a job and, if it fails, "
    "record it and its last output in the history."
)
LONGEST = 990  # bytes that HTCondor takes for one attribute


def main() -> None:
    command = sys.argv[2:] if sys.argv[1:2] == ["--"] else sys.argv[1:]
    if not command or command[0] in ("-h", "--help"):
        sys.exit(USAGE)
    try:
        status, last = _run(command)
    except OSError as error:
        status = 127 if isinstance(error, FileNotFoundError) else 126
        last = f"cannot run it: {error.strerror}"
        print(f"glidepool-step: {command[0]}: {error.strerror}", file=sys.stderr)
    if status:
        ending = f"exit code {status}" if status > 0 else f"signal {-status}"
        with suppress(OSError, KeyError, ValueError):
            _record(f"{shlex.join(command)[:150]} ({ending})", last)
    sys.exit(status if status >= 0 else 128 - status)


def _run(command: list[str]) -> tuple[int, str]:
    """Run the command and pass on what it prints. Returns its status and its last output."""
    process = subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, close_fds=False
    )
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2):
        signal.signal(number, lambda number, _: process.send_signal(number))
    assert process.stdout and process.stderr
    last = b""
    streams = selectors.DefaultSelector()
    streams.register(process.stdout, selectors.EVENT_READ, sys.stdout.buffer)
    streams.register(process.stderr, selectors.EVENT_READ, sys.stderr.buffer)
    while streams.get_map():
        ready = streams.select(0.2)
        # A process that the command left in the background may hold the streams open. We do not
        # wait for it.
        if not ready and process.poll() is not None:
            break
        for stream, _ in ready:
            if data := os.read(stream.fd, 65536):
                stream.data.write(data)
                stream.data.flush()
                last = (last + data)[-LONGEST:]
            else:
                streams.unregister(stream.fileobj)
    return process.wait(), last.decode(errors="replace").strip()


def _record(command: str, output: str) -> None:
    """Give the failed step to the starter, which sends it on with the job's ending."""
    # To make it fit, the output is cut from its start, and only then the command from its end.
    while len((value := _quoted(f"{command}\n{output}")).encode()) > LONGEST:
        if output:
            output = output[20:]
        else:
            command = command[:-20]
    record_own("Step", value)


def record_own(name: str, value: str) -> None:
    """Set an attribute of the job in whose environment this process runs."""
    job_ad = Path(os.environ["_CONDOR_JOB_AD"]).read_text("latin-1")
    run = re.search(r"^NumShadowStarts = (\d+)", job_ad, re.MULTILINE)
    starter = Path(os.environ["_CONDOR_CHIRP_CONFIG"]).read_text()
    record(starter, name, value, run[1] if run else "0")


def record(starter: str, name: str, value: str, run: str) -> None:
    """Set an attribute of a job, and a second one that says from which attempt it comes.

    `starter` is the line in which HTCondor says how to reach the job's starter.
    """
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
    """The text as a ClassAd string, with tabs for line breaks.

    The schedd refuses line breaks, and would then never learn that the job has ended.
    """
    printable = "".join(
        character if character.isprintable() or character == "\t" else " "
        for character in text.replace("\t", " ").replace("\n", "\t")
    )
    return json.dumps(printable, ensure_ascii=False)


if __name__ == "__main__":
    main()
