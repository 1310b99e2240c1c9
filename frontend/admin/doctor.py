"""Examining a pool and its machine, whether it is up or not. Nothing is changed, and no site is called."""

import ctypes
import os
import shutil
import socket
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

from glidepool.factory import sites, supervisor
from glidepool.factory.protocol import client
from glidepool.factory.protocol.calls import GetStatus
from glidepool.factory.protocol.status import Part, Status
from glidepool.factory.sites.credentials import Credential
from glidepool.frontend.admin import attention
from glidepool.pool import files, identity, units
from glidepool.pool.condor import config, daemons, runtime
from glidepool.pool.condor.tools import Tools
from glidepool.pool.errors import FactoryDown, FactoryFrozen, GlidepoolError, OtherVersion
from glidepool.pool.home import Home
from glidepool.pool.ledger import database
from glidepool.pool.settings import Settings

FULL_DISK = 100  # megabytes
_UNSYNCHRONISED = 5  # what adjtimex then returns


@dataclass(frozen=True)
class Diagnosis:
    topic: str
    verdict: Literal["ok", "warning", "failed"]
    text: str
    next: str = ""


def examine(home: Home) -> Iterator[Diagnosis]:
    status, frozen = None, ""
    try:
        status = client.ask(home, GetStatus())
    except (FactoryFrozen, OtherVersion) as error:
        frozen = str(error)
    except FactoryDown:
        pass
    try:
        settings = sites.pool_settings(home)
    except GlidepoolError as error:
        yield Diagnosis("settings", "failed", str(error), "Mend the file, then: glidepool doctor")
    else:
        yield Diagnosis(
            "settings",
            "ok",
            str(home.settings) if home.settings.exists() else "none; the defaults hold",
        )
        yield _runtime(home, settings)
        yield from _ports(home, settings, status is not None or bool(frozen))
        yield from _ledger(home, settings)
        yield from _credentials(settings)
        yield from _sites(settings, status)
    yield _clock(home)
    yield _disk(home)
    if frozen:
        yield Diagnosis("daemons", "failed", frozen, "Jobs carry on meanwhile.")
    else:
        yield from _daemons(home, status)
    yield from _concerns(status) if status else ()


def _concerns(status: Status) -> Iterator[Diagnosis]:
    """All that `status` lists, less what has been examined here at first hand."""
    for concern in attention.concerns(status):
        if concern.topic not in ("settings", "daemons", "disk"):
            verdict: Literal["failed", "warning"] = "failed" if concern.grave else "warning"
            yield Diagnosis(concern.topic, verdict, concern.text, concern.next)


def _runtime(home: Home, settings: Settings) -> Diagnosis:
    named = settings.pool.htcondor
    if named and "://" not in named and not os.access(named, os.R_OK):
        return Diagnosis(
            "runtime", "failed", f"cannot read {named}", "Correct or remove pool.htcondor."
        )
    if not runtime.is_current(home.runtime, named):
        return Diagnosis(
            "runtime",
            "warning",
            "HTCondor is not in the pool yet",
            "glidepool up finds or fetches it.",
        )
    try:
        version = runtime.check(home.runtime)
    except GlidepoolError as error:
        return Diagnosis(
            "runtime",
            "failed",
            str(error),
            f"Run glidepool down, delete {home.runtime}, and run up.",
        )
    return Diagnosis("runtime", "ok", f"HTCondor {version}")


def _ports(home: Home, settings: Settings, factory_runs: bool) -> Iterator[Diagnosis]:
    chosen, keys = identity.choose(home, settings.pool), ["port"] * (not settings.pool.existing)
    ports = {key: getattr(chosen, key) for key in (*keys, "gateway_port", "payload_port")}
    try:
        ip = config.resolve(chosen.address)
        for key, port in ports.items():
            if daemons.master(home) if key == "port" else factory_runs:
                socket.create_connection((ip, port), timeout=5).close()
            else:
                daemons.require_free(ip, port, key)
        if settings.pool.metrics and not factory_runs:
            host, _, number = settings.pool.metrics.partition(":")
            daemons.require_free(config.resolve(host), int(number), "metrics")
    except GlidepoolError as error:
        yield Diagnosis("ports", "failed", str(error), "Then: glidepool up")
    except OSError as error:
        text = f"nothing answers on {ip}:{port} ({error.strerror or error})"
        yield Diagnosis(
            "ports",
            "failed",
            text,
            "If the settings have changed: glidepool down, then glidepool up",
        )
    else:
        named = ", ".join(map(str, ports.values())) if home.identity.exists() else "three ports"
        yield Diagnosis(
            "ports", "ok", f"{named} on {ip} {'answer' if factory_runs else 'can be used'}"
        )
    if far := sites.out_of_reach(settings):
        text = f"pilots at {', '.join(far)} can reach the pool only from this machine"
        yield Diagnosis(
            "ports", "warning", text, "Set address under [pool] to a name that their nodes reach."
        )


