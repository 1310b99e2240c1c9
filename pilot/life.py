"""A pilot's life on its node: prepare, check, enrol, serve jobs, leave."""

from __future__ import annotations

import os
import signal
import threading
import time
import traceback
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from . import (
    allocation,
    checks,
    gpus,
    last_output,
    node_software,
    payload,
    processes,
    protocol,
    sandbox_setup,
    transfer_setup,
)
from .data_staging import Stager
from .endings import Ended, Ending, Step
from .gateway_client import GatewayClient, NodeOffer
from .job_limits import Limits
from .job_monitor import Jobs
from .scratch import Scratch, free_megabytes
from .startd import Startd

if TYPE_CHECKING:
    from .bootstrap import Gateway

SIGNALS = (
    signal.SIGTERM,
    signal.SIGINT,
    signal.SIGHUP,
    signal.SIGUSR1,
    signal.SIGUSR2,
    signal.SIGXCPU,
)
LOOK_EVERY = 0.25  # seconds
TEND_EVERY = 10  # seconds between two looks at the cache
FACTORY_PATIENCE = 3600  # seconds for which a stopped job's last output is offered to the factory
SETTLE = 3  # seconds for a job that is on its way to be turned down, which a startd that has gone cannot do
STOP_GRACE = 3  # seconds for the startd to hand back its jobs; it may otherwise stay for minutes


def live(gateway: Gateway, brief: dict[str, Any]) -> int:
    """Run the pilot that `brief` describes, and return its exit status."""
    pilot = Pilot(GatewayClient(gateway), brief)
    processes.adopt_orphans()
    try:
        _on_signals(_stop)
        pilot.prepare()
        ended = pilot.serve()
    except Ended as error:
        ended = error
    except ConnectionError as error:
        ended = Ended(Ending.BROKEN, str(error), Step.ENROLMENT)
    except Exception:  # noqa: BLE001 - whatever it was, the node is cleaned and the operator is told
        ended = Ended(Ending.BROKEN, traceback.format_exc(-3), Step.PILOT)
    _on_signals(signal.SIG_IGN)
    pilot.leave(ended)
    return int(ended.ending.is_failure)


def _on_signals(handler: Any) -> None:
    for number in SIGNALS:
        signal.signal(number, handler)


def _stop(number: int, frame: object) -> None:
    _on_signals(signal.SIG_IGN)
    raise Ended(Ending.STOPPED, f"the site sent {signal.Signals(number).name}")


