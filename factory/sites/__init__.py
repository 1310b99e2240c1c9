"""The kinds of site, and the settings read with each kind's own keys."""

import re
from functools import cache, partial
from importlib.metadata import EntryPoints, entry_points
from pathlib import Path

from glidepool.factory.sites.adapter import Adapter
from glidepool.factory.sites.credentials import Credential
from glidepool.factory.sites.local import this_machine
from glidepool.pool.errors import GlidepoolError
from glidepool.pool.home import Home
from glidepool.pool.settings import Settings, Site, parsing


def adapter(kind: str) -> type[Adapter]:
    found: type[Adapter] = _kinds()[kind].load()
    return found


def settings_text(path: Path) -> str:
    """With no file, a pool has one local site the size of this machine."""
    try:
        return path.read_text(encoding="utf-8-sig") if path.exists() else this_machine()
    except UnicodeDecodeError as error:
        raise GlidepoolError(f"{path}: not UTF-8 text; save it as UTF-8") from error


def parse_settings(text: str, origin: Path) -> Settings:
    return parsing.parse(text, {kind: partial(_keys, kind) for kind in _kinds().names}, str(origin))


def load_settings(path: Path) -> Settings:
    return parse_settings(settings_text(path), path)


def pool_settings(home: Home) -> Settings:
    require_settings(home)
    return load_settings(home.settings)


def require_settings(home: Home) -> None:
    """A file that has gone missing must not be taken for a pool that never had one."""
    if (
        not home.settings.exists()
        and home.good_settings.exists()
        and not _is_default(home.good_settings.read_text())
    ):
        raise GlidepoolError(
            f"{home.settings} is missing. Put it back; {home.good_settings} is a copy. "
            "For the default settings, delete that too"
        )


def _is_default(text: str) -> bool:
    """The numbers are the machine's, which may have changed since."""
    return re.sub(r"\d+", "", text) == re.sub(r"\d+", "", this_machine())


def doubts(settings: Settings) -> list[str]:
    """What is valid, and yet will not work as it stands."""
    found = ["with no [sites.NAME], no job will run"] * (not settings.sites)
    if far := out_of_reach(settings):
        found.append(
            f"until you set address under [pool], pilots at {', '.join(far)} work only on this machine"
        )
    for name, path, renew in credentials_used(settings):
        try:
            if not renew:
                Credential(path, None, 0).read()
        except GlidepoolError as error:
            found.append(f"{name}: {error}")
    return found


def out_of_reach(settings: Settings) -> list[str]:
    """The sites whose nodes may be other machines, while the pool listens only on loopback."""
    return [
        name
        for name, site in settings.sites.items()
        if site.kind != "local" and settings.pool.address == "127.0.0.1"
    ]


def credentials_used(settings: Settings) -> list[tuple[str, str, str | None]]:
    """Each one's site and file, and the command that renews it."""
    identities = (
        (name, identity) for name, site in settings.sites.items() for identity in site.identities()
    )
    named = (
        (name, getattr(i, "token", None) or getattr(i, "proxy", ""), getattr(i, "renew", None))
        for name, i in identities
    )
    return [row for row in dict.fromkeys(named) if row[1]]


def _keys(kind: str) -> type[Site]:
    return adapter(kind).Settings


@cache
def _kinds() -> EntryPoints:
    return entry_points(group="glidepool.sites")