def _ledger(home: Home, settings: Settings) -> Iterator[Diagnosis]:
    """Where it is, and where the next `up` moves it."""
    known = identity.recall(home)
    for server in filter(
        database.is_server,
        dict.fromkeys([known.ledger if known else "", settings.pool.ledger or ""]),
    ):
        try:
            with database.reading(server):
                pass
        except GlidepoolError as error:
            step = (
                "Start its server, or mend ~/.pgpass. If it is gone for good, see docs/recovery.md."
            )
            yield Diagnosis("ledger", "failed", str(error), step)
        else:
            yield Diagnosis("ledger", "ok", f"{server} answers")


def _credentials(settings: Settings) -> Iterator[Diagnosis]:
    if not (used := sites.credentials_used(settings)):
        yield Diagnosis("credentials", "ok", "no site needs one")
    for name, path, renew in used:
        credential, step = (
            Credential(path, None, 0),
            "Write a new one to that file; it is read at once.",
        )
        step = f"The factory renews it; try that by hand: {renew}" if renew else step
        try:
            warning = credential.tend()
        except GlidepoolError as error:
            yield Diagnosis("credentials", "failed", f"{name}: {error}", step)
        else:
            left = (
                f"for {units.duration(credential.end - time.time())}"
                if credential.end < 1e11
                else "with no end"
            )
            verdict: Any = "warning" if warning else "ok"
            yield Diagnosis(
                "credentials",
                verdict,
                f"{name}: {warning or f'{path} holds {left}'}",
                step * bool(warning),
            )


def _sites(settings: Settings, status: Status | None) -> Iterator[Diagnosis]:
    if not settings.sites and not status:
        yield Diagnosis(
            "sites",
            "failed",
            "there is none, so no job will run",
            "Add a [sites.NAME] to the settings.",
        )
    seen = {site["name"]: site for site in status["sites"]} if status else {}
    for name, site in settings.sites.items():
        command = getattr(sites.adapter(site.kind), "submit_command", "")
        if command and not getattr(site, "ssh", None) and not shutil.which(command):
            step = "Run the pool where that command is, or name such a machine as the site's ssh."
            yield Diagnosis("sites", "failed", f"{name}: there is no {command} on the PATH", step)
        elif name not in seen or not any(attention.of_site(seen[name])):
            state = (
                "takes pilots" if name in seen else "has no fault that shows without the factory"
            )
            yield Diagnosis(
                "sites", "ok", f"{name} {state}", f"To try it: glidepool site test {name}"
            )


def _clock(home: Home) -> Diagnosis:
    """Sites refuse credentials from a clock that is off, and pilots refuse a pool that is."""
    step = "Have it set by NTP, as with: timedatectl set-ntp true"
    written = files.stamp(home.factory_log)
    if written and (ahead := written[0] / 1e9 - time.time()) > 60:
        return Diagnosis(
            "clock",
            "failed",
            f"it is {units.duration(ahead)} before the factory's last words",
            step,
        )
    if ctypes.CDLL(None).adjtimex(ctypes.create_string_buffer(512)) == _UNSYNCHRONISED:
        return Diagnosis("clock", "warning", "nothing keeps it right", step)
    return Diagnosis("clock", "ok", time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime()))


def _disk(home: Home) -> Diagnosis:
    free = (
        shutil.disk_usage(
            next(path for path in (home.path, *home.path.parents) if path.exists())
        ).free
        >> 20
    )
    text = f"{units.size(free)} free for {home.path}"
    if free >= attention.LOW_DISK:
        return Diagnosis("disk", "ok", text)
    step = "Make room there, or take the pool down and move it with $GLIDEPOOL_HOME."
    return Diagnosis("disk", "failed" if free < FULL_DISK else "warning", text, step)


def _daemons(home: Home, status: Status | None) -> Iterator[Diagnosis]:
    if not status:
        text = (
            "HTCondor runs, but the factory does not"
            if daemons.master(home)
            else "the pool is not running"
        )
        step = "Start it with: glidepool up"
        if supervisor.find(home) and (words := supervisor.last_words(home)):
            text, step = f"the factory has ended: {words}", "It is started again within a minute."
        yield Diagnosis("daemons", "failed", text, step)
    elif problems := [
        text for part, text in attention.problems(status) if part is not Part.SETTINGS
    ]:
        step = f"See {home.factory_log} and {home.condor / 'log'}."
        yield from (Diagnosis("daemons", "failed", text, step) for text in problems)
    elif not status["feeds"] and (silence := _schedd_problem(home)):
        yield Diagnosis(
            "daemons",
            "failed",
            silence,
            f"A large submission may hold it up. If not, see {home.condor}/log.",
        )
    elif not status["feeds"] and not daemons.receiver_runs(home):
        text = "the receiver of results does not run, so no job can end"
        yield Diagnosis(
            "daemons", "failed", text, f"See MasterLog and ReceiverLog in {home.condor}/log."
        )
    else:
        yield Diagnosis("daemons", "ok", "the factory and HTCondor answer")


def _schedd_problem(home: Home) -> str:
    try:
        Tools(home).run("condor_q", "-totals", "-constraint", "false", timeout=15)
    except GlidepoolError as error:
        return f"the schedd does not answer: {error}"
    return ""
