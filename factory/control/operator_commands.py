"""What the operator can tell a running factory to do."""

import pwd
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase

from glidepool.factory import key_rotation
from glidepool.factory.control.node_list import NodeList
from glidepool.factory.health import node_report
from glidepool.factory.health.auto_ban import NodeHealth
from glidepool.factory.health.probes import Probes
from glidepool.factory.pilots import dispatch
from glidepool.factory.pilots.site_threads import SiteThreads
from glidepool.factory.planner import site_terms
from glidepool.factory.protocol import calls
from glidepool.factory.sites.adapter import Request
from glidepool.factory.state import FactoryState
from glidepool.pool import clock
from glidepool.pool.errors import GlidepoolError
from glidepool.pool.ledger.records import Ban, BanCause, Origin, Pilot, State
from glidepool.pool.ledger.store import Ledger
from glidepool.pool.places import SiteOrNode
from glidepool.pool.security import unix_accounts, user_tokens
from glidepool.pool.settings import nearest
from glidepool.pool.setup import Setup

_NODE_PATTERN = re.compile(r"[\w.*?\[\]!-]{1,253}", re.ASCII)


@dataclass(frozen=True)
class OperatorCommands:
    """The server has made sure that the caller is the operator."""

    setup: Setup
    state: FactoryState
    ledger: Ledger
    sites: SiteThreads
    health: NodeHealth
    probes: Probes
    nodes: NodeList
    request: Callable[[Pilot], Request]

    def handlers(self) -> list[Callable[..., object]]:
        return [
            *(self.pause, self.resume, self.launcher),
            *(self.start_probe, self.probe, self.stop_probe),
            *(self.ban, self.unban),
            *(self.rotate_key, self.issue_token, self.revoke_token),
        ]

    # ---- Sites

    def pause(self, call: calls.PauseSite) -> None:
        self.state.settings.site(call.site)  # or it raises
        self.ledger.set_pause(call.site, call.reason)
        if call.drain:
            dispatch.dismiss(self.ledger, self.ledger.live(call.site), "its site was paused")
        self.state.wake.set()

    def resume(self, call: calls.ResumeSite) -> None:
        self.state.settings.site(call.site)  # or it raises
        self.ledger.set_pause(call.site, None)
        self.sites.recover(call.site)
        self.state.wake.set()

    def launcher(self, call: calls.MakeLauncher) -> str:
        pilot = replace(
            self._new_pilot(call.site, call.vo, call.cores, Origin.HAND), site_id="by hand"
        )
        self.ledger.add([pilot])
        return self.request(pilot).launcher

    def start_probe(self, call: calls.StartProbe) -> str:
        pilot = replace(self._new_pilot(call.site, call.vo, None, Origin.PROBE), node=call.node)
        if call.node is not None:
            self._require_choosable(SiteOrNode(call.site, call.node))
        self.ledger.add([pilot])
        return pilot.tag

    def probe(self, call: calls.GetProbe) -> calls.ProbeProgress:
        pilot = next(
            (pilot for pilot in self.ledger.history(call.site) if pilot.tag == call.tag), None
        )
        if not pilot:
            raise GlidepoolError(f"there is no pilot {call.tag} at {call.site}")
        self.ledger.events.flush()  # so that whoever is told of its end finds the ban that follows, or is lifted
        progress = self.probes.progress(pilot)
        backoff = self.sites.of(pilot).backoff
        unlisted = backoff.unlisted
        if pilot.state is State.SUBMITTING and pilot.detail and unlisted:
            # The site neither takes it nor can say whether it did. That may stay so, and is answer enough.
            progress = replace(progress, is_over=True, problem=pilot.detail)
        site = self.state.settings.sites.get(pilot.site)
        if site and (facts := self.state.node_facts.get(pilot.tag)):
            findings = node_report.findings(facts, pilot, site, self.setup.identity)
            progress = replace(progress, facts=facts, findings=findings)
        note = pilot.detail or unlisted or backoff.full or "; ".join(backoff.delays)
        return replace(progress, note=note)

    def stop_probe(self, call: calls.StopProbe) -> None:
        if pilot := self.ledger.get(call.tag):
            dispatch.dismiss(self.ledger, [pilot], "its test was stopped")

    def _require_choosable(self, place: SiteOrNode) -> None:
        site, node = place
        if not self.sites.chooses_nodes(site):
            raise GlidepoolError(
                f"{site} chooses its nodes itself. Unban {node}: the next pilot there checks it"
            )
        known = self.nodes.known()
        if place not in known:
            names = [other.node for other in known if other.site == site]
            raise GlidepoolError(
                f"no pilot has been on a node {node!r} at {site}; {nearest(node, names)}"
            )

    def _new_pilot(self, name: str, vo: str | None, cores: int | None, origin: Origin) -> Pilot:
        """It asks for the site's whole walltime, even before a downtime."""
        settings = self.state.settings
        site = settings.site(name)
        served = list(site.vos or settings.vos)
        if vo is None and origin is Origin.HAND and len(served) > 1:
            raise GlidepoolError(f"a pilot serves one VO. Name it with --vo: {', '.join(served)}")
        if vo not in (None, *served):
            raise GlidepoolError(f"{name} does not serve the VO {vo!r}; {nearest(str(vo), served)}")
        usual_cores = max(site.cores) if origin is Origin.HAND else min(site.cores)
        asked = site_terms.asked(site, cores or usual_cores)
        pilot = dispatch.new_pilot(
            self.setup.identity, settings, name, vo or served[0], asked, origin
        )
        return replace(pilot, walltime=site.walltime)

    # ---- Nodes

    def ban(self, call: calls.BanNodes) -> list[str]:
        site, nodes = _site_and_nodes(call.site, call.nodes)
        if not _NODE_PATTERN.fullmatch(nodes):
            raise GlidepoolError(
                f"{nodes!r} is not a node's name, or a pattern such as 'wn0[1-4]*'"
            )
        if site and site not in self.nodes.site_names():
            self.state.settings.site(site)  # it raises, and names the nearest
        if call.seconds is not None and not 0 < call.seconds < 1e9:
            raise GlidepoolError(
                "a ban lasts a moment or more, and for a permanent one give no time"
            )
        known = [place for place in self.nodes.known() if site in (None, place.site)]
        covered = sorted(str(place) for place in known if fnmatchcase(place.node, nodes))
        if not covered:
            self._refuse_a_slip(nodes, [place.node for place in known])
        now = clock.now()
        until = now + call.seconds if call.seconds else None
        reason = call.reason or "by hand"
        self.health.impose(
            Ban(site or "*", nodes, call.user or "", BanCause.OPERATOR, reason, now, until)
        )
        return covered

    def unban(self, call: calls.UnbanNodes) -> int:
        site, nodes = _site_and_nodes(call.site, call.nodes)

        def is_named(ban: Ban) -> bool:
            is_at_site = site is None or ban.site in (site, "*")
            return is_at_site and (
                nodes == ban.nodes or (not call.exact and fnmatchcase(ban.nodes, nodes))
            )

        if not call.exact:
            names = [site] if site else list(self.state.settings.sites)
            covering = [ban for name in names for ban in self.health.bans.on(name, nodes)]
            if wider := [ban for ban in covering if not is_named(ban)]:
                raise GlidepoolError(
                    f"{nodes} is banned by the pattern {wider[0].nodes!r}. Unban that."
                )
        lifted = [ban for ban in self.health.lift(is_named) if ban.holds(clock.now())]
        if not lifted:
            raise GlidepoolError(f"nothing named {nodes!r} is banned. See: glidepool node list")
        return len(lifted)

    def _refuse_a_slip(self, nodes: str, known: list[str]) -> None:
        """A node that no pilot has seen yet may be banned ahead, but these names were meant otherwise."""
        if nodes in self.state.settings.sites:
            raise GlidepoolError(
                f"no known node matches {nodes!r}, which is a site. See: glidepool site pause {nodes}"
            )
        if alike := [name for name in known if fnmatchcase(name.lower(), nodes.lower())]:
            raise GlidepoolError(
                f"no known node matches {nodes!r}; did you mean {alike[0]!r}? Capitals count"
            )

    # ---- Keys and tokens

    def rotate_key(self, call: calls.RotateKey) -> str:
        name = key_rotation.rotate(self.setup, self.state.settings)
        with_tokens = [pilot for pilot in self.ledger.live() if pilot.granted]
        dispatch.dismiss(self.ledger, with_tokens, "the signing key was rotated")
        return name

    def issue_token(self, call: calls.IssueToken) -> str:
        identity = self.setup.identity
        operator = unix_accounts.person()
        user = call.user or operator
        if not identity.shared and user != operator:
            raise GlidepoolError(f"this pool is private, so only {operator} can have a token")
        if identity.shared and not _is_account(user):
            raise GlidepoolError(
                f"name a user who has an account on this machine, or make one: useradd {user}"
            )
        return user_tokens.issue(self.setup.home, identity, user, call.seconds)

    def revoke_token(self, call: calls.RevokeToken) -> None:
        user_tokens.revoke(self.setup.home, call.user or unix_accounts.person())


def _site_and_nodes(site: str | None, nodes: str) -> tuple[str | None, str]:
    """Messages name a node as "site/node", so it may be typed that way."""
    typed = SiteOrNode.parse(nodes)
    if "/" in nodes and site in (None, typed.site):
        return typed.site, typed.node
    return site, nodes


def _is_account(user: str) -> bool:
    try:
        return pwd.getpwnam(user).pw_uid != 0
    except KeyError:
        return False
