"""Writing the configuration of HTCondor's daemons: the pool's own, and each pilot's startd."""

import socket
import sys
import zlib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

import classad2
import jinja2

import glidepool
from glidepool.pilot import environment as job_environment
from glidepool.pilot import protocol, sandbox_setup
from glidepool.pool import files
from glidepool.pool.condor import daemons, hold_codes, priorities, submit_dialects
from glidepool.pool.condor.slots import START, Slot
from glidepool.pool.errors import GlidepoolError
from glidepool.pool.home import Home
from glidepool.pool.identity import Identity
from glidepool.pool.resources import Width
from glidepool.pool.security import unix_accounts
from glidepool.pool.security.keys import Keys
from glidepool.pool.settings import Settings
from glidepool.pool.task_files import store

WALLTIME_CUTS = 3  # how often a job may outlive its pilot before it is held
# Seconds for which a user keeps a core, from job to job, before it is offered to all. Each offer idles it for a moment.
CLAIM, SHORT_CLAIM = 60, 1
QUICK_FAILURE = 600  # seconds; running such a job once more costs little
# What tells a starter to touch files or run programs for a job.
GUARDED = (
    *(
        "PreCmd",
        "PostCmd",
        "TransferPlugins",
        "ToolDaemonCmd",
        "ShouldTransferFiles",
        "TransferContainer",
    ),
    *(
        "In",
        "Out",
        "Err",
        "TransferIn",
        "TransferOut",
        "TransferErr",
        "TransferInput",
        "TransferOutput",
    ),
    *("TransferCheckpoint", "TransferOutputRemaps", "OutputDestination", "CheckpointDestination"),
)


def _quote(text: str) -> str:
    return str(classad2.quote(text)).replace("$", "$(DOLLAR)")


_templates = jinja2.Environment(
    loader=jinja2.PackageLoader("glidepool.pool.condor"),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    keep_trailing_newline=True,
)
_templates.filters["macro"] = lambda text: str(text).replace("$", "$(DOLLAR)")
_templates.filters["quote"] = _quote
_templates.filters["argument"] = lambda text: (
    "'" + str(text).replace("'", "''").replace("$", "$(DOLLAR)") + "'"
)


def write(home: Home, settings: Settings, identity: Identity, keys: Keys) -> bool:
    """Bring HTCondor's folder up to date, and say whether its configuration changed."""
    for name in ("log", "spool", "lock", "execute", "config.d"):
        (home.condor / name).mkdir(exist_ok=True)
        (home.condor / name).chmod(0o755)
    if not (home.condor / "barred").exists():
        files.write(home.condor / "barred", "")
    (home.condor / "tokens.d").mkdir(mode=0o700, exist_ok=True)
    if identity.feeds_existing_pool:
        token = keys.token(_factory(identity), ["READ", "ADVERTISE_STARTD", "ADVERTISE_SCHEDD"])
        files.write(home.condor / daemons.FEEDS, "")
    else:
        token = keys.token(
            f"{'condor' if identity.shared else unix_accounts.account()}@{identity.name}"
        )
    ours = home.condor / f"tokens.d/{keys.signing_key.name}"
    if not ours.exists():
        files.write(ours, token + "\n", 0o600)
        for outdated in set(ours.parent.iterdir()) - {ours}:
            outdated.unlink()
    if identity.has_several_users:
        files.write(home.condor / unix_accounts.AS_CALLER, "")
    if not identity.feeds_existing_pool:
        _write_file_programs(home, identity.shared)
    template = "existing_pool_client.j2" if identity.feeds_existing_pool else "condor_config.j2"
    return files.write(
        home.condor_config, _render(template, home, settings, identity, key=keys.signing_key)
    )


