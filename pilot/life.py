"""A pilot's life on its node: prepare, check, enrol, serve jobs, leave."""

from __future__ import annotations

import os
import signal
import threading
import time
import traceback
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from types import FrameType
from typing import TYPE_CHECKING, Any, cast

from . import (
    allocation,
    checks,
    gpus,
    last_output,
    node_facts,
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
from .job_monitor import JobMonitor
from .node_network import OWN_OPENSSL, Network
from .protocol import (
    Brief,
    ContainerFacts,
    DownloadFacts,
    GrantFacts,
    NodeFacts,
    Order,
    SandboxFacts,
    Terms,
)
from .scratch import CACHE_SHARE, Scratch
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
"""The signals with which sites stop a pilot, or warn it that they are about to."""
LOOK_EVERY = 0.25
"""Seconds between two looks at the startd."""
RENEW_CACHE_EVERY = 10
"""Seconds between two renewals of the running jobs' pins in the cache."""
FACTORY_PATIENCE = 3600
"""Seconds for which a stopped job's last output is offered to the factory."""
SETTLE = 3
"""Seconds for which a retiring startd stays to turn down a job that is already being sent to it.

A startd that has gone could not turn the job down.
"""
STOP_GRACE = 3
"""Seconds for the startd to hand back its jobs. It might otherwise stay for minutes."""
WARNING_KEPT = 2000
"""Characters of the warnings that the pilot sends when it enrols."""


def live(gateway: Gateway, brief: dict[str, Any]) -> int:
    """Run the pilot that `brief` describes, and return its exit status.

    Launchers of every release call this function, so its name and arguments must stay. `brief` is
    the gateway's `Brief`, to which the launcher has added `began` and `clock_offset`.
    """
    pilot = Life(GatewayClient(gateway), cast(Brief, brief), brief["began"], brief["clock_offset"])
    processes.adopt_orphans()
    try:
        _on_signals(_stop)
        pilot.prepare()
        ended = pilot.serve()
    except Ended as error:
        ended = error
    except ConnectionError as error:
        ended = Ended(Ending.BROKEN, str(error), Step.ENROLMENT)
    except Exception:  # noqa: BLE001 - after any fault, we clean the node and tell the operator
        ended = Ended(Ending.BROKEN, traceback.format_exc(-3), Step.PILOT)
    _on_signals(signal.SIG_IGN)
    pilot.leave(ended)
    return 1 if ended.ending.is_failure else 0


def _on_signals(handler: Callable[[int, FrameType | None], None] | signal.Handlers) -> None:
    for number in SIGNALS:
        signal.signal(number, handler)


def _stop(number: int, frame: FrameType | None) -> None:
    # A second signal must not interrupt the cleaning up.
    _on_signals(signal.SIG_IGN)
    raise Ended(Ending.STOPPED, f"the site sent {signal.Signals(number).name}")


class Life:
    """One pilot on its node. Call `prepare`, then `serve`, and `leave` however those end.

    The main thread watches the startd. Other threads take the pool's orders, keep jobs to their
    limits, send stopped jobs' output, renew pins in the cache, and repeat the node's checks.
    """

    # These exist once `prepare` has returned.
    node_checks: checks.PeriodicChecks
    sandbox: sandbox_setup.JobSandbox
    stager: Stager
    terms: Terms
    jobs: JobMonitor
    granted: allocation.Allocation

    def __init__(
        self, gateway: GatewayClient, brief: Brief, began: float, clock_offset: float
    ) -> None:
        """`began` is by the node's clock, which is `clock_offset` seconds ahead of the pool's."""
        self.gateway = gateway
        self.brief = brief
        self.began = began
        self.clock_offset = clock_offset
        self.scratch: Scratch | None = None
        self.startd: Startd | None = None
        self.order: Order = "stay"
        self._stay_until = 0.0
        self._failed_check: Ended | None = None
        self._facts = NodeFacts()

    def prepare(self) -> None:
        """Install HTCondor, check the node, enrol with the pool, and start the startd."""
        brief = self.brief
        if brief["banned"]:
            raise Ended(Ending.BANNED, brief["banned"])
        site_env = _site_environment()
        network = Network(site_env, brief["environment"])
        self.granted = granted = self._find_allocation()
        self._tell_first_facts(network)
        self.scratch = Scratch(brief["tag"], brief["scratch"], brief["min_scratch"])
        self._tell(NodeFacts(scratch=self.scratch.facts()))
        folder = self.scratch.path
        (folder / "tmp").mkdir()
        pilot_env = {**brief["environment"], "TMPDIR": str(folder / "tmp")}
        full_env = {**site_env, **pilot_env}
        condor_env = {**_condor_environment(pilot_env), **network.variables}

        http_cache_warning = self._install_payload(folder, network)
        checks.built_in(folder, granted.memory, self.clock_offset, condor_env)
        self.node_checks = checks.PeriodicChecks(brief["checks"], folder, full_env)
        (folder / "published").write_text(self.node_checks.run(), encoding="utf-8")
        self.sandbox = sandbox_setup.JobSandbox(folder, brief, condor_env)
        sandbox_facts = self._sandbox_facts()
        if self.scratch.is_in_memory and not brief["data"]["cache"]:
            brief["data"]["quota"] = min(brief["data"]["quota"], int(granted.memory * CACHE_SHARE))
        self.stager = Stager(self.gateway, folder, brief, self.sandbox)

        apptainer = node_software.apptainer(
            folder, brief["apptainer"], full_env.get("PATH", ""), self.sandbox.trial
        )
        software_config = apptainer.config + node_software.cvmfs(brief["cvmfs"], condor_env)
        gpu_discovery = [str(folder / "bin/condor_gpu_discovery")]
        found_gpus = gpus.inventory(brief["gpus"], {**site_env, **condor_env}, gpu_discovery)
        (folder / "gpus").write_text(found_gpus.description)
        containers = ContainerFacts(program=apptainer.program, problem=apptainer.problem)
        self._tell(NodeFacts(sandbox=sandbox_facts, containers=containers, gpus=found_gpus.number))

        warnings = (http_cache_warning, self.stager.warning, apptainer.problem)
        self.terms = self._enrol(
            NodeOffer(
                cores=granted.cores,
                memory=granted.memory,
                disk=self._disk_to_offer(self.scratch),
                gpus=found_gpus.number,
                now=time.time(),
                end=granted.end,
                warning="; ".join(filter(None, warnings))[:WARNING_KEPT],
                no_sandbox=sandbox_facts["problem"],
            )
        )
        self._open_for_jobs(folder, condor_env, software_config + found_gpus.config)

    def serve(self) -> Ended:
        """Watch the startd until there is a reason to end."""
        assert self.startd
        for duty in (self._take_orders, self._watch_limits, self._send_printed, self._renew_cache):
            threading.Thread(target=duty, daemon=True).start()
        leaving: Ending | None = None
        checking = threading.Thread()
        while self.startd.is_running():
            time.sleep(LOOK_EVERY)
            # Reaping while a check runs could take the check's exit status from its thread.
            if not checking.is_alive():
                processes.reap(spare=self.startd.process.pid)
                if not leaving and self.node_checks.is_due():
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
            return self._failed_check or Ended(leaving)
        return Ended(Ending.BROKEN, f"exit status {self.startd.process.returncode}", Step.STARTD)

    def leave(self, ended: Ended) -> None:
        """Stop the startd, clean the node, and tell the site and the pool how the pilot ended."""
        log = ""
        try:
            if self.startd:
                self.startd.stop(STOP_GRACE)
                log = self.startd.log_tail()
                last_output.send(self.gateway, self.startd.folder, patience=0, running_too=True)
        finally:
            if self.scratch:
                self.scratch.clear()
        outcome = f"failed on {self.brief['node']}" if ended.ending.is_failure else "ended"
        words = ended.step or ended.ending.value
        if ended.detail:
            words += f": {ended.detail}"
        print(protocol.last_lines(time.time() - self.began, outcome, words), flush=True)
        with suppress(ConnectionError):
            # The pool may ask us to occupy a broken node for a while, so that the site starts its
            # next pilots on other nodes.
            while wait := self.gateway.goodbye(ended, log):
                _on_signals(signal.SIG_DFL)
                time.sleep(wait)

    def _find_allocation(self) -> allocation.Allocation:
        asked = allocation.Allocation(
            cores=self.brief["cores"],
            memory=self.brief["memory"],
            end=self.began + self.brief["walltime"],
        )
        return allocation.find(asked, time.time(), os.environ, may_grow=self.brief["may_grow"])

    def _disk_to_offer(self, scratch: Scratch) -> int:
        """In megabytes. A pilot that was given more cores than it asked for offers as much for each."""
        asked_cores = self.brief["cores"]
        most = self.brief["disk"] * max(self.granted.cores, asked_cores) // asked_cores
        of_slot = allocation.slot_disk(os.environ) or most
        return min(most, of_slot, scratch.room(self.granted.memory))

    def _install_payload(self, folder: Path, network: Network) -> str:
        """Returns a warning if the site's cache did not work."""
        cache = (
            self.brief["cache"]
            or os.environ.get("OSG_SQUID_LOCATION")
            or network.cache_for(self.brief["payload"]["url"])
        )
        warning = payload.install(self.brief["payload"], cache, folder, self.gateway.patience)
        name = node_facts.without_password(cache) if cache and cache != payload.NO_CACHE else ""
        self._tell(NodeFacts(download=DownloadFacts(cache=name, cache_problem=warning)))
        return warning

    def _sandbox_facts(self) -> SandboxFacts:
        if not self.brief["sandbox"]["wanted"]:
            return SandboxFacts(problem=self.sandbox.why_unavailable, barred_by="")
        return node_facts.sandbox(self.sandbox.why_unavailable)

    def _tell_first_facts(self, network: Network) -> None:
        """These take a connection and some reading, which other pilots are spared."""
        if self.brief["is_probe"]:
            grant = GrantFacts(
                cores=self.granted.cores,
                memory=self.granted.memory,
                walltime=max(0, self.granted.end - self.began),
            )
            route = node_facts.route(self.gateway.address, self.gateway.port, network)
            self._tell(NodeFacts(system=node_facts.system(), route=route, grant=grant))

    def _tell(self, more: NodeFacts) -> None:
        """A probe tells what it finds as it goes, since the next step may fail or hang."""
        if self.brief["is_probe"]:
            self._facts.update(more)
            with suppress(ConnectionError):
                self.gateway.found(self._facts)

    def _enrol(self, offer: NodeOffer) -> Terms:
        answer = self.gateway.enrol(offer)
        if "leave" in answer:
            raise Ended(Ending(answer["ending"]), answer["leave"], answer["step"])
        return answer

    def _open_for_jobs(
        self, folder: Path, condor_env: Mapping[str, str], software_config: str
    ) -> None:
        """Set up what needs the pool's terms, and then start the startd."""
        self.sandbox.hide(self.terms["orders"]["hidden"])
        self.jobs = JobMonitor(folder)
        transfer_setup.install(
            folder,
            program=self.brief["program"],
            python=self.sandbox.python,
            upload_until=self.terms["deadline"],
            env=condor_env,
        )
        self.stager.start()
        node_config = software_config + self.stager.renew_cache()
        self.startd = Startd(
            folder, self.terms, condor_env, self.sandbox.enter, node_config, self.gateway.patience
        )

    def _take_orders(self) -> None:
        """Follow the pool's orders, and answer users' questions about their jobs.

        The gateway holds each request open until it has something new to say.
        """
        assert self.startd
        orders = self.terms["orders"]
        while self.order != "leave":
            try:
                orders = self.gateway.await_orders(orders)
                for question in orders["questions"]:
                    self.gateway.answer(question["id"], self.jobs.answer(question))
                self.order = orders["order"]
                if self.order == "stay":
                    self.sandbox.hide(orders["hidden"])
                    self.startd.change("ordered", orders["config"])
            except OSError:
                time.sleep(30)

    def _watch_limits(self) -> None:
        """Tell the startd which jobs it must hold for passing a limit."""
        assert self.startd and self.scratch
        limits = Limits(
            self.startd.folder,
            self.jobs,
            self.terms["memory_per_core"],
            shared_with_files=self.granted.memory if self.scratch.is_in_memory else None,
        )
        last_config = ""
        while self.startd.is_running():
            time.sleep(limits.pause())
            with suppress(OSError):
                config = limits.look()
                if config != last_config:
                    self.startd.change_in_place("over", config)
                    last_config = config

    def _send_printed(self) -> None:
        while self.startd and self.startd.is_running():
            time.sleep(LOOK_EVERY)
            with suppress(OSError):
                last_output.send(self.gateway, self.startd.folder, FACTORY_PATIENCE)

    def _renew_cache(self) -> None:
        while self.startd and self.startd.is_running():
            time.sleep(RENEW_CACHE_EVERY)
            with suppress(OSError):
                self.startd.change("warm", self.stager.renew_cache())

    def _check_again(self) -> None:
        """Repeat the checks that are due. After a failure, the main thread retires the pilot."""
        assert self.startd
        try:
            self.startd.change("published", self.node_checks.run())
        except Ended as failure:
            self._report_failed_check(failure)
        except OSError as error:
            self._report_failed_check(Ended(Ending.CHECK, str(error), "temp"))

    def _report_failed_check(self, failure: Ended) -> None:
        self._failed_check = failure
        with suppress(ConnectionError):
            self.gateway.unwell(failure)

    def _reason_to_leave(self, idle: float) -> Ending | None:
        """Why the pilot should take no more jobs, if it should. `idle` is in seconds."""
        if self._failed_check:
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
            # We do not keep an idle node for a pool that cannot be reached.
            wait = 0
        self._stay_until = time.monotonic() + wait
        return None if wait else Ending.IDLE


def _site_environment() -> dict[str, str]:
    """The variables that the site gave the pilot, without those of the site's own HTCondor."""
    return {
        name: value
        for name, value in os.environ.items()
        if not name.upper().startswith(("_CONDOR_", "CONDOR_"))
    }


def _condor_environment(pilot_env: Mapping[str, str]) -> dict[str, str]:
    """The environment of our HTCondor.

    It has none of the site's variables, which could point it at the site's own pool or libraries.
    """
    return {
        processes.MARK: pilot_env[processes.MARK],
        "TMPDIR": pilot_env["TMPDIR"],
        "PATH": "/usr/local/bin:/usr/bin:/bin",
        "CONDOR_CONFIG": "ONLY_ENV",
        # The site's settings may name an OpenSSL policy of its own.
        **{name: pilot_env.get(name, value) for name, value in OWN_OPENSSL.items()},
    }