class Pilot:
    def __init__(self, gateway: GatewayClient, brief: dict[str, Any]) -> None:
        self.gateway, self.brief = gateway, brief
        self.scratch: Scratch | None = None
        self.startd: Startd | None = None
        self.order = "stay"
        self._stay_until = 0.0
        self._unwell: Ended | None = None

    def prepare(self) -> None:
        brief = self.brief
        if brief["banned"]:
            raise Ended(Ending.BANNED, brief["banned"])
        self.scratch = Scratch(brief["tag"], brief["scratch"], brief["min_scratch"])
        folder = self.scratch.path
        (folder / "tmp").mkdir()
        ours = {**brief["environment"], "TMPDIR": str(folder / "tmp")}
        theirs = {
            k: v for k, v in os.environ.items() if not k.upper().startswith(("_CONDOR_", "CONDOR_"))
        }
        # HTCondor gets none of the site's variables: they could point it at the site's own pool or libraries.
        plain = {name: ours[name] for name in (processes.MARK, "TMPDIR")}
        plain |= {"PATH": "/usr/local/bin:/usr/bin:/bin", "CONDOR_CONFIG": "ONLY_ENV"}

        asked = allocation.Allocation(
            brief["cores"], brief["memory"], brief["began"] + brief["walltime"]
        )
        granted = allocation.find(asked, time.time(), os.environ)
        cache = (
            brief["cache"] or os.environ.get("OSG_SQUID_LOCATION") or os.environ.get("http_proxy")
        )
        warning = payload.install(brief["payload"], cache, folder, self.gateway.patience)
        checks.built_in(folder, granted.memory, brief["clock_offset"], plain)
        self.round = checks.Round(brief["checks"], folder, {**theirs, **ours})
        (folder / "published").write_text(self.round.run(), encoding="utf-8")
        self.enclosure = sandbox_setup.Enclosure(folder, brief, plain)
        self.stager = Stager(self.gateway, folder, brief, self.enclosure)
        path = {**theirs, **ours}.get("PATH", "")
        found, no_containers = node_software.apptainer(
            folder, brief["apptainer"], path, self.enclosure.trial
        )
        found += node_software.cvmfs(brief["cvmfs"], plain)
        gpu_count, inventory = gpus.inventory(
            brief["gpus"], {**theirs, **plain}, [str(folder / "bin/condor_gpu_discovery")]
        )
        (folder / "gpus").write_text(inventory)

        offer: NodeOffer = {
            "cores": granted.cores,
            "memory": granted.memory,
            "disk": min(brief["disk"], free_megabytes(folder)),
            "gpus": gpu_count,
            "now": time.time(),
            "end": granted.end,
            "warning": "; ".join(filter(None, (warning, self.stager.warning, no_containers)))[
                :2000
            ],
            "no_sandbox": self.enclosure.no_sandbox,
        }
        answer = self.gateway.enrol(offer)
        if "leave" in answer:
            raise Ended(Ending(answer["ending"]), answer["leave"], answer["step"])
        self.terms = answer
        self.enclosure.hide(self.terms["orders"]["hidden"])
        self.jobs = Jobs(folder)
        upload_until = self.terms["deadline"]
        transfer_setup.install(
            folder,
            brief["program"]["pilot.transfer_plugin"],
            sandbox_setup.python(),
            upload_until,
            plain,
        )
        self.stager.start()
        self.startd = Startd(
            folder, self.terms, plain, self.enclosure.enter, found + self.stager.tend()
        )

    def serve(self) -> Ended:
        """Watch the startd until there is a reason to end."""
        assert self.startd
        for duty in (self._take_orders, self._watch_limits, self._send_printed, self._tend_cache):
            threading.Thread(target=duty, daemon=True).start()
        leaving, checking = None, threading.Thread()
        while self.startd.process.poll() is None:
            time.sleep(LOOK_EVERY)
            if not checking.is_alive():  # or we could take a check's exit status from it
                processes.reap(spare=self.startd.process.pid)
                if not leaving and self.round.is_due():
                    checking = threading.Thread(target=self._check_again, daemon=True)
                    checking.start()
            idle = self.startd.idle_for()
            if self.order == "leave":
                return Ended(Ending.RETIRED)
            if time.time() > self.terms["hard_end"]:
                return Ended(Ending.WALLTIME)
            if leaving and idle > STOP_GRACE:
                break
            if not leaving and (leaving := self._reason_to_leave(idle)):
                self.startd.retire(settle=SETTLE if idle < SETTLE else 0)
        if leaving:
            return self._unwell or Ended(leaving)
        return Ended(Ending.BROKEN, f"exit status {self.startd.process.returncode}", Step.STARTD)

    def leave(self, ended: Ended) -> None:
        log = ""
        try:
            if self.startd:
                self.startd.stop(STOP_GRACE)
                log = self.startd.last_words()
                last_output.send(self.gateway, self.startd.folder, patience=0, running_too=True)
        finally:
            if self.scratch:
                self.scratch.clear()
        outcome = f"failed on {self.brief['node']}" if ended.ending.is_failure else "ended"
        words = ": ".join(filter(None, (ended.step or ended.ending.value, ended.detail)))
        print(protocol.last_lines(time.time() - self.brief["began"], outcome, words), flush=True)
        with suppress(ConnectionError):
            # The pool may ask us to sit on a broken node for a while, so that its next pilots get others.
            while wait := self.gateway.goodbye(ended, log):
                _on_signals(signal.SIG_DFL)
                time.sleep(wait)

    def _take_orders(self) -> None:
        """The gateway holds each question open until it has something new to say."""
        assert self.startd
        orders = self.terms["orders"]
        while self.order != "leave":
            try:
                orders = self.gateway.await_orders(orders)
                for question in orders["questions"]:
                    self.gateway.answer(question["id"], self.jobs.answer(question))
                self.order = orders["order"]
                if self.order == "stay":
                    self.enclosure.hide(orders["hidden"])
                    self.startd.change("ordered", orders["config"])
            except OSError:
                time.sleep(30)

    def _watch_limits(self) -> None:
        assert self.startd
        limits, told = Limits(self.startd.folder, self.jobs, self.terms["memory_per_core"]), ""
        while self.startd.process.poll() is None:
            time.sleep(limits.pause())
            with suppress(OSError):
                if (over := limits.look()) != told:
                    self.startd.change_in_place("over", over)
                    told = over

    def _send_printed(self) -> None:
        while self.startd and self.startd.process.poll() is None:
            time.sleep(LOOK_EVERY)
            with suppress(OSError):
                last_output.send(self.gateway, self.startd.folder, FACTORY_PATIENCE)

    def _tend_cache(self) -> None:
        while self.startd and self.startd.process.poll() is None:
            time.sleep(TEND_EVERY)
            with suppress(OSError):
                self.startd.change("warm", self.stager.tend())

    def _check_again(self) -> None:
        assert self.startd
        try:
            self.startd.change("published", self.round.run())
        except (Ended, OSError) as error:
            self._unwell = (
                error if isinstance(error, Ended) else Ended(Ending.CHECK, str(error), "temp")
            )
            with suppress(ConnectionError):
                self.gateway.unwell(self._unwell)

    def _reason_to_leave(self, idle: float) -> Ending | None:
        if self._unwell:
            return Ending.CHECK
        if self.order == "retire":
            return Ending.RETIRED
        if idle and time.time() > self.terms["deadline"]:
            return Ending.WALLTIME
        if idle < self.terms["linger"] or time.monotonic() < self._stay_until:
            return None
        try:
            wait = self.gateway.idle(idle)
        except ConnectionError:
            wait = 0  # a pool that is gone keeps no node
        self._stay_until = time.monotonic() + wait
        return None if wait else Ending.IDLE