def _write_file_programs(home: Home, shared: bool) -> None:
    """What HTCondor runs for tasks' files, and the folders that those use. In a shared pool any user adds to them."""
    if "," in str(home.path):
        raise GlidepoolError(
            f"HTCondor cannot send files from {home.path}: choose a $GLIDEPOOL_HOME with no comma"
        )
    for folder in (home.tasks, home.tasks / store.BELLS):
        folder.mkdir(exist_ok=True)
        folder.chmod(0o1733 if shared else 0o700)
    calls = {
        "hook": [home.tasks],
        "receiver": [home.tasks, home.runtime / "bin/condor_q", home.condor / "log/ReceiverLog"],
    }
    for name, arguments in calls.items():
        lines = [
            "import sys",
            f"sys.path.append({str(Path(glidepool.__file__).parents[1])!r})",
            f"from glidepool.pool.task_files.{name} import main",
            f"main(*{list(map(str, arguments))!r})",
        ]
        files.write(home.condor / f"{name}.py", "\n".join(lines) + "\n")


def for_existing_pool(home: Home, settings: Settings, identity: Identity, keys: Keys) -> str:
    """What the administrator of an existing pool must add to it."""
    return _render(
        "existing_pool_admin.j2",
        home,
        settings,
        identity,
        key=keys.signing_key,
        factory=_factory(identity),
    )


def gridmanager(home: Home, account: str) -> str:
    return _templates.get_template("gridmanager.j2").render(home=home, account=account)


def _factory(identity: Identity) -> str:
    return f"factory@{identity.name}"


def _render(
    template: str, home: Home, settings: Settings, identity: Identity, **more: object
) -> str:
    members = defaultdict(list)
    for name, vo in settings.vos.items():
        for user in vo.users:
            members[user].append(name)
    return _templates.get_template(template).render(
        home=home,
        settings=settings,
        identity=identity,
        ip=resolve(identity.address),
        account=unix_accounts.account(),
        person=unix_accounts.person(),
        service=unix_accounts.service_account() if identity.shared else None,
        stand_in=unix_accounts.STAND_IN,
        members=members,
        dialects=submit_dialects,
        hold_codes=hold_codes,
        protocol=protocol.VERSION,
        limit_name=limit_name,
        default_factor=priorities.factor(priorities.NEWCOMER),
        cuts=WALLTIME_CUTS,
        quick=QUICK_FAILURE,
        holds=str(set(hold_codes.AT_NODE)),
        guarded=GUARDED,
        deferred=job_environment.DEFERRED,
        deferred_variables=job_environment.DEFERRED_VARIABLES,
        python=Path(sys.executable).resolve(),
        **more,
    )


def startd(slot: Slot, identity: Identity, environment: Mapping[str, str], vacate_time: int) -> str:
    """The configuration of one pilot's startd."""
    quoted = (value.replace("'", "''").replace('"', '""') for value in environment.values())
    return _templates.get_template("startd.j2").render(
        slot=slot,
        identity=identity,
        attributes=slot.attributes(),
        start=START,
        environment=dict(zip(environment, quoted, strict=True)),
        vacate_time=vacate_time,
        hold_codes=hold_codes,
        wrapper=sandbox_setup.WRAPPER,
        cores_variable=job_environment.CORES,
    )


def orders(barred: Sequence[str], reserved: Width, changing_hands: bool) -> str:
    """The part of a startd's configuration that says whose jobs it turns down, which, and how soon."""
    return (
        f"GlidepoolBarred = {_quote(','.join(barred))}\n"
        f"GlidepoolReservedCores = {reserved.cores}\nGlidepoolReservedMemory = {reserved.memory}\n"
        f"CLAIM_WORKLIFE = {SHORT_CLAIM if changing_hands else CLAIM}\n"
    )


def limit_name(vo: str, group: str) -> str:
    """HTCondor allows fewer letters in the name of a concurrency limit than we do in these."""
    return f"glidepool_{zlib.crc32(f'{vo}.{group}'.encode()):08x}"


def resolve(address: str) -> str:
    try:
        return socket.gethostbyname(address)
    except OSError as error:
        raise GlidepoolError(
            f"pool.address: cannot find the address of {address}: {error.strerror}"
        ) from error
