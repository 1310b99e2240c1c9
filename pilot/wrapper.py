"""The program that HTCondor runs in the place of each job.

It prepares the job's sandbox and environment, runs the job, and gathers its results. It starts
for every job, so it and what it imports use little of the standard library.
"""

from __future__ import annotations

import _signal as signal  # type: ignore[import-not-found]
import os
import sys
import time

from . import environment, fields, sandbox
from .outbox import STREAMS, Outbox, remove

# HTCondor takes this file, in the job's folder, to mean that the node has failed and not the job.
FAILURE = ".job_wrapper_failure"
# With fewer bytes than this free on the disk, a write may have failed.
FULL = 1 << 20
# If this job is the one that filled the disk, the pilot has it held within this many seconds.
HOLD_DELAY = 8
# Fewer seconds of processor time are not reported, since a report itself takes a tenth of this.
WORTH_REPORTING = 0.2
_FORWARDED = set(range(1, 32)) - {signal.SIGKILL, signal.SIGSTOP, signal.SIGCHLD}


class Wrapper:
    """One run of a job's program, with all that comes before and after it on the node."""

    def __init__(self, pilot: str, given: bytes = b"") -> None:
        self._pilot = pilot
        self._given = given
        self._began = time.time()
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
        """Run the job, gather its results, and return its wait status."""
        for name in ("home", "tmp"):
            if not os.path.lexists(f"{self._slot}/{name}"):
                os.mkdir(f"{self._slot}/{name}", 0o700)
        self._gathers = self._outbox.open()
        printed = f"{self._pilot}/printed/{os.path.basename(self._slot)}"
        if self._gathers:
            self._keep_streams(printed)
        status = self._in_sandbox() if "sandbox" in self._settings else self._fork_job()
        os.chmod(self.scratch, 0o700)
        # A job could otherwise write this file, and so blame its node.
        remove(f"{self.scratch}/{FAILURE}")
        self._report_processor_time()
        self._require_room()
        if not self._gathers:
            self._view.cut_links()
            return status
        self._outbox.close(status)
        if not self._was_stopped and not self._outbox.is_checkpoint(status):
            remove(printed)
        return status

    def _keep_streams(self, folder: str) -> None:
        """Link the job's standard output and error into `folder`.

        HTCondor sends nothing back from a job that it stops. The pilot then finds the streams here.
        """
        remove(folder)
        os.mkdir(folder)
        fields.write(f"{folder}/plan", {"bell": self._outbox.plan.get("bell", [])})
        for stream in STREAMS:
            if os.path.exists(self._outbox.stream(stream)):
                try:
                    os.link(self._outbox.stream(stream), f"{folder}/{stream}")
                except OSError:  # Some file systems have no hard links.
                    return

    def _in_sandbox(self) -> int:
        """Run the job in namespaces of its own, and return its wait status.

        The first process of a namespace, its init, ignores the signals that it has no handler for.
        So the job is not that process but its child. The init writes one report to a pipe: the
        job's wait status in digits, or why the sandbox could not be built.
        """
        sandbox.new_processes()
        read_end, write_end = os.pipe()
        init = os.fork()
        if not init:
            try:
                self._redirect()
                self._view.enter(self._start)
                os.write(write_end, b"%d" % self._fork_job(redirect=False))
            except OSError as error:
                os.write(write_end, os.fsencode(f"cannot build the job's sandbox: {error}"))
            finally:
                os._exit(0)
        os.close(write_end)
        init_status = self._relay(init)
        report = os.read(read_end, 4000)
        if not report:  # The init died before it could write one.
            return init_status
        if not report.isdigit():
            raise OSError(os.fsdecode(report))
        return int(report)

    def _redirect(self) -> None:
        if self._gathers:
            self._outbox.redirect()

    def _fork_job(self, redirect: bool = True) -> int:
        """Run the job's program in a child process, and return its wait status."""
        if job := os.fork():
            return self._relay(job)
        try:
            if redirect:
                self._redirect()
            network = self._settings.get("network", [])
            words, variables = environment.prepare(
                sys.argv[1:], self._pilot, self._slot, self._outbox.plan, network, self._given
            )
            # The job must not inherit Python's settings for these signals, nor our mask.
            for number in (signal.SIGPIPE, signal.SIGXFSZ, signal.SIGINT):
                signal.signal(number, signal.SIG_DFL)
            signal.pthread_sigmask(signal.SIG_SETMASK, ())
            os.execve(words[0], words, variables)
        except OSError as error:
            problem = f"cannot run {os.path.basename(sys.argv[1])}: {error.strerror}"
            if os.access(sys.argv[1], os.X_OK):
                problem += (
                    ". Does its first line, as #!/bin/sh does, name a program that this node has?"
                )
            print(problem, file=sys.stderr, flush=True)
            # These are the exit codes that a shell would give.
            os._exit(127 if isinstance(error, FileNotFoundError) else 126)
        finally:
            os._exit(126)

    def _relay(self, child: int) -> int:
        """Pass every signal on to `child`, reap whatever ends, and return its wait status."""
        while True:
            number = signal.sigwait(_FORWARDED | {signal.SIGCHLD})
            if number != signal.SIGCHLD:
                self._was_stopped = True
                os.kill(child, number)
                continue
            while True:
                ended, status = os.waitpid(-1, os.WNOHANG)
                if not ended:
                    break
                if ended == child:
                    return status

    def _report_processor_time(self) -> None:
        """Give the starter the job's processor time.

        HTCondor samples it seldom, and so misses all of a short job's.
        """
        times = os.times()
        used = times.children_user + times.children_system
        if used < WORTH_REPORTING:
            return
        from contextlib import suppress

        from . import step

        earlier = f"{self._slot}/processor-time"
        with suppress(OSError, KeyError, ValueError):
            if os.path.exists(earlier):  # The job also ran before a checkpoint.
                used += float(fields.one(fields.read(earlier), "seconds"))
            fields.write(earlier, {"seconds": [str(used)]})
            step.record_own("Cpu", f"{used:.2f}")

    def _require_room(self) -> None:
        """Fail as the node if the disk has been full while the job ran.

        Few programs notice a write that fails, so the job's own ending is then not believed.
        """
        disk = os.statvfs(self._slot)
        is_full = disk.f_bavail * disk.f_frsize < FULL
        if is_full or os.stat(f"{self._pilot}/last-full").st_mtime > self._began:
            time.sleep(HOLD_DELAY)
            raise OSError("the node's disk was full while the job ran")


def main(pilot: str, given: bytes = b"") -> None:
    """Run the job in `sys.argv`, and end as it does. `pilot` is the folder of its pilot.

    `given` is our environment as HTCondor made it, if a shell has changed it since.
    """
    signal.pthread_sigmask(signal.SIG_BLOCK, _FORWARDED | {signal.SIGCHLD})
    wrapper = Wrapper(pilot, given)
    try:
        status = wrapper.run()
    except Exception as error:  # noqa: BLE001 - no error may pass for the job's own ending
        remove(f"{wrapper.scratch}/{FAILURE}")
        with open(f"{wrapper.scratch}/{FAILURE}", "w", errors="replace") as file:
            file.write(str(error))
        os._exit(1)
    if os.WIFSIGNALED(status):
        # We die of the same signal as the job, so that HTCondor records that signal.
        number = os.WTERMSIG(status)
        sandbox.forbid_core_dump()
        if number != signal.SIGKILL:
            signal.signal(number, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {number})
        os.kill(os.getpid(), number)
    os._exit(os.WEXITSTATUS(status))
