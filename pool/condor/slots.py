"""A pilot's slot: what it publishes and which jobs it accepts. Its startd and the planner both use this."""

import json
from dataclasses import dataclass
from functools import lru_cache

import classad2

from glidepool.pilot import protocol
from glidepool.pool.resources import Resources

START = (
    "TARGET.GlidepoolVO =?= MY.GlidepoolVO"
    ' && (TARGET.GlidepoolProbe ?: "") =?= MY.GlidepoolProbe'
    ' && member(MY.GlidepoolOnlyFor, {"", TARGET.GlidepoolUser})'
    " && !stringListMember(TARGET.GlidepoolUser, MY.GlidepoolBarred)"
    " && (TARGET.RequestCpus >= MY.GlidepoolReservedCores || TARGET.RequestMemory > MY.GlidepoolReservedMemory)"
    " && time() + (TARGET.GlidepoolRuntime ?: TARGET.MaxRuntime ?: MY.GlidepoolDefaultRuntime) <= MY.GlidepoolDeadline"
)


@dataclass(frozen=True)
class Slot:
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
    """What a job that fails here keeps away from: the site, or this place, or nothing if there is nowhere else."""
    shares_files: bool = False

    def subject(self) -> str:
        """Who its token says that it is. The collector holds its ad against this."""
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
            # condor_submit takes +RequestRuntime for a resource, and requires as much. START sees to the real time.
            **dict.fromkeys(("Runtime", "Walltime"), "1000000000"),
            "GLIDEIN_Site": classad2.quote(
                self.site
            ),  # the name that submit files from other pools use
        }


HARDWARE = "GlidepoolHardware"


@lru_cache(50_000)
def describe(facts: str) -> str:
    """A node's processor, system and GPUs, for people."""
    ad = classad2.ClassAd(
        "[" + "; ".join(f"{name} = {text}" for name, text in json.loads(facts).items()) + "]"
    )
    gpus = [
        ad[name].get("DeviceName")
        for name in ad
        if name.startswith("GPUs_") and hasattr(ad[name], "get")
    ]
    return "; ".join(
        word for word in (ad.get(HARDWARE), ad.get("OpSysAndVer"), *gpus) if type(word) is str
    )
