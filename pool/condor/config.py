"""Writing the configuration of HTCondor's daemons: the pool's own, and each pilot's startd."""

import sys
import zlib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from urllib.parse import quote

import classad2
import jinja2

import glidepool
from glidepool.pilot import environment as job_environment
from glidepool.pilot import protocol, wrapper_setup
from glidepool.pool import files, network
from glidepool.pool.condor import daemons, hold_codes, limits, priorities, submit_dialects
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
# Seconds for which a user keeps a core, from job to job, before it is offered to all. Each offer
# leaves the core idle for a moment.
CLAIM = 60
SHORT_CLAIM = 1
QUICK_FAILURE = 600  # seconds; running such a job once more costs little
# The attributes of a job that tell a starter to run programs or touch files for it.
GUARDED = (
    *("PreCmd", "PostCmd", "TransferPlugins", "ToolDaemonCmd"),
    *("ShouldTransferFiles", "TransferContainer"),
    *("In", "Out", "Err", "TransferIn", "TransferOut", "TransferErr"),
    *("TransferInput", "TransferOutput", "TransferCheckpoint", "TransferOutputRemaps"),
    *("OutputDestination", "CheckpointDestination"),
)


def _macro(value: object) -> str:
    """Text in which HTCondor's configuration finds no macro to expand."""
    return str(value).replace("$", "$(DOLLAR)")


def _quote(text: str) -> str:
    """A ClassAd string, as a configuration file must spell it."""
    return _macro(classad2.quote(text))


def _argument(value: object) -> str:
    """One word of a program's arguments, in HTCondor's quoting."""
    escaped = _macro(value).replace("'", "''")
    return f"'{escaped}'"


def _one_line(text: str) -> str:
    """An expression that a template spreads over several lines, as the one that HTCondor needs."""
    return " ".join(line.strip() for line in text.strip().splitlines())


_templates = jinja2.Environment(
    loader=jinja2.PackageLoader("glidepool.pool.condor"),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    keep_trailing_newline=True,
)
_templates.filters.update(macro=_macro, quote=_quote, argument=_argument, one_line=_one_line)


def write(home: Home, settings: Settings, identity: Identity, keys: Keys) -> bool:
    """Bring HTCondor's folder up to date, and say whether its configuration changed."""
    for name in ("log", "spool", "lock", "execute", "config.d"):
        (home.condor / name).mkdir(exist_ok=True)
        (home.condor / name).chmod(0o755)
    if not (home.condor / "barred").exists():
        files.write(home.condor / "barred", "")
    _write_token(home, identity, keys)
    if identity.has_several_users:
        files.write(home.condor / unix_accounts.AS_CALLER, "")
    if identity.feeds_existing_pool:
        template = "existing_pool_client.j2"
    else:
        _write_file_programs(home, identity.shared)
        _write_public_address(home, identity)
        template = "condor_config.j2"
    open_files = limits.open_files_for_daemons(home, settings)
    text = _render(template, home, settings, identity, key=keys.signing_key, open_files=open_files)
    return files.write(home.condor_config, text)


def _write_token(home: Home, identity: Identity, keys: Keys) -> None:
    """Give our daemons and tools a token made with the current key, in the place of any other."""
    folder = home.condor / "tokens.d"
    folder.mkdir(mode=0o700, exist_ok=True)
    if identity.feeds_existing_pool:
        token = keys.token(_factory(identity), ["READ", "ADVERTISE_STARTD", "ADVERTISE_SCHEDD"])
        files.write(home.condor / daemons.FEEDS, "")
    else:
        account = "condor" if identity.shared else unix_accounts.account()
        token = keys.token(f"{account}@{identity.name}")
    current = folder / keys.signing_key.name
    if not current.exists():
        files.write(current, token + "\n", 0o600)
        for outdated in set(folder.iterdir()) - {current}:
            outdated.unlink()


def _write_public_address(home: Home, identity: Identity) -> None:
    """Write the address that daemons give as theirs, where it is not the one that they listen on.

    It is in HTCondor's notation: the addresses for all, and one for its own private network.
    """
    addresses, port = identity.addresses, identity.port
    file = home.condor / "public_address"
    if not addresses.differs_inside:
        file.unlink(missing_ok=True)
        return
    public = [network.host_port(ip, port) for ip in addresses.public]
    inside = f"<{network.host_port(addresses.inside[0], port)}>"
    fields = [
        f"PrivAddr={quote(inside, safe=':[]')}",
        f"PrivNet={identity.name}",
        "addrs=" + "+".join(public).replace(":", "-"),
        f"alias={identity.name}",
        "noUDP",
    ]
    files.write(file, f'MyAddress = "<{public[0]}?{"&".join(fields)}>"\n')


def _write_file_programs(home: Home, shared: bool) -> None:
    """Write the programs that HTCondor runs for tasks' files, and make the folders that they use.

    In a shared pool any user may add to those folders.
    """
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
    import_root = str(Path(glidepool.__file__).parents[1])
    for name, paths in calls.items():
        arguments = [str(path) for path in paths]
        lines = [
            "import sys",
            f"sys.path.append({import_root!r})",
            f"from glidepool.pool.task_files.{name} import main",
            f"main(*{arguments!r})",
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
    """The configuration of a schedd that only holds one site's pilots for the gridmanager."""
    return _templates.get_template("gridmanager.j2").render(home=home, account=account)


def _factory(identity: Identity) -> str:
    """The name by which an existing pool knows the factory that feeds it."""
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
        host_port=network.host_port,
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
        holds_at_node=str(set(hold_codes.AT_NODE)),
        guarded=GUARDED,
        deferred=job_environment.DEFERRED,
        deferred_variables=job_environment.DEFERRED_VARIABLES,
        python=Path(sys.executable).resolve(),
        **more,
    )


def startd(
    slot: Slot,
    identity: Identity,
    environment: Mapping[str, str],
    vacate_time: int,
    is_inside: bool = False,
) -> str:
    """The configuration of one pilot's startd. With `is_inside` it calls no public address."""
    quoted = {
        name: value.replace("'", "''").replace('"', '""') for name, value in environment.items()
    }
    return _templates.get_template("startd.j2").render(
        slot=slot,
        identity=identity,
        collector_port=network.split(identity.collector_address, default_port=9618)[1],
        is_inside=is_inside,
        attributes=slot.attributes(),
        start=START,
        environment=quoted,
        vacate_time=vacate_time,
        hold_codes=hold_codes,
        wrapper=wrapper_setup.WRAPPER,
        cores_variable=job_environment.CORES,
    )


def orders(barred: Sequence[str], reserved: Width, changing_hands: bool) -> str:
    """The part of a startd's configuration that the factory changes while the pilot runs.

    It says which users are turned down, how wide a job must be, and how long a claim lasts.
    """
    return (
        f"GlidepoolBarred = {_quote(','.join(barred))}\n"
        f"GlidepoolReservedCores = {reserved.cores}\n"
        f"GlidepoolReservedMemory = {reserved.memory}\n"
        f"CLAIM_WORKLIFE = {SHORT_CLAIM if changing_hands else CLAIM}\n"
    )


def limit_name(vo: str, group: str) -> str:
    """The name of a group's concurrency limit, a digest since HTCondor allows few characters."""
    return f"glidepool_{zlib.crc32(f'{vo}.{group}'.encode()):08x}"
