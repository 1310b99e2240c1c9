"""Why jobs may not run at a place: it is banned for their user, or they have just failed there."""

from glidepool.factory.causes import Cause, Reason
from glidepool.factory.snapshots.inputs import Inputs
from glidepool.pool.demand import Shape


class Shunning:
    """The planner's twin of GlidepoolElsewhere in the jobs' requirements, and of GlidepoolBarred in a slot's."""

    def __init__(self, inputs: Inputs) -> None:
        self._bans = inputs.bans
        self._sites = inputs.sites
        self._names = inputs.settings.sites

    def why(self, shape: Shape, site: str, node: str) -> Reason | None:
        """With no node, why they may run on none that the site would give."""
        if not (shape.avoids.site or self._bans.bans):
            return None
        if not node and site in self._names and (nodes := self._sites.known_nodes(site)):
            return self._on_every_node(shape, site, nodes)
        for ban in self._bans.on(site, node):
            if ban.user in ("", shape.user):
                return Reason(
                    Cause.BANNED, f"{site}/{ban.nodes} takes none of these jobs: {ban.reason}"
                )
        if shape.avoids.covers(site, node):
            return Reason(
                Cause.NOWHERE_ELSE, f"failed at {shape.avoids}, and looks for another place"
            )
        return None

    def _on_every_node(self, shape: Shape, site: str, nodes: tuple[str, ...]) -> Reason | None:
        reasons = []
        for node in nodes:
            if not (reason := self.why(shape, site, node)):
                return None
            reasons.append(reason)
        # A job that is kept only by its own failure can be let back, so that reason goes first.
        return max(reasons, key=lambda reason: reason.cause is Cause.NOWHERE_ELSE)
