"""Examining a pool and its machine, whether it is up or not.

Nothing is changed, and no site is called.
"""

import ctypes
import os
import shutil
import socket
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from glidepool.factory import sites, supervisor
from glidepool.factory.protocol import client
from glidepool.factory.protocol.calls import GetStatus
from glidepool.factory.protocol.status import Component, Status
from glidepool.factory.sites.credentials import Credential
from glidepool.frontend.admin import attention, capacity
from glidepool.pool import files, identity, network, setup, units
from glidepool.pool.condor import daemons, limits, runtime
from glidepool.pool.condor.tools import Tools
from glidepool.pool.errors import (
    FactoryDown,
    FactoryFrozen,
    GlidepoolError,
    NeedsRestart,
    OtherVersion,
)
from glidepool.pool.home import Home
from glidepool.pool.ledger import database, working_copy
from glidepool.pool.settings import Settings

FULL_DISK = 100  # megabytes
CLOCK_SLACK = 60  # seconds by which the factory's log may be ahead of the clock
_UNSYNCHRONISED = 5  # what adjtimex returns if nothing sets the clock
_NEVER = 1e11  # Unix seconds; a credential that ends later has no end

Verdict = Literal["ok", "warning", "failed"]


@dataclass(frozen=True)
class Diagnosis:
    """The result of one check, and the `next` step to take."""

    topic: str
    verdict: Verdict
    text: str
    next: str = ""


def examine(home: Home) -> Iterator[Diagnosis]:
    """Run every check. Those that need the settings are left out if these cannot be read."""
    status = None
    unusable = ""  # why a factory that runs gives no status
    try:
        status = client.ask(home, GetStatus())
    except (FactoryFrozen, OtherVersion) as error:
        unusable = str(error)
    except FactoryDown:
        pass
    try:
        settings = sites.pool_settings(home)
    except GlidepoolError as error:
        yield Diagnosis("settings", "failed", str(error), "Mend the file, then: glidepool doctor")
    else:
        yield _settings(home, settings)
        yield _runtime(home, settings)
        yield _ports(home, settings, factory_runs=status is not None or bool(unusable))
        yield from _reach(settings)
        yield from _limits(home, settings, status)
        yield from _ledger(home, settings)
        yield from _credentials(settings)
        yield from _sites(settings, status)
    yield _clock(home)
    yield _disk(home)
    if unusable:
        yield Diagnosis("daemons", "failed", unusable, "Jobs carry on meanwhile.")
    elif status:
        yield from _daemons(home, status)
        yield from _concerns(status)
    else:
        yield _factory_down(home)


def _concerns(status: Status) -> Iterator[Diagnosis]:
    """What `glidepool status` lists, except the topics that have a check of their own here."""
    for concern in attention.concerns(status):
        if concern.topic not in ("settings", "daemons", "disk"):
            verdict: Verdict = "failed" if concern.grave else "warning"
            yield Diagnosis(concern.topic, verdict, concern.text, concern.next)


def _settings(home: Home, settings: Settings) -> Diagnosis:
    """Settings that can be read may still be ones to which this pool cannot change."""
    try:
        if known := identity.recall(home):
            setup.check_change(home, known, identity.choose(home, settings.pool), settings)
    except NeedsRestart:
        text = f"{home.settings} is not in use: it changes an address, port, ledger or htcondor"
        return Diagnosis("settings", "warning", text, "Run: glidepool down, then glidepool up")
    except GlidepoolError as error:
        return Diagnosis("settings", "failed", str(error), "Mend the file, then: glidepool doctor")
    source = str(home.settings) if home.settings.exists() else "none; the defaults hold"
    return Diagnosis("settings", "ok", source)


def _runtime(home: Home, settings: Settings) -> Diagnosis:
    source = settings.pool.htcondor
    if source and "://" not in source and not os.access(source, os.R_OK):
        step = "Correct or remove pool.htcondor."
        return Diagnosis("runtime", "failed", f"cannot read {source}", step)
    if not runtime.is_current(home.runtime, source):
        step = "glidepool up finds or fetches it."
        return Diagnosis("runtime", "warning", "HTCondor is not in the pool yet", step)
    try:
        version = runtime.check(home.runtime)
    except GlidepoolError as error:
        step = f"Run glidepool down, delete {home.runtime}, and run up."
        return Diagnosis("runtime", "failed", str(error), step)
    return Diagnosis("runtime", "ok", f"HTCondor {version}")


