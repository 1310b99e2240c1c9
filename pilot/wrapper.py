"""What HTCondor runs in the place of each job: it sets up the job's surroundings, runs it, and gathers its results.

It starts for every job, so it and what it imports use little of the standard library.
"""

from __future__ import annotations

import _signal as signal  # type: ignore[import-not-found]
import os
import sys
import time

from . import environment, fields, sandbox
from .outbox import STREAMS, Outbox, remove

FAILURE = ".job_wrapper_failure"
FULL = 1 << 20  # bytes; with fewer free, a write may have failed
JUDGEMENT = 8  # seconds in which the pilot has a job held, if that is the one which filled the disk
WORTH_TELLING = 0.2  # seconds of processor time; telling the starter takes a tenth of that
_FORWARDED = set(range(1, 32)) - {signal.SIGKILL, signal.SIGSTOP, signal.SIGCHLD}


class Wrapper:
    def __init__(self, pilot: str) -> None:
        self._pilot, self._began = pilot, time.time()
        self._settings = fields.read(f"{pilot}/surroundings")
        self._start = os.getcwd()
        # Where files do not travel, a job starts in the folder from which it was submitted.
        in_place = not self._start.startswith(pilot + "/")
        self.scratch = f"{pilot}/x/dir_{os.getppid()}/scratch" if in_place else self._start
        self._slot = os.path.dirname(self.scratch)
        self._view = sandbox.View(self._settings, pilot, self.scratch)
        self._outbox = Outbox(self.scratch, self._view.resolve)
        self._gathers = False
        self._was_stopped = False

    def run(self) -> int:
        """Returns the job's wait status."""
        for name in ("home", "tmp"):
            if not os.path.lexists(f"{self._slot}/{name}"):
                os.mkdir(f"{self._slot}/{name}", 0o700)
        self._gathers = self._outbox.open()
        printed = f"{self._pilot}/printed/{os.path.basename(self._slot)}"
        if self._gathers:
            self._keep_streams(printed)
        status = self._in_sandbox() if "sandbox" in self._settings else self._fork_job()
        os.chmod(self.scratch, 0o700)
        remove(f"{self.scratch}/{FAILURE}")  # or a job could blame its node
        self._tell_processor_time()
        self._require_room()
        if not self._gathers:
            self._view.cut_links()
            return status
        self._outbox.close(status)
        if not self._was_stopped and not self._outbox.is_checkpoint(status):
            remove(printed)
        return status

    def _keep_streams(self, folder: str) -> None:
        """HTCondor sends nothing back from a job that it stops. The pilot then finds the job's streams here."""
        remove(folder)
        os.mkdir(folder)
        fields.write(f"{folder}/plan", {"bell": self._outbox.plan.get("bell", [])})
        for stream in STREAMS:
            if os.path.exists(self._outbox.stream(stream)):
                try:
                    os.link(self._outbox.stream(stream), f"{folder}/{stream}")
                except OSError:  # some file systems have no hard links
                    return

    def _in_sandbox(self) -> int:
        """The namespace gets an init, since a job cannot be that without becoming deaf to signals."""
        sandbox.new_processes()
        report, reporter = os.pipe()
        init = os.fork()
        if not init:
            try:
                self._redirect()
                self._view.enter(self._start)
                os.write(reporter, b"%d" % self._fork_job(redirect=False))
            except OSError as error:
                os.write(reporter, os.fsencode(f"cannot build the job's sandbox: {error}"))
            finally:
                os._exit(0)
        os.close(reporter)
        status = self._relay(init)
        said = os.read(report, 4000)
        if said and not said.isdigit():
            raise OSError(os.fsdecode(said))
        return int(said or status)

    def _redirect(self) -> None:
        if self._gathers:
            self._outbox.redirect()

    def _fork_job(self, redirect: bool = True) -> int:
        if job := os.fork():
            return self._relay(job)
        try:
            if redirect:
                self._redirect()
            words, variables = environment.prepare(
                sys.argv[1:], self._pilot, self._slot, self._outbox.plan
            )
            for number in (signal.SIGPIPE, signal.SIGXFSZ, signal.SIGINT):
                signal.signal(number, signal.SIG_DFL)
            signal.pthread_sigmask(signal.SIG_SETMASK, ())
            os.execve(words[0], words, variables)
        except OSError as error:
            hint = ". Does its first line, as #!/bin/sh does, name a program that this node has?"
            problem = f"cannot run {os.path.basename(sys.argv[1])}: {error.strerror}"
            print(
                problem + hint if os.access(sys.argv[1], os.X_OK) else problem,
                file=sys.stderr,
                flush=True,
            )
            os._exit(127 if isinstance(error, FileNotFoundError) else 126)
        finally:
            os._exit(126)

    def _relay(self, child: int) -> int:
        """Pass every signal on to `child`, reap whatever ends, and return the child's wait status."""
        while True:
            number = signal.sigwait(_FORWARDED | {signal.SIGCHLD})
            if number != signal.SIGCHLD:
                self._was_stopped = True
                os.kill(child, number)
                continue
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] == child:
                    return ended[1]

    def _tell_processor_time(self) -> None:
        """HTCondor samples it seldom, and misses all of a short job's."""
        used, earlier = sum(os.times()[2:4]), f"{self._slot}/processor-time"
        if used < WORTH_TELLING:
            return
        from contextlib import suppress

        from . import step

        with suppress(OSError, KeyError, ValueError):
            if os.path.exists(earlier):  # from before a checkpoint
                used += float(fields.one(fields.read(earlier), "seconds"))
            fields.write(earlier, {"seconds": [str(used)]})
            step.record_own("Cpu", f"{used:.2f}")

    def _require_room(self) -> None:
        """Few programs notice a write that fails, so no ending is believed if the disk has been full."""
        disk = os.statvfs(self._slot)
        if (
            disk.f_bavail * disk.f_frsize < FULL
            or os.stat(f"{self._pilot}/last-full").st_mtime > self._began
        ):
            time.sleep(JUDGEMENT)
            raise OSError("the node's disk was full while the job ran")


def main(pilot: str) -> None:
    """Run the job in `sys.argv`, and end as it does. `pilot` is the folder of its pilot."""
    signal.pthread_sigmask(signal.SIG_BLOCK, _FORWARDED | {signal.SIGCHLD})
    wrapper = Wrapper(pilot)
    try:
        status = wrapper.run()
    except Exception as error:  # noqa: BLE001 - whatever it was, it must not pass for the job's own ending
        # HTCondor takes this file for the node's failure.
        remove(f"{wrapper.scratch}/{FAILURE}")
        with open(f"{wrapper.scratch}/{FAILURE}", "w", errors="replace") as file:
            file.write(str(error))
        os._exit(1)
    if os.WIFSIGNALED(status):
        number = os.WTERMSIG(status)
        sandbox.forbid_core_dump()
        if number != signal.SIGKILL:
            signal.signal(number, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {number})
        os.kill(os.getpid(), number)
    os._exit(os.WEXITSTATUS(status))
