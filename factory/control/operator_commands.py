"""What the operator can tell a running factory to do."""

import pwd
import re
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import Any

from glidepool.factory import key_rotation
from glidepool.factory.control import node_list
from glidepool.factory.cycle import Factory
from glidepool.factory.snapshots import builder
from glidepool.pool import clock
from glidepool.pool.errors import GlidepoolError
from glidepool.pool.ledger.records import Ban, Ground, Origin, Pilot, State
from glidepool.pool.security import unix_accounts, user_tokens
from glidepool.pool.settings import nearest


class Orders:
    def __init__(self, factory: Factory) -> None:
        self._factory = factory

    def pause(self, site: str, reason: str, drain: bool) -> None:
        factory = self._factory
        self._factory.settings.site(site)
        factory.ledger.set_pause(site, reason)
        if drain:
            factory.dismiss(factory.ledger.live(site), "its site was paused")
        factory.wake.set()

    def resume(self, site: str) -> None:
        self._factory.settings.site(site)
        self._factory.ledger.set_pause(site, None)
        self._factory.crew.recover(site)
        self._factory.wake.set()

    def start_probe(self, site: str, vo: str | None, node: str | None) -> str:
        pilot = replace(self._pilot(site, vo, None, Origin.PROBE), node=node)
        if node is not None:
            if not self._factory.crew.worker(site).adapter.excludes_nodes:
                raise GlidepoolError(f"{site} chooses its nodes itself. Unban {node}: the next pilot there checks it")
            if (site, node) not in (known := node_list.known(self._factory)):
                names = [name for at, name in known if at == site]
                raise GlidepoolError(f"no pilot has been on a node {node!r} at {site}; {nearest(node, names)}")
        self._factory.ledger.add([pilot])
        return pilot.tag

    def probe(self, site: str, tag: str) -> dict[str, Any]:
        ledger = self._factory.ledger
        pilot = ledger.get(tag) or next((pilot for pilot in ledger.recent(site) if pilot.tag == tag), None)
        if not pilot:
            raise GlidepoolError(f"there is no pilot {tag} at {site}")
        progress = self._factory.probes.progress(pilot)
        unlisted = self._factory.crew.of(pilot).standing.unlisted
        if pilot.state is State.SUBMITTING and pilot.detail and unlisted:
            # The site neither takes it nor can say whether it did. That may stay so, and is answer enough.
            progress |= {"over": True, "problem": pilot.detail}
        return progress | {"note": pilot.detail or unlisted}

    def stop_probe(self, tag: str) -> None:
        if pilot := self._factory.ledger.get(tag):
            self._factory.dismiss([pilot], "its test was stopped")

    def launcher(self, site: str, vo: str | None, cores: int | None) -> str:
        pilot = replace(self._pilot(site, vo, cores, Origin.HAND), site_id="by hand")
        self._factory.ledger.add([pilot])
        return self._factory.request(pilot).launcher

    def ban(self, nodes: str, site: str | None, user: str | None, reason: str, seconds: float | None) -> list[str]:
        """Returns the known nodes that it covers."""
        site, nodes = _place(site, nodes)
        if not re.fullmatch(r"[\w.*?\[\]!-]{1,253}", nodes, re.ASCII):
            raise GlidepoolError(f"{nodes!r} is not a node's name, or a pattern such as 'wn0[1-4]*'")
        if site and site not in node_list.sites(self._factory):
            self._factory.settings.site(site)
        if seconds is not None and not 0 < seconds < 1e9:
            raise GlidepoolError("a ban lasts a moment or more, and for a permanent one give no time")
        known = [(at, name) for at, name in node_list.known(self._factory) if site in (None, at)]
        covered = sorted(f"{at}/{name}" for at, name in known if fnmatchcase(name, nodes))
        if not covered:
            self._refuse_a_slip(nodes, [name for _, name in known])
        now = clock.now()
        until = now + seconds if seconds else None
        self._factory.health.impose(
            Ban(site or "*", nodes, user or "", Ground.OPERATOR, reason or "by hand", now, until)
        )
        return covered

    def _refuse_a_slip(self, nodes: str, known: list[str]) -> None:
        """A node that no pilot has seen yet may be banned ahead, but these names were meant otherwise."""
        if nodes in self._factory.settings.sites:
            raise GlidepoolError(f"no known node matches {nodes!r}, which is a site. See: glidepool site pause {nodes}")
        if alike := [name for name in known if fnmatchcase(name.lower(), nodes.lower())]:
            raise GlidepoolError(f"no known node matches {nodes!r}; did you mean {alike[0]!r}? Capitals count")

    def unban(self, nodes: str, site: str | None, exact: bool) -> int:
        site, nodes = _place(site, nodes)

        def at_site(ban: Ban) -> bool:
            return site is None or ban.site in (site, "*")

        def named(ban: Ban) -> bool:
            return (nodes == ban.nodes or (not exact and fnmatchcase(ban.nodes, nodes))) and at_site(ban)

        health = self._factory.health
        for name in () if exact else [site] if site else self._factory.settings.sites:
            if wider := [ban for ban in health.barriers.on(name, nodes) if not named(ban)]:
                raise GlidepoolError(f"{nodes} is banned by the pattern {wider[0].nodes!r}. Unban that.")
        lifted = [ban for ban in health.lift(named) if ban.holds(clock.now())]
        if not lifted:
            raise GlidepoolError(f"nothing named {nodes!r} is banned. See: glidepool node list")
        return len(lifted)

    def rotate_key(self) -> str:
        factory = self._factory
        name = key_rotation.rotate(factory.setup, factory.settings)
        factory.dismiss((pilot for pilot in factory.ledger.live() if pilot.granted), "the signing key was rotated")
        return name

    def issue_token(self, user: str | None, seconds: float) -> str:
        setup = self._factory.setup
        user = user or unix_accounts.person()
        if not setup.identity.shared and user != unix_accounts.person():
            raise GlidepoolError(f"this pool is private, so only {unix_accounts.person()} can have a token")
        if setup.identity.shared and not _is_account(user):
            raise GlidepoolError(f"name a user who has an account on this machine, or make one: useradd {user}")
        return user_tokens.issue(setup.home, setup.identity, user, seconds)

    def revoke_token(self, user: str | None) -> None:
        user_tokens.revoke(self._factory.setup.home, user or unix_accounts.person())

    def _pilot(self, name: str, vo: str | None, cores: int | None, origin: Origin) -> Pilot:
        site = self._factory.settings.site(name)
        served = list(site.vos or self._factory.settings.vos)
        if vo is None and origin is Origin.HAND and len(served) > 1:
            raise GlidepoolError(f"a pilot serves one VO. Name it with --vo: {', '.join(served)}")
        if vo not in (None, *served):
            raise GlidepoolError(f"{name} does not serve the VO {vo!r}; {nearest(str(vo), served)}")
        size = cores or (max if origin is Origin.HAND else min)(site.cores)
        pilot = self._factory.new_pilot(name, vo or served[0], builder.asked(site, size), origin)
        return replace(pilot, walltime=site.walltime)


def _place(site: str | None, nodes: str) -> tuple[str | None, str]:
    """Messages name a node as "site/node", so it may be typed that way."""
    prefix, slash, name = nodes.partition("/")
    return (prefix, name) if slash and site in (None, prefix) else (site, nodes)


def _is_account(user: str) -> bool:
    try:
        return pwd.getpwnam(user).pw_uid != 0
    except KeyError:
        return False
