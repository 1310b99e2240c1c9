"""A pilot's slot: what it publishes and which jobs it accepts. Its startd and the planner both use this."""

import json
from collections.abc import Container
from dataclasses import dataclass
from functools import lru_cache

import classad2

from glidepool.pool.condor.tools import Tools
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
            "GlidepoolDeadline": str(int(self.deadline)),
            "GlidepoolDefaultRuntime": str(int(self.default_runtime)),
            # condor_submit takes +RequestRuntime for a resource, and requires as much. START sees to the real time.
            **dict.fromkeys(("Runtime", "Walltime"), "1000000000"),
            "GLIDEIN_Site": classad2.quote(self.site),  # the name that submit files from other pools use
        }


_PILOTS = "PartitionableSlot =?= true && GlidepoolPilot =!= undefined"
# What a startd publishes of its node. The rest of its ad changes from minute to minute, or follows from size.
_FACTS = ("arch", "opsys", "has", "machine", "condor", "microarch", "cpu", "gpus_", "utsname", "kernel")
_HARDWARE = "GlidepoolHardware"
_NOT_FACTS = ("machinemax", "machineresources", "condorloadavg", "cpus", "cpubusy", "cpuisbusy")


def joined(tools: Tools) -> dict[str, float]:
    """The tags of the pilots that the collector knows, and when it last heard from each."""
    ads = tools.ads("condor_status", "-constraint", _PILOTS, attributes=["GlidepoolPilot", "LastHeardFrom"])
    return {ad["GlidepoolPilot"]: ad["LastHeardFrom"] for ad in ads}


def facts(tools: Tools, tags: list[str], published: Container[str]) -> dict[str, str]:
    """What these pilots' startds and checks found out about their nodes, as a ClassAd each."""
    wanted = f"{_PILOTS} && stringListMember(GlidepoolPilot, {classad2.quote(','.join(tags))})"
    found = {}
    for ad in classad2.parseAds(tools.run("condor_status", "-constraint", wanted, "-long").stdout):
        names = [n for n in sorted(ad) if n.lower().startswith(_FACTS) and not n.lower().startswith(_NOT_FACTS)]
        names += [name for name in sorted(ad) if name in published or name == _HARDWARE]
        described = {name: repr(ad.lookup(name)) for name in names}
        gpus = [name for name in names if name.startswith("GPUs_") and isinstance(ad[name], classad2.ClassAd)]
        described["AvailableGPUs"] = f"{{{', '.join(gpus)}}}"
        found[ad["GlidepoolPilot"]] = json.dumps(described)
    return found


@lru_cache(50_000)
def describe(facts: str) -> str:
    """A node's processor, system and GPUs, for people."""
    ad = classad2.ClassAd("[" + "; ".join(f"{name} = {text}" for name, text in json.loads(facts).items()) + "]")
    gpus = [ad[name].get("DeviceName") for name in ad if name.startswith("GPUs_") and hasattr(ad[name], "get")]
    return "; ".join(word for word in (ad.get(_HARDWARE), ad.get("OpSysAndVer"), *gpus) if type(word) is str)


def withdraw(tools: Tools, tags: list[str]) -> None:
    """Take dead pilots' slots out of the collector, where jobs would be matched to them for 15 minutes."""
    dead = f"stringListMember(GlidepoolPilot, {classad2.quote(','.join(tags))})"
    ads = tools.ads("condor_status", "-constraint", dead, attributes=["Name", "MyAddress"])
    queries = (classad2.ClassAd({"MyType": "Query", "TargetType": "Machine", **ad}).printOld() for ad in ads)
    tools.run("condor_advertise", "-multiple", "INVALIDATE_STARTD_ADS", "-", stdin="\n".join(queries), check=False)


def negotiate(tools: Tools) -> None:
    """Ask for a negotiation now. The negotiator is asked itself: a schedd ignores the request."""
    own = tools.home.condor / "log/.negotiator_address"
    if own.exists():
        addresses = own.read_text().splitlines()[:1]
    else:
        addresses = [ad["MyAddress"] for ad in tools.ads("condor_status", "-negotiator", attributes=["MyAddress"])]
    for address in addresses:
        tools.run("condor_reschedule", "-addr", address, check=False)
