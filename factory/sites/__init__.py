"""The kinds of site, and the settings read with each kind's own keys."""

import re
from contextlib import suppress
from functools import cache, partial
from importlib.metadata import EntryPoints, entry_points
from pathlib import Path
from typing import NamedTuple

from glidepool.factory.sites.adapter import Adapter
from glidepool.factory.sites.credentials import Credential
from glidepool.factory.sites.local import this_machine
from glidepool.pool import network
from glidepool.pool.errors import GlidepoolError
from glidepool.pool.home import Home
from glidepool.pool.settings import Settings, Site, parsing


class CredentialUse(NamedTuple):
    """A token or proxy that a site's settings name."""

    site: str
    path: str
    renew: str | None
    """The command that renews it."""


def adapter(kind: str) -> type[Adapter]:
    found: type[Adapter] = _kinds()[kind].load()
    return found


def settings_text(path: Path) -> str:
    """The file's text. With no file, a pool has one local site the size of this machine."""
    try:
        return path.read_text(encoding="utf-8-sig") if path.exists() else this_machine()
    except UnicodeDecodeError as error:
        raise GlidepoolError(f"{path}: not UTF-8 text; save it as UTF-8") from error


def parse_settings(text: str, origin: Path) -> Settings:
    kinds = {kind: partial(_settings_class, kind) for kind in _kinds().names}
    return parsing.parse(text, kinds, str(origin))


def load_settings(path: Path) -> Settings:
    return parse_settings(settings_text(path), path)


def pool_settings(home: Home) -> Settings:
    require_settings(home)
    return load_settings(home.settings)


def require_settings(home: Home) -> None:
    """Raise if the settings have gone missing, lest the pool be taken for one that had none."""
    if home.settings.exists() or not home.good_settings.exists():
        return
    if not _is_default(home.good_settings.read_text()):
        raise GlidepoolError(
            f"{home.settings} is missing. Put it back; {home.good_settings} is a copy. "
            "For the default settings, delete that too"
        )


def _is_default(text: str) -> bool:
    """Whether these are the default settings, but for the machine's size, which may change."""
    return re.sub(r"\d+", "", text) == re.sub(r"\d+", "", this_machine())


def doubts(settings: Settings) -> list[str]:
    """What is valid, and yet will not work as it stands."""
    found = []
    if not settings.sites:
        found.append("with no [sites.NAME], no job will run")
    if far := out_of_reach(settings):
        found.append(
            "until you set address under [pool] to one that is not loopback, "
            f"pilots at {', '.join(far)} work only on this machine"
        )
    for used in credentials_used(settings):
        if used.renew:
            continue
        try:
            Credential(used.path, None, 0).read()
        except GlidepoolError as error:
            found.append(f"{used.site}: {error}")
    return found


def out_of_reach(settings: Settings) -> list[str]:
    """The sites whose nodes may be other machines, while the pool's address is loopback.

    A machine's own name often is: Debian and Ubuntu give it 127.0.1.1.
    """
    far = [name for name, site in settings.sites.items() if not site.is_this_machine]
    with suppress(GlidepoolError):  # starting the pool reports a name that leads nowhere
        if far and network.resolve(settings.pool.address, "pool.address")[0].is_loopback:
            return far
    return []


def credentials_used(settings: Settings) -> list[CredentialUse]:
    """Each site's credentials, without repeats."""
    used = []
    for name, site in settings.sites.items():
        for identity in site.identities():
            # Only some kinds of site have these keys.
            if path := getattr(identity, "token", None) or getattr(identity, "proxy", ""):
                used.append(CredentialUse(name, path, getattr(identity, "renew", None)))
    return list(dict.fromkeys(used))


def _settings_class(kind: str) -> type[Site]:
    return adapter(kind).Settings


@cache
def _kinds() -> EntryPoints:
    return entry_points(group="glidepool.sites")
