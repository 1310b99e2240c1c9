"""The pilot's one HTCondor daemon."""

from __future__ import annotations

import os
import re
import secrets
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

RESERVED = 1 << 14  # bytes of a file that must be written even when the disk is full


class Startd:
    def __init__(
        self,
        folder: Path,
        terms: Mapping[str, Any],
        env: Mapping[str, str],
        enclose: Callable[[], None] | None,
        found: str,
    ) -> None:
        """The pool's `terms` hold its policy, which relies on the facts of this node that are put before it."""
        config, token, pool = terms["config"], terms["token"], terms["collector"]
        (folder / "ordered").write_text(terms["orders"]["config"], encoding="utf-8")
        for name in ("warm", "closing"):
            (folder / name).touch()
        (folder / "over").write_bytes(b"\n" * RESERVED)
        self.folder = folder
        for name in ("x", "log", "tokens", "keys"):
            (folder / name).mkdir()
        for name, secret in (("tokens/pilot", token + "\n"), ("keys/POOL", secrets.token_hex(32))):
            (folder / name).touch(mode=0o600)
            (folder / name).write_text(secret)
        pool = socket.gethostbyname(pool)
        facts = f"PILOT_DIR = {folder}\nPOOL_IP = {pool}\nNETWORK_INTERFACE = {_address_towards(pool)}\n"
        facts += f'GlidepoolHardware = "{_hardware()}"\n'
        if '"CUDA' in (folder / "gpus").read_text():
            # GPUs known by index. This form gives a job "2" for "CUDA2"; HTCondor's default leaves it as it is.
            facts += "ENVIRONMENT_FOR_AssignedGPUs = CUDA_VISIBLE_DEVICES\n"
        (folder / "condor_config").write_text(facts + found + config, encoding="utf-8")
        with (folder / "log/output").open("w") as output:
            self.process = subprocess.Popen(
                [str(folder / "bin/condor_startd"), "-f"],
                env={**env, "CONDOR_CONFIG": str(folder / "condor_config")},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                cwd=folder,
                start_new_session=True,
                preexec_fn=enclose,
            )
        self._listens_from = (
            time.monotonic() + 1
        )  # until it has set its handlers, SIGHUP would end it
        self._changed, self._last_busy = 0, time.monotonic()

    def idle_for(self) -> float:
        """Each job has a folder here, so even one that came and went between two looks leaves a trace."""
        execute = self.folder / "x"
        changed = execute.stat().st_mtime_ns
        if changed != self._changed or any(execute.glob("dir_*")):
            self._changed, self._last_busy = changed, time.monotonic()
            return 0
        return time.monotonic() - self._last_busy

    def change(self, name: str, config: str) -> None:
        """Replace one of the files in which the startd's configuration may change, and have it read again."""
        file = self.folder / name
        if file.read_text(encoding="utf-8") != config:
            file.with_suffix(".new").write_text(config, encoding="utf-8")
            file.with_suffix(".new").replace(file)
            self._reconfigure()

    def change_in_place(self, name: str, config: str) -> None:
        """As `change`, in one write that needs no free space."""
        with (self.folder / name).open("r+b", buffering=0) as file:
            file.write(config.encode().ljust(os.fstat(file.fileno()).st_size, b"\n"))
        self._reconfigure()

    def _reconfigure(self) -> None:
        time.sleep(max(0, self._listens_from - time.monotonic()))
        self.process.send_signal(signal.SIGHUP)

    def retire(self, settle: float) -> None:
        """Take no more jobs, and exit when those that run have ended. One may have been handed to us just now."""
        if settle:
            self.change("closing", "START = false\nCLAIM_WORKLIFE = 0\n")
            time.sleep(settle)
        self.process.send_signal(signal.SIGTERM)
        self._last_busy = time.monotonic()

    def stop(self, grace: float) -> None:
        """Hand running jobs back to the queue at once, and withdraw the slot."""
        self.process.send_signal(signal.SIGQUIT)
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(grace)

    def last_words(self) -> str:
        logs = (self.folder / "log" / name for name in ("StartLog", "output"))
        return "".join(
            log.read_text(errors="replace")[-1000:] for log in logs if log.exists()
        ).strip()


def _hardware() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text(errors="replace"))
    name = re.sub(r"[^\w .@()-]", "", model[1] if model else os.uname().machine, flags=re.ASCII)
    return f"{' '.join(name.split())}, {os.cpu_count()} cores"


def _address_towards(host: str) -> str:
    """This node's address on the route to the pool. No packet is sent."""
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
        probe.connect((host, 9))
        return str(probe.getsockname()[0])
