"""Whether jobs would accept a pilot: HTCondor's own evaluation of their requirements, cached."""

import json
import platform
import re
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import classad2

from glidepool.pool.condor.runtime import BINDINGS
from glidepool.pool.condor.slots import Slot
from glidepool.pool.demand import Shape
from glidepool.pool.resources import Resources

_CACHED = 1 << 18
_ANY_STARTDS = re.compile(
    r"(opsys|utsname|kernel|cpu|condor|gpus_|cuda|has_|glidepool|total)\w*|machine|name|microarch|availablegpus"
    r"|has(singularity|container|sif|sandboximage|dockerurl|docker|usernamespaces|jobtransferplugins|selfcheckpointtransfers)"
)


class Host(NamedTuple):
    """A pilot, real or imagined, as far as requirements can tell one from another."""

    site: str
    size: Resources
    node: str = ""
    facts: str = ""
    """What a startd found on that node; nothing if no pilot has run there."""
    shares_files: bool = False


def accepts(shape: Shape, host: Host) -> bool:
    return _accepts(shape.ad, host)


@lru_cache(_CACHED)
def _accepts(job: str, host: Host) -> bool:
    """Hosts that differ only in what the job does not ask about get one evaluation."""
    ad, values = _slot(host)
    key = (job, tuple(values.get(name) for name in references(job)))
    if key not in _verdicts:
        if len(_verdicts) > _CACHED:
            _verdicts.clear()
        _verdicts[key] = classad2.ExprTree("Requirements").eval(_job(job), ad) is True
    return _verdicts[key]


def asks_about_node(shape: Shape) -> bool:
    """Whether the requirements name something that only a pilot on a node can find out."""
    return _asks_about_node(shape.ad)


@lru_cache(_CACHED)
def _asks_about_node(job: str) -> bool:
    known = _slot(Host("", Resources(1, 1, 1)))[1]
    return any(name not in known for name in references(job))


def unmet(shape: Shape, hosts: Sequence[Host]) -> str:
    """The clauses of the requirements that no host meets; if it is only their sum, those that some host fails."""
    job = _job(shape.ad)
    met = {
        clause: [classad2.ExprTree(clause).eval(job, _slot(host)[0]) is True for host in hosts]
        for clause in _clauses(repr(job.lookup("Requirements")))
    }
    never = [clause for clause, verdicts in met.items() if not any(verdicts)]
    return " && ".join(never or [clause for clause, verdicts in met.items() if not all(verdicts)])


def foreign(shape: Shape, hosts: Sequence[Host]) -> list[str]:
    """What the requirements ask of a slot that no pilot has said, and that no startd says by itself."""
    said = {name for host in hosts for name in _slot(host)[1]}
    return [
        name
        for name in references(shape.ad)
        if name not in said and not _ANY_STARTDS.fullmatch(name)
    ]


def never_met(shape: Shape, hosts: Sequence[Host], undefined: Sequence[str]) -> str:
    """A clause that fails whatever a pilot may find out, given that no pilot will have these attributes."""
    job = _job(shape.ad)
    settled = {*map(str.lower, undefined), *_slot(Host("", Resources(1, 1, 1)))[1], "my", ""}
    for clause in _clauses(repr(job.lookup("Requirements"))):
        expression = classad2.ExprTree(clause)
        if _slot_names(job, expression) <= settled and not any(
            expression.eval(job, _slot(h)[0]) is True for h in hosts
        ):
            return clause
    return ""


def _slot_names(job: classad2.ClassAd, expression: classad2.ExprTree) -> set[str]:
    """The bindings count MY.X among them if the job has no X."""
    names = {
        name.lower().removeprefix("target.").partition(".")[0]
        for name in job.externalRefs(expression)
    }
    text = repr(job).lower()
    return {name for name in names if f"my.{name}" not in text or f"target.{name}" in text}


def _clauses(expression: str) -> list[str]:
    """Split at each && that is outside brackets and strings. With a weaker operator out there, it is one clause."""
    depth, cuts = 0, [0]
    for token in re.finditer(r'"(?:\\.|[^"\\])*"|&&|\|\||(?<!=)\?|[][(){}]', expression):
        depth += (token[0] in "([{") - (token[0] in ")]}")
        if not depth and token[0] in ("||", "?"):
            return [expression]
        if not depth and token[0] == "&&":
            cuts += token.span()
    cuts.append(len(expression))
    parts = [
        expression[start:end].strip() for start, end in zip(cuts[::2], cuts[1::2], strict=True)
    ]
    inner = {part: _clauses(part[1:-1]) if _is_bracketed(part) else [] for part in parts}
    return [
        clause for part in parts for clause in (inner[part] if len(inner[part]) > 1 else [part])
    ]


def _is_bracketed(expression: str) -> bool:
    depth = 0
    for token in re.finditer(r'"(?:\\.|[^"\\])*"|[()]', expression):
        depth += (token[0] == "(") - (token[0] == ")")
        if not depth:
            return expression.startswith("(") and token.end() == len(expression)
    return False


@lru_cache(_CACHED)
def references(job: str) -> tuple[str, ...]:
    """The slot's attributes that can change the verdict, in lower case."""
    ad = _job(job)
    return tuple(sorted(_slot_names(ad, ad.lookup("Requirements")) - {"my", ""}))


_verdicts: dict[tuple[str, tuple[str | None, ...]], bool] = {}


@lru_cache(4096)
def _job(text: str) -> classad2.ClassAd:
    return classad2.ClassAd(text)


@lru_cache(16384)
def _slot(host: Host) -> tuple[classad2.ClassAd, dict[str, str]]:
    """The ad that the pilot publishes while it is empty, and each attribute's text."""
    size = host.size
    amounts = {
        "Cpus": size.cores,
        "Memory": size.memory,
        "Disk": size.disk * 1024,
        "GPUs": size.gpus,
    }
    attributes = {
        f"{prefix}{name}": str(amount)
        for name, amount in amounts.items()
        for prefix in ("", "Total", "TotalSlot")
    }
    attributes |= {
        "Arch": classad2.quote({"x86_64": "X86_64"}.get(platform.machine(), platform.machine())),
        "OpSys": '"LINUX"',
        "CondorVersion": classad2.quote(f"$CondorVersion: {BINDINGS} $"),
        "HasFileTransfer": "true",
        "HasSelfCheckpointTransfers": "true",
        "HasFileTransferPluginMethods": '"data,dav,davs,file,ftp,http,https,glidepool"',
        "FileSystemDomain": "TARGET.FileSystemDomain" if host.shares_files else '"pilot"',
        "PartitionableSlot": "true",
    }
    ours = Slot("", host.site, host.node, "", size, 0, 0).attributes()
    attributes |= {
        name: text
        for name, text in ours.items()
        if name in ("GlidepoolSite", "GLIDEIN_Site", "Runtime", "Walltime")
    }
    if host.facts:
        attributes |= json.loads(host.facts) | {"GlidepoolNode": ours["GlidepoolNode"]}
    ad = classad2.ClassAd(
        "[" + "; ".join(f"{name} = {text}" for name, text in attributes.items()) + "]"
    )
    texts = {name.lower(): text for name, text in attributes.items()}
    if "availablegpus" in texts:  # a list of other attributes: what they say is what counts
        texts["availablegpus"] = str(
            [text for name, text in texts.items() if name.startswith("gpus_")]
        )
    return ad, texts
