"""Whether jobs would accept a pilot: HTCondor's own evaluation of their requirements, cached."""

import json
import platform
import re
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import classad2

from glidepool.pool.condor.runtime import versions
from glidepool.pool.condor.slots import Slot, ad_of
from glidepool.pool.demand import Shape
from glidepool.pool.resources import Resources

_CACHED = 1 << 18
# The names, in lower case, of what any startd may publish by itself.
_ANY_STARTDS = re.compile(
    r"(opsys|utsname|kernel|cpu|condor|gpus_|cuda|has_|glidepool|total)\w*"
    r"|machine|name|microarch|availablegpus"
    r"|has(singularity|container|sif|sandboximage|dockerurl|docker|usernamespaces"
    r"|jobtransferplugins|selfcheckpointtransfers)"
)
# What the bindings list among an expression's references, although it is no attribute.
_NOT_ATTRIBUTES = frozenset({"my", ""})
_STRING = r'"(?:\\.|[^"\\])*"'
# Strings are tokens so that nothing inside one counts. The ? of =?= is no conditional.
_OPERATORS_AND_BRACKETS = re.compile(_STRING + r"|&&|\|\||(?<!=)\?|[][(){}]")
_PARENTHESES = re.compile(_STRING + r"|[()]")


class Host(NamedTuple):
    """A pilot, real or imagined, as far as requirements can tell one from another."""

    site: str
    size: Resources
    node: str = ""
    facts: str = ""
    """What a startd found on that node; nothing if no pilot has run there."""
    shares_files: bool = False


class _SlotAd(NamedTuple):
    """The ad that a pilot publishes while it is empty."""

    ad: classad2.ClassAd
    texts: dict[str, str]
    """Each attribute's ClassAd text, by its name in lower case."""


_UNKNOWN_HOST = Host("", Resources(1, 1, 1))
"""Its slot has just those attributes that are known before any pilot has run."""

_verdicts: dict[tuple[str, tuple[str | None, ...]], bool] = {}
"""By a job's ad, and the text of those attributes of a slot that it asks about."""


def accepts(shape: Shape, host: Host) -> bool:
    """Whether the jobs' own requirements are true of this pilot."""
    return _accepts(shape.ad, host)


@lru_cache(_CACHED)
def _accepts(job: str, host: Host) -> bool:
    """Hosts that differ only in what the job does not ask about get one evaluation."""
    ad, texts = _slot(host)
    key = (job, tuple(texts.get(name) for name in references(job)))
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
    known = _slot(_UNKNOWN_HOST).texts
    return any(name not in known for name in references(job))


def unmet(shape: Shape, hosts: Sequence[Host]) -> str:
    """The clauses of the requirements that no host meets.

    If each is met by some host, and only not all by the same, those that some host fails.
    """
    job = _job(shape.ad)
    met = {
        clause: [_is_met(classad2.ExprTree(clause), job, host) for host in hosts]
        for clause in _clauses(repr(job.lookup("Requirements")))
    }
    never = [clause for clause, verdicts in met.items() if not any(verdicts)]
    not_always = [clause for clause, verdicts in met.items() if not all(verdicts)]
    return " && ".join(never or not_always)


def foreign(shape: Shape, hosts: Sequence[Host]) -> list[str]:
    """The attributes in the requirements that no host has, and no startd publishes by itself."""
    published = {name for host in hosts for name in _slot(host).texts}
    return [
        name
        for name in references(shape.ad)
        if name not in published and not _ANY_STARTDS.fullmatch(name)
    ]


def never_met(shape: Shape, hosts: Sequence[Host], undefined: Sequence[str]) -> str:
    """A clause that fails whatever a pilot may find out, given that none will have `undefined`."""
    job = _job(shape.ad)
    settled = {*map(str.lower, undefined), *_slot(_UNKNOWN_HOST).texts, *_NOT_ATTRIBUTES}
    for clause in _clauses(repr(job.lookup("Requirements"))):
        expression = classad2.ExprTree(clause)
        is_settled = _slot_names(job, expression) <= settled
        if is_settled and not any(_is_met(expression, job, host) for host in hosts):
            return clause
    return ""


