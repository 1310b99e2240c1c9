"""Putting into words what a probe's pilot has found on its node, and what the operator should change."""

import ipaddress

from glidepool.factory.planner import site_terms
from glidepool.factory.protocol.calls import NodeFinding
from glidepool.pilot.endings import Step
from glidepool.pilot.protocol import (
    ContainerFacts,
    GrantFacts,
    NodeFacts,
    SandboxFacts,
    ScratchFacts,
    SystemFacts,
)
from glidepool.pool import units
from glidepool.pool.identity import Identity
from glidepool.pool.ledger.records import Pilot
from glidepool.pool.resources import Resources
from glidepool.pool.settings import Site

LITTLE_SCRATCH = 1024
"""Megabytes for each core. Few nodes have all that `disk_per_core` allows, and few jobs miss it."""
SHORT_WALLTIME = 0.9
"""The share of its walltime below which a pilot has been cut short. Sites round, and starting takes time."""
NO_PYTHON = "none"
"""What the manual has operators name, so that every node uses the pool's Python."""
_MEDIA = {"disk": "on disk", "network": "over the network", "memory": "in memory"}


def findings(facts: NodeFacts, pilot: Pilot, site: Site, pool: Identity) -> list[NodeFinding]:
    """One for each thing that the pilot got far enough to see."""
    found = []
    if "system" in facts:
        found.append(_system(facts["system"], site))
    if "grant" in facts:
        found += [_cores(facts["grant"], pilot, site), _memory(facts["grant"], pilot)]
        found += _walltime(facts["grant"], pilot)
    if "gpus" in facts and pilot.asked.gpus:
        found.append(_gpus(facts["gpus"], pilot))
    if "scratch" in facts:
        found.append(_scratch(facts["scratch"], pilot, site))
    elif pilot.step == Step.SCRATCH:
        advice = "Set scratch to a folder that the nodes can write to, or lower min_scratch."
        found.append(NodeFinding("scratch", "no folder will do", advice))
    if "sandbox" in facts:
        found.append(_sandbox(facts["sandbox"], site, pool))
    if "containers" in facts:
        found.append(_containers(facts["containers"]))
    if "route" in facts:
        found.append(_network(facts, pilot, site, pool))
    return found


def _system(system: SystemFacts, site: Site) -> NodeFinding:
    python = f"Python {system['python_version']}"
    parts = (
        system["distribution"] or "an unnamed distribution",
        f"glibc {system['glibc']}" if system["glibc"] else "no glibc found",
        f"Linux {system['kernel']} on {system['machine']}",
        f"{python} at {system['python']}" if system["python"] else f"the pool's {python}",
    )
    advice = ""
    if site.python not in (None, NO_PYTHON) and not system["python"]:
        advice = f"{site.python} does not work for pilots here. Correct python, or leave it unset."
    return NodeFinding("system", ", ".join(parts), advice)


def _cores(grant: GrantFacts, pilot: Pilot, site: Site) -> NodeFinding:
    granted, asked = grant["cores"], pilot.asked.cores
    if granted == asked:
        return NodeFinding("cores", f"{granted}, as asked")
    advice = ""
    if granted < asked:
        advice = f"Set cores = {granted}, so that the pool plans with what pilots get."
    elif site_terms.oversize_warning(site, pilot, Resources(granted, grant["memory"], 0)):
        advice = (
            f"If the partition gives whole nodes, set whole_nodes = true and cores = {granted}."
        )
    return NodeFinding("cores", f"{granted} granted, {asked} asked", advice)


def _memory(grant: GrantFacts, pilot: Pilot) -> NodeFinding:
    granted, asked = grant["memory"], pilot.asked.memory
    if granted == asked:
        return NodeFinding("memory", f"{units.size(granted)}, as asked")
    found = f"{units.size(granted)} granted, {units.size(asked)} asked"
    per_core = granted // grant["cores"]
    if per_core >= asked // pilot.asked.cores:
        return NodeFinding("memory", found)
    advice = f'Set memory_per_core = "{per_core} MB", or pilots are sent for jobs that do not fit.'
    return NodeFinding("memory", found, advice)


def _walltime(grant: GrantFacts, pilot: Pilot) -> list[NodeFinding]:
    if grant["walltime"] >= pilot.walltime * SHORT_WALLTIME:
        return []
    found = f"{units.duration(grant['walltime'])} granted, {units.duration(pilot.walltime)} asked"
    advice = "Lower walltime to the site's limit, or pilots are sent for jobs that cannot finish."
    return [NodeFinding("walltime", found, advice)]


