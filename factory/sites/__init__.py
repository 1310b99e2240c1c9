"""The kinds of site, and the settings read with each kind's own keys."""

from functools import cache, partial
from importlib.metadata import EntryPoints, entry_points
from pathlib import Path

from glidepool.factory.sites.adapter import Adapter
from glidepool.factory.sites.credentials import Credential
from glidepool.factory.sites.local import this_machine
from glidepool.pool import settings
from glidepool.pool.errors import GlidepoolError
from glidepool.pool.settings import Settings, Site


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
    return settings.parse(text, {kind: partial(_keys, kind) for kind in _kinds().names}, str(origin))


def load_settings(path: Path) -> Settings:
    return parse_settings(settings_text(path), path)


def doubts(settings: Settings) -> list[str]:
    """What is valid, and yet will not work as it stands."""
    found = ["with no [sites.NAME], no job will run"] * (not settings.sites)
    far = [name for name, site in settings.sites.items() if site.kind != "local"]
    if far and settings.pool.address == "127.0.0.1":
        found.append(f"until you set address under [pool], pilots at {', '.join(far)} work only on this machine")
    for name, site in settings.sites.items():
        for identity in site.identities():
            path = getattr(identity, "token", None) or getattr(identity, "proxy", None)
            try:
                if path and not getattr(identity, "renew", None):
                    Credential(path, None, site.timeout).read()
            except GlidepoolError as error:
                found.append(f"{name}: {error}")
    return found


def _keys(kind: str) -> type[Site]:
    return adapter(kind).Settings


@cache
def _kinds() -> EntryPoints:
    return entry_points(group="glidepool.sites")