@lru_cache(_CACHED)
def references(job: str) -> tuple[str, ...]:
    """The slot's attributes that can change the verdict, in lower case."""
    ad = _job(job)
    return tuple(sorted(_slot_names(ad, ad.lookup("Requirements")) - _NOT_ATTRIBUTES))


def _is_met(expression: classad2.ExprTree, job: classad2.ClassAd, host: Host) -> bool:
    return expression.eval(job, _slot(host).ad) is True


def _slot_names(job: classad2.ClassAd, expression: classad2.ExprTree) -> set[str]:
    """The attributes of a slot that an expression of the job reads, in lower case."""
    names = {
        name.lower().removeprefix("target.").partition(".")[0]
        for name in job.externalRefs(expression)
    }
    # The bindings also list MY.X if the job has no X, although no slot can change that.
    text = repr(job).lower()
    return {name for name in names if f"my.{name}" not in text or f"target.{name}" in text}


def _clauses(expression: str) -> list[str]:
    """The clauses that must all be true, with those in brackets taken apart too."""
    clauses = []
    for part in _split_at_and(expression):
        inner = _clauses(part[1:-1]) if _is_bracketed(part) else []
        clauses += inner if len(inner) > 1 else [part]
    return clauses


def _split_at_and(expression: str) -> list[str]:
    """Split at each && outside brackets and strings. A weaker operator there makes it one part."""
    parts = []
    start = 0
    depth = 0
    for token in _OPERATORS_AND_BRACKETS.finditer(expression):
        symbol = token.group()
        if symbol in ("(", "[", "{"):
            depth += 1
        elif symbol in (")", "]", "}"):
            depth -= 1
        elif depth == 0 and symbol in ("||", "?"):
            return [expression]
        elif depth == 0 and symbol == "&&":
            parts.append(expression[start : token.start()].strip())
            start = token.end()
    return [*parts, expression[start:].strip()]


def _is_bracketed(expression: str) -> bool:
    """Whether one pair of parentheses encloses all of it."""
    depth = 0
    for token in _PARENTHESES.finditer(expression):
        if token.group() == "(":
            depth += 1
        elif token.group() == ")":
            depth -= 1
        if depth == 0:
            return expression.startswith("(") and token.end() == len(expression)
    return False


@lru_cache(4096)
def _job(text: str) -> classad2.ClassAd:
    return classad2.ClassAd(text)


@lru_cache(16384)
def _slot(host: Host) -> _SlotAd:
    attributes = _startd_attributes(host)
    slot = Slot(
        tag="", site=host.site, node=host.node, vo="", size=host.size, deadline=0, default_runtime=0
    )
    ours = slot.attributes()
    for name in ("GlidepoolSite", "Runtime", "Walltime", "GLIDEIN_Site"):
        attributes[name] = ours[name]
    if host.facts:
        attributes |= json.loads(host.facts)
        attributes["GlidepoolNode"] = ours["GlidepoolNode"]
    texts = {name.lower(): text for name, text in attributes.items()}
    # AvailableGPUs only names other attributes. What those say is what tells hosts apart.
    if "availablegpus" in texts:
        gpus = [text for name, text in texts.items() if name.startswith("gpus_")]
        texts["availablegpus"] = str(gpus)
    return _SlotAd(ad_of(attributes), texts)


def _startd_attributes(host: Host) -> dict[str, str]:
    """ClassAd text for what a startd of this size is expected to publish on any node."""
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
    machine = platform.machine()
    return attributes | {
        "Arch": classad2.quote("X86_64" if machine == "x86_64" else machine),
        "OpSys": '"LINUX"',
        "CondorVersion": classad2.quote(f"$CondorVersion: {versions.TESTED} $"),
        "HasFileTransfer": "true",
        "HasSelfCheckpointTransfers": "true",
        "HasFileTransferPluginMethods": '"data,dav,davs,file,ftp,http,https,glidepool"',
        "FileSystemDomain": "TARGET.FileSystemDomain" if host.shares_files else '"pilot"',
        "PartitionableSlot": "true",
    }
