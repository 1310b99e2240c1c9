"""The policies for sending pilots that can be compared."""

from collections.abc import Callable

from glidepool.sim.policies.dirac import Dirac
from glidepool.sim.policies.glideinwms import GlideinWms
from glidepool.sim.policies.limit import Limit
from glidepool.sim.policies.ours import Glidepool
from glidepool.sim.world import Policy, World

POLICIES: dict[str, Callable[[World], Policy]] = {
    "glidepool": Glidepool,
    "glideinwms": GlideinWms,
    "dirac": Dirac,
    "limit": Limit,
}
