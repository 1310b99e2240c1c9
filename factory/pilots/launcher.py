"""What a node is sent: the `sh` launcher that a site runs, and the program that this asks for."""

import base64
import hashlib
import json
import math
import platform
import re
import shlex
from collections.abc import Mapping
from functools import cache
from importlib import resources
from pathlib import PurePosixPath
from typing import NamedTuple

import jinja2
from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from glidepool.factory.pilots import route
from glidepool.pilot import own_python, payload, scratch
from glidepool.pool import network
from glidepool.pool.identity import Identity
from glidepool.pool.ledger.records import Pilot
from glidepool.pool.security.keys import Keys
from glidepool.pool.settings import Site

PYTHONS = ("python3", "/usr/bin/python3", *(f"python3.{minor}" for minor in range(14, 8, -1)))
# These are too old to run a pilot, but can fetch the pool's Python. Every EL8 has the first.
OLD_PYTHONS = ("/usr/libexec/platform-python", "python3.8", "python3.7", "python3.6", "python")
PYTHON_PATH = "/python"
"""Where queued launchers ask the gateway for the script that installs the pool's Python."""


class _Pins(NamedTuple):
    """The SHA-256 digests by which a launcher knows the gateway before it has a Python of ours."""

    certificate: str
    key: str
    """In base 64, as curl takes it."""


def _expanding(text: str) -> str:
    """One word of shell, in which only $VARIABLES act. One that is not set stays as it is."""
    parts = re.split(r"\$([A-Za-z_]\w*|\{[A-Za-z_]\w*\})", text, flags=re.ASCII)
    word = shlex.quote(parts[0])
    for variable, after in zip(parts[1::2], parts[2::2], strict=True):
        name = variable.strip("{}")
        word += f'"${{{name}-\\${name}}}"{shlex.quote(after)}'
    return word


_templates = jinja2.Environment(
    loader=jinja2.PackageLoader("glidepool.factory.pilots", "."),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    keep_trailing_newline=True,
)
_templates.filters["shell"] = shlex.quote
_templates.filters["expanding"] = _expanding


def script(pilot: Pilot, site: Site, identity: Identity, keys: Keys) -> str:
    """The launcher for one pilot. It holds that pilot's secret."""
    host = route.of(pilot, site, identity).host
    certificate = keys.certificate.read_text()
    # This is long enough for a factory to restart, and short enough for the pilot to explain itself
    # before it is removed.
    patience = site.enrol_timeout / 3
    ticket = {
        "address": host,
        "port": identity.gateway_port,
        "certificate": certificate,
        "tag": pilot.tag,
        "secret": keys.secret(pilot.tag),
        "patience": patience,
    }
    pythons = [site.python] if site.python else PYTHONS
    return _templates.get_template("launcher.sh.j2").render(
        tag=pilot.tag,
        vo=pilot.vo,
        address=host,
        environment=site.environment,
        pythons=pythons,
        fetchers=dict.fromkeys([*pythons, *PYTHONS, *OLD_PYTHONS]),
        host=network.in_url(host),
        port=identity.gateway_port,
        pins=_pins(certificate),
        python_path=PYTHON_PATH,
        patience=math.ceil(patience),
        scratch=site.scratch or "",
        cache=site.http_cache or "",
        bootstrap=program()["pilot.bootstrap"],
        ticket=ascii(json.dumps(ticket)),
    )


def _pins(pem: str) -> _Pins:
    certificate = x509.load_pem_x509_certificate(pem.encode())
    key = certificate.public_key().public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)
    return _Pins(
        certificate=hashlib.sha256(certificate.public_bytes(Encoding.DER)).hexdigest(),
        key=base64.b64encode(hashlib.sha256(key).digest()).decode(),
    )


def python_script(sizes: Mapping[str, int], digest: str, pieces: int, cache_port: int) -> str:
    """What a launcher runs to install the pool's Python, whose files have these sizes."""
    size = sum(sizes.values())
    return _templates.get_template("install_python.sh.j2").render(
        architecture=platform.machine(),
        sizes=sizes,
        size=size,
        # The archive and its files are both there for a moment.
        megabytes=2 * (size >> 20) + 4,
        folders=sorted({str(PurePosixPath(name).parent) for name in sizes} - {"."}),
        digest=digest,
        pieces=pieces,
        python_path=PYTHON_PATH,
        cache_port=cache_port,
        no_cache=payload.NO_CACHE,
        stall=payload.STALL,
        places=scratch.PLACES,
        lifeline=own_python.LIFELINE,
        loader=own_python.LOADER,
        script=own_python.SCRIPT,
        start=own_python.START,
    )


def failing_script(reason: str) -> str:
    """What a launcher is sent in the place of `python_script`, to end it with that reason."""
    return f"fail {shlex.quote(reason)}\n"


@cache
def program() -> dict[str, str]:
    """The source of each of the pilot's modules, by the name under which a node imports it."""
    sources = {}
    for file in resources.files("glidepool.pilot").iterdir():
        if file.name.endswith(".py"):
            module = f"pilot.{file.name.removesuffix('.py')}".removesuffix(".__init__")
            sources[module] = file.read_text("utf-8")
    return sources
