"""What a node is sent: the `sh` launcher that a site runs, and the program that this asks for."""

import json
import shlex
from functools import cache
from importlib import resources

import jinja2

from glidepool.pool.identity import Identity
from glidepool.pool.ledger.records import Pilot
from glidepool.pool.security.keys import Keys
from glidepool.pool.settings import Site

PYTHONS = ("python3", "/usr/bin/python3", *(f"python3.{minor}" for minor in range(14, 8, -1)))

_templates = jinja2.Environment(
    loader=jinja2.PackageLoader("glidepool.factory.pilots", "."),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    keep_trailing_newline=True,
)
_templates.filters["shell"] = shlex.quote


def script(pilot: Pilot, site: Site, identity: Identity, keys: Keys) -> str:
    """The launcher for one pilot. It holds that pilot's secret."""
    ticket = {
        "address": identity.address,
        "port": identity.gateway_port,
        "certificate": keys.certificate.read_text(),
        "tag": pilot.tag,
        "secret": keys.secret(pilot.tag),
        # This is long enough for a factory to restart, and short enough for the pilot to explain
        # itself before it is removed.
        "patience": site.enrol_timeout / 3,
    }
    return _templates.get_template("launcher.sh.j2").render(
        tag=pilot.tag,
        vo=pilot.vo,
        address=identity.address,
        environment=site.environment,
        pythons=[site.python] if site.python else PYTHONS,
        bootstrap=program()["pilot.bootstrap"],
        ticket=ascii(json.dumps(ticket)),
    )


@cache
def program() -> dict[str, str]:
    """The source of each of the pilot's modules, by the name under which a node imports it."""
    sources = {}
    for file in resources.files("glidepool.pilot").iterdir():
        if file.name.endswith(".py"):
            module = f"pilot.{file.name.removesuffix('.py')}".removesuffix(".__init__")
            sources[module] = file.read_text("utf-8")
    return sources