def _gpus(granted: int, pilot: Pilot) -> NodeFinding:
    if granted >= pilot.asked.gpus:
        return NodeFinding("gpus", f"{granted}, as asked")
    advice = (
        "A pilot uses only the GPUs that it knows to be its own. Ask the site to name them in "
        "CUDA_VISIBLE_DEVICES or ROCR_VISIBLE_DEVICES, or set gpus to all that a node has."
    )
    return NodeFinding("gpus", f"{granted} granted, {pilot.asked.gpus} asked", advice)


def _scratch(scratch: ScratchFacts, pilot: Pilot, site: Site) -> NodeFinding:
    where = f"{scratch['path']}, {_MEDIA[scratch['medium']]} ({scratch['file_system']})"
    found = f"{where}, {units.size(scratch['free'])} free"
    advice = ""
    if scratch["medium"] == "memory":
        found += "; jobs' files count as their memory"
        if not site.scratch:
            advice = "The pilot found no disk. Set scratch to a folder on one, or on a file server."
    elif scratch["free"] < min(pilot.asked.disk, LITTLE_SCRATCH * pilot.asked.cores):
        advice = "That is little for jobs' files. Set scratch to a folder with more room."
    elif scratch["medium"] == "network" and not site.scratch:
        advice = "If the nodes have disks of their own, set scratch to a folder there."
    return NodeFinding("scratch", found, advice)


def _sandbox(sandbox: SandboxFacts, site: Site, pool: Identity) -> NodeFinding:
    if not sandbox["problem"]:
        return NodeFinding("sandbox", "works")
    is_refused = pool.shared and not site.accept_no_sandbox
    if not site.sandbox:
        advice = "Set sandbox = true." if is_refused else ""
    elif sandbox["barred_by"] == "apparmor":
        advice = (
            "Ask the site for a Python whose AppArmor profile allows user namespaces, and set "
            "python to it. docs/sites/site-test.md has the profile."
        )
    else:
        advice = "Ask the site to allow unprivileged user namespaces."
    if is_refused:
        advice += " Or set accept_no_sandbox = true, and each pilot serves one user."
    elif site.sandbox:
        advice += " Or, to do without, set sandbox = false."
    return NodeFinding("sandbox", f"none: {sandbox['problem']}", advice)


def _containers(containers: ContainerFacts) -> NodeFinding:
    if containers["problem"]:
        advice = "Jobs with an image cannot run here. Set apptainer to a program that works."
        return NodeFinding("containers", containers["problem"], advice)
    if not containers["program"]:
        return NodeFinding("containers", "no Apptainer, so no jobs with an image")
    return NodeFinding("containers", f"{containers['program']} works")


def _network(facts: NodeFacts, pilot: Pilot, site: Site, pool: Identity) -> NodeFinding:
    route = facts["route"]
    # A pilot on the pool's own machine may call it at another address than the public one.
    called = (route["pool_address"] if site.is_this_machine else "") or pool.address
    parts = [f"reaches {called}"]
    if route["pool_address"]:
        if route["pool_address"] != called:
            parts[0] += f" at {route['pool_address']}"
        family = ipaddress.ip_address(route["pool_address"]).version
        parts[0] += f" over IPv{family}, from {route['node_address']}"
    advice = []
    if download := facts.get("download"):
        if download["cache_problem"]:
            parts.append(f"{download['cache']}: {download['cache_problem']}")
            verb = "Correct" if site.http_cache else "Set"
            advice.append(
                f"{verb} http_cache: it must be a cache that may fetch from the pool's "
                f"payload_port, {pool.payload_port}."
            )
        elif download["cache"]:
            parts.append(f"payload through the cache {download['cache']}")
        else:
            parts.append("payload direct")
    if route["web_proxy"]:
        parts.append(f"web proxy {route['web_proxy']}")
    if not route["has_authorities"]:
        parts.append("no certificate authorities")
        advice.append(
            "No https:// transfer can work. Ask the site to install ca-certificates, or name "
            "SSL_CERT_FILE or X509_CERT_DIR in environment."
        )
    if pilot.step == Step.PAYLOAD:
        advice.append(f"See that nodes can reach the pool's payload_port, {pool.payload_port}.")
    if pilot.step == Step.JOINING:
        advice.append(f"See that nodes can reach the pool's port, at {pool.collector_address}.")
    return NodeFinding("network", "; ".join(parts), " ".join(advice))
