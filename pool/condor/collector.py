"""Asking the collector about pilots' slots."""

import json
from collections.abc import Container, Sequence

import classad2

from glidepool.pool.condor import slots
from glidepool.pool.condor.tools import Tools

_PILOTS = "PartitionableSlot =?= true && GlidepoolPilot =!= undefined"
# What a startd publishes about its node has names that begin so. The rest of its ad changes from
# minute to minute, or follows from the pilot's size.
_FACTS = (
    *("arch", "opsys", "has", "machine", "condor"),
    *("microarch", "cpu", "gpus_", "utsname", "kernel"),
)
_NOT_FACTS = ("machinemax", "machineresources", "condorloadavg", "cpus", "cpubusy", "cpuisbusy")


class Collector:
    """The collector to which our pilots advertise: our own, or an existing pool's."""

    def __init__(self, tools: Tools) -> None:
        self._tools = tools

    def joined(self) -> dict[str, float]:
        """The tags of the pilots that it knows, and when by its clock it last heard from each."""
        wanted = ["GlidepoolPilot", "LastHeardFrom"]
        ads = self._tools.ads("condor_status", "-constraint", _PILOTS, attributes=wanted)
        return {ad["GlidepoolPilot"]: ad["LastHeardFrom"] for ad in ads}

    def facts(self, tags: Sequence[str], published: Container[str]) -> dict[str, str]:
        """By tag, what these pilots found out about their nodes.

        `published` has the names of the attributes that the operator's checks publish.
        """
        wanted = f"{_PILOTS} && {_among(tags)}"
        listed = self._tools.run("condor_status", "-constraint", wanted, "-long").stdout
        return {
            ad["GlidepoolPilot"]: _node_facts(ad, published) for ad in classad2.parseAds(listed)
        }

    def withdraw(self, tags: Sequence[str]) -> None:
        """Take out dead pilots' slots, to which jobs would otherwise be matched for 15 minutes."""
        wanted = ["Name", "MyAddress"]
        ads = self._tools.ads("condor_status", "-constraint", _among(tags), attributes=wanted)
        queries = [
            classad2.ClassAd({"MyType": "Query", "TargetType": "Machine", **ad}) for ad in ads
        ]
        text = "\n".join(query.printOld() for query in queries)
        self._tools.run(
            "condor_advertise", "-multiple", "INVALIDATE_STARTD_ADS", "-", stdin=text, check=False
        )


def _among(tags: Sequence[str]) -> str:
    return f"stringListMember(GlidepoolPilot, {classad2.quote(','.join(tags))})"


def _node_facts(ad: classad2.ClassAd, published: Container[str]) -> str:
    """A JSON object of attributes' names and their ClassAd text."""
    names = [name for name in sorted(ad) if _is_fact(name.lower())]
    names += [name for name in sorted(ad) if name in published or name == slots.HARDWARE]
    facts = {name: repr(ad.lookup(name)) for name in names}
    gpus = [
        name
        for name in names
        if name.startswith("GPUs_") and isinstance(ad[name], classad2.ClassAd)
    ]
    facts["AvailableGPUs"] = "{" + ", ".join(gpus) + "}"
    return json.dumps(facts)


def _is_fact(name: str) -> bool:
    return name.startswith(_FACTS) and not name.startswith(_NOT_FACTS)
