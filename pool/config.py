"""Writing the configuration of HTCondor's daemons: the pool's own, and each pilot's startd."""

import socket
from collections import defaultdict
from collections.abc import Mapping

import classad2
import jinja2

from glidepool.pool import files, owner
from glidepool.pool.errors import GlidepoolError
from glidepool.pool.home import Home
from glidepool.pool.identity import Identity
from glidepool.pool.keys import KEY_NAME, Keys
from glidepool.pool.settings import Settings
from glidepool.pool.slots import START, Slot

WALLTIME_CUTS = 3  # how often a job may outlive its pilot before it is held

_templates = jinja2.Environment(
    loader=jinja2.PackageLoader("glidepool.pool"),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    keep_trailing_newline=True,
)
_templates.filters["macro"] = lambda text: str(text).replace("$", "$(DOLLAR)")
_templates.filters["quote"] = lambda text: classad2.quote(text).replace("$", "$(DOLLAR)")


def write(home: Home, settings: Settings, identity: Identity, keys: Keys) -> bool:
    """Bring HTCondor's folder up to date, and say whether its configuration changed."""
    for name in ("log", "spool", "lock", "execute", "config.d"):
        (home.condor / name).mkdir(mode=0o755, exist_ok=True)
    (home.condor / "barred").touch()
    token = home.condor / "tokens.d" / owner.account()
    if not token.exists():
        token.parent.mkdir(mode=0o700, exist_ok=True)
        files.write(token, keys.token(f"{owner.account()}@{identity.name}") + "\n", 0o600)
    members = defaultdict(list)
    for name, vo in settings.vos.items():
        for user in vo.users:
            members[user].append(name)
    text = _templates.get_template("condor_config.j2").render(
        home=home,
        settings=settings,
        identity=identity,
        ip=resolve(identity.address),
        key_name=KEY_NAME,
        account=owner.account(),
        person=owner.person(),
        members=members,
        cuts=WALLTIME_CUTS,
    )
    return files.write(home.condor_config, text)


def startd(slot: Slot, identity: Identity, environment: Mapping[str, str], vacate_time: int) -> str:
    """The configuration of one pilot's startd."""
    quoted = (value.replace("'", "''").replace('"', '""') for value in environment.values())
    return _templates.get_template("startd.j2").render(
        slot=slot,
        identity=identity,
        attributes=slot.attributes(),
        start=START,
        environment=" ".join(f"{name}='{value}'" for name, value in zip(environment, quoted, strict=True)),
        vacate_time=vacate_time,
    )


def resolve(address: str) -> str:
    try:
        return socket.gethostbyname(address)
    except OSError as error:
        raise GlidepoolError(f"pool.address: cannot find the address of {address}: {error.strerror}") from error