def _ports(home: Home, settings: Settings, factory_runs: bool) -> Diagnosis:
    """A port must answer if the daemon that listens on it runs, and be free if it does not."""
    in_use = identity.recall(home) if setup.is_up(home) else None
    chosen = in_use or identity.choose(home, settings.pool)
    ports = {}  # by the name of their setting
    if not chosen.feeds_existing_pool:
        ports["port"] = chosen.port
    ports["gateway_port"] = chosen.gateway_port
    ports["payload_port"] = chosen.payload_port
    try:
        addresses = chosen.addresses
        for key, port in ports.items():
            listener_runs = bool(daemons.master(home)) if key == "port" else factory_runs
            if listener_runs:
                for ip in addresses.inside:
                    socket.create_connection((str(ip), port), timeout=5).close()
            else:
                daemons.require_free(addresses.bound, port, key)
        if settings.pool.metrics and not factory_runs:
            host, number = network.split(settings.pool.metrics)
            daemons.require_free(network.own(host, "pool.metrics"), number, "metrics")
    except GlidepoolError as error:
        return Diagnosis("ports", "failed", str(error), "Then: glidepool up")
    except OSError as error:
        text = f"nothing answers on {network.host_port(ip, port)} ({error.strerror or error})"
        step = "If this stays: glidepool down, then glidepool up"
        return Diagnosis("ports", "failed", text, step)
    named = ", ".join(map(str, ports.values())) if home.identity.exists() else "three ports"
    state = "answer" if factory_runs else "can be used"
    text = f"{named} on {' and '.join(map(str, addresses.bound))} {state}"
    if addresses.public != addresses.bound:
        text += f"; workers call {' and '.join(map(str, addresses.public))}"
    for ip in addresses.unserved:
        text += f". But {ip} is the pool's address, and nothing listens on IPv{ip.version}"
        step = f"If nodes have only IPv{ip.version}, see listen in docs/sites/network.md."
        return Diagnosis("ports", "warning", text, step)
    return Diagnosis("ports", "ok", text)


def _reach(settings: Settings) -> Iterator[Diagnosis]:
    for doubt in identity.doubts(settings.pool):
        yield Diagnosis("ports", "warning", doubt, "See listen in docs/sites/network.md.")
    if far := sites.out_of_reach(settings):
        text = f"pilots at {', '.join(far)} can reach the pool only from this machine"
        text += f", since {settings.pool.address} is loopback"
        step = "Set address under [pool] to a name that their nodes reach."
        yield Diagnosis("ports", "warning", text, step)


def _limits(home: Home, settings: Settings, status: Status | None) -> Iterator[Diagnosis]:
    found = list(capacity.shortages(home, settings, status["pid"] if status else None))
    for shortage in found:
        yield Diagnosis("limits", "warning", shortage.text, shortage.next)
    if not found:
        cores = limits.needs(settings).jobs
        yield Diagnosis("limits", "ok", f"they allow for all of the sites' cores ({cores:,})")


def _ledger(home: Home, settings: Settings) -> Iterator[Diagnosis]:
    """Look for the ledger's file, or try its server and the one to which the next `up` moves it."""
    known = identity.recall(home)
    current = known.ledger if known else ""
    wanted = settings.pool.ledger or ""
    for location in dict.fromkeys([current, wanted]):
        if not database.is_server(location):
            continue
        try:
            with database.reading(location):
                pass
        except GlidepoolError as error:
            step = (
                "Start its server, or mend ~/.pgpass. If it is gone for good, see docs/recovery.md."
            )
            yield Diagnosis("ledger", "failed", str(error), step)
        else:
            yield Diagnosis("ledger", "ok", f"{location} answers")
    if not database.is_server(current):
        yield from _ledger_file(home, Path(current or home.ledger))


def _ledger_file(home: Home, file: Path) -> Iterator[Diagnosis]:
    on_network = f"{file} is on a network file system"
    if home.good_settings.exists() and (loss := working_copy.loss(file)):
        yield Diagnosis("ledger", "failed", loss, "See docs/recovery.md.")
    elif copy := working_copy.find(file):
        yield Diagnosis("ledger", "ok", f"{on_network}, so the factory works on {copy}")
    elif database.is_on_network(file):
        yield Diagnosis("ledger", "ok", f"{on_network}, so a factory will work on a local copy")


def _credentials(settings: Settings) -> Iterator[Diagnosis]:
    used = sites.credentials_used(settings)
    if not used:
        yield Diagnosis("credentials", "ok", "no site needs one")
    for site, path, renew in used:
        yield _credential(site, path, renew)


