"""A pilot's slot: what it publishes and which jobs it accepts.

Both its startd and the planner use this.
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache

import classad2

from glidepool.pilot import protocol
from glidepool.pool.resources import Resources

_SAME_VO = "TARGET.GlidepoolVO =?= MY.GlidepoolVO"
# A probe's pilot takes only its own job, and no other pilot takes that job.
_SAME_PROBE = '(TARGET.GlidepoolProbe ?: "") =?= MY.GlidepoolProbe'
# A pilot that cannot keep users apart serves only one.
_SERVES_USER = 'identicalMember(MY.GlidepoolOnlyFor, {"", TARGET.GlidepoolUser})'
_NOT_BANNED = "!stringListMember(TARGET.GlidepoolUser, MY.GlidepoolBarred)"
# A pilot that is reserved for wide jobs turns narrow ones down.
_WIDE_ENOUGH = (
    "(TARGET.RequestCpus >= MY.GlidepoolReservedCores"
    " || quantize(TARGET.RequestMemory, {128}) > MY.GlidepoolReservedMemory)"
)
# The jobs of an existing pool have no GlidepoolRuntime, but may have a MaxRuntime.
_RUNTIME = "(TARGET.GlidepoolRuntime ?: TARGET.MaxRuntime ?: MY.GlidepoolDefaultRuntime)"
_ENDS_IN_TIME = f"time() + {_RUNTIME} <= MY.GlidepoolDeadline"

START = " && ".join([_SAME_VO, _SAME_PROBE, _SERVES_USER, _NOT_BANNED, _WIDE_ENOUGH, _ENDS_IN_TIME])
"""The jobs that a slot accepts. The planner's version is `Draft.suits` with `Width.admits`."""

HARDWARE = "GlidepoolHardware"
_ENDLESS = "1000000000"


@dataclass(frozen=True)
class Slot:
    """The one partitionable slot of a pilot's startd."""

    tag: str
    site: str
    node: str
    vo: str
    size: Resources
    deadline: float
    """When jobs must have ended, by the node's clock."""
    default_runtime: float
    is_probe: bool = False
    only_for: str = ""
    first_avoid: str = ""
    """What a job that fails here keeps away from: the site, or this node, or else nothing."""
    shares_files: bool = False

    def subject(self) -> str:
        """The name in the pilot's token. The collector drops an ad that does not match it."""
        return ".".join((self.tag, self.site, self.vo, self.only_for))

    def attributes(self) -> dict[str, str]:
        """ClassAd text for each attribute that glidepool adds to the startd's own."""
        return {
            "GlidepoolPilot": classad2.quote(self.tag),
            "GlidepoolSite": classad2.quote(self.site),
            "GlidepoolNode": classad2.quote(self.node),
            "GlidepoolVO": classad2.quote(self.vo),
            "GlidepoolPlace": classad2.quote(f"{self.site}/{self.node}"),
            "GlidepoolFirstAvoid": classad2.quote(self.first_avoid),
            "GlidepoolOnlyFor": classad2.quote(self.only_for),
            "GlidepoolProbe": classad2.quote(self.tag if self.is_probe else ""),
            "GlidepoolProtocol": str(protocol.VERSION),
            "GlidepoolDeadline": str(int(self.deadline)),
            "GlidepoolDefaultRuntime": str(int(self.default_runtime)),
            # condor_submit takes +RequestRuntime for a resource, and requires that much of it.
            # START tests the real time.
            "Runtime": _ENDLESS,
            "Walltime": _ENDLESS,
            # Submit files from other pools know the site by this name.
            "GLIDEIN_Site": classad2.quote(self.site),
        }


def ad_of(attributes: Mapping[str, str]) -> classad2.ClassAd:
    """The ad with this ClassAd text for each attribute."""
    body = "; ".join(f"{name} = {text}" for name, text in attributes.items())
    return classad2.ClassAd(f"[{body}]")


@lru_cache(50_000)
def describe(facts: str) -> str:
    """A node's processor, system and GPUs, for people."""
    ad = ad_of(json.loads(facts))
    words = [ad.get(HARDWARE), ad.get("OpSysAndVer")]
    for name in ad:
        if name.startswith("GPUs_") and hasattr(ad[name], "get"):
            words.append(ad[name].get("DeviceName"))
    return "; ".join(word for word in words if type(word) is str)