def _credential(site: str, path: str, renew: str | None) -> Diagnosis:
    step = attention.REPLACE_CREDENTIAL
    if renew:
        step = f"The factory renews it; try that by hand: {renew}"
    # It is not given the command that renews it, since a check must change nothing.
    credential = Credential(path, None, 0)
    try:
        warning = credential.tend()
    except GlidepoolError as error:
        return Diagnosis("credentials", "failed", f"{site}: {error}", step)
    if warning:
        return Diagnosis("credentials", "warning", f"{site}: {warning}", step)
    term = "with no end"
    if credential.end < _NEVER:
        term = f"for {units.duration(credential.end - time.time())}"
    return Diagnosis("credentials", "ok", f"{site}: {path} holds {term}")


def _sites(settings: Settings, status: Status | None) -> Iterator[Diagnosis]:
    """A site for which the factory reports a concern is left to `_concerns`."""
    if not settings.sites and not status:
        step = "Add a [sites.NAME] to the settings."
        yield Diagnosis("sites", "failed", "there is none, so no job will run", step)
    reported = {site["name"]: site for site in status["sites"]} if status else {}
    for name, site in settings.sites.items():
        command = getattr(sites.adapter(site.kind), "submit_command", "")
        try_it = f"To try it: glidepool site test {name}"
        if command and not getattr(site, "ssh", None) and not shutil.which(command):
            step = "Run the pool where that command is, or name such a machine as the site's ssh."
            yield Diagnosis("sites", "failed", f"{name}: there is no {command} on the PATH", step)
        elif name not in reported:
            text = f"{name} has no fault that shows without the factory"
            yield Diagnosis("sites", "ok", text, try_it)
        elif not any(attention.of_site(reported[name])):
            yield Diagnosis("sites", "ok", f"{name} takes pilots", try_it)


def _clock(home: Home) -> Diagnosis:
    """Sites refuse credentials from a clock that is off, and pilots refuse a pool that is."""
    step = "Have it set by NTP, as with: timedatectl set-ntp true"
    if stamp := files.stamp(home.factory_log):
        written_ns, _ = stamp
        behind = written_ns / 1e9 - time.time()
        if behind > CLOCK_SLACK:
            text = f"it is {units.duration(behind)} before the factory's last words"
            return Diagnosis("clock", "failed", text, step)
    # Given a struct of zeros, adjtimex only reads the clock's state.
    if ctypes.CDLL(None).adjtimex(ctypes.create_string_buffer(512)) == _UNSYNCHRONISED:
        return Diagnosis("clock", "warning", "nothing keeps it right", step)
    return Diagnosis("clock", "ok", time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime()))


def _disk(home: Home) -> Diagnosis:
    # The pool's folder may not have been made yet.
    existing = next(path for path in (home.path, *home.path.parents) if path.exists())
    free = shutil.disk_usage(existing).free // 2**20
    text = f"{units.size(free)} free for {home.path}"
    if free >= attention.LOW_DISK:
        return Diagnosis("disk", "ok", text)
    step = "Make room there, or take the pool down and move it with $GLIDEPOOL_HOME."
    return Diagnosis("disk", "failed" if free < FULL_DISK else "warning", text, step)


def _factory_down(home: Home) -> Diagnosis:
    text = "the pool is not running"
    step = "Start it with: glidepool up"
    if daemons.master(home):
        text = "HTCondor runs, but the factory does not"
    if supervisor.find(home) and (last_words := supervisor.last_words(home)):
        text = f"the factory has ended: {last_words}"
        step = "It is started again within a minute."
    return Diagnosis("daemons", "failed", text, step)


def _daemons(home: Home, status: Status) -> Iterator[Diagnosis]:
    """The problems that the factory reports, or else the first that we find in HTCondor."""
    problems = [text for part, text in attention.problems(status) if part is not Component.SETTINGS]
    runs_htcondor = not status["feeds"]
    if problems:
        step = f"See {home.factory_log} and {home.condor / 'log'}."
        for text in problems:
            yield Diagnosis("daemons", "failed", text, step)
    elif runs_htcondor and (text := _schedd_problem(home)):
        step = f"A large submission may hold it up. If not, see {home.condor}/log."
        yield Diagnosis("daemons", "failed", text, step)
    elif runs_htcondor and not daemons.receiver_runs(home):
        text = "the receiver of results does not run, so no job can end"
        step = f"See MasterLog and ReceiverLog in {home.condor}/log."
        yield Diagnosis("daemons", "failed", text, step)
    else:
        yield Diagnosis("daemons", "ok", "the factory and HTCondor answer")


def _schedd_problem(home: Home) -> str:
    try:
        Tools(home).run("condor_q", "-totals", "-constraint", "false", timeout=15)
    except GlidepoolError as error:
        return f"the schedd does not answer: {error}"
    return ""
