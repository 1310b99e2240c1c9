"""What submit files from other pools say, in our terms.

These are ClassAd expressions over a job. The schedd applies them, so that they hold for stock condor_submit too, and
the factory applies the same ones to judge a submission before it is made.
"""

_HOUR = 3600
RUNTIME_SECONDS = ("MaxRuntime", "RequestRuntime", "RequestWalltime", "JOB_EXPECTED_MAX_LIFETIME")
RUNTIME_NAMES = {
    "JobFlavour": {  # CERN
        "espresso": 1200,
        "microcentury": _HOUR,
        "longlunch": 2 * _HOUR,
        "workday": 8 * _HOUR,
        "tomorrow": 24 * _HOUR,
        "testmatch": 72 * _HOUR,
        "nextweek": 168 * _HOUR,
    },
    "JobDurationCategory": {
        "medium": 10 * _HOUR,
        "long": 20 * _HOUR,
    },  # the OSPool: expected, not the most allowed
    "GPUJobLength": {"short": 12 * _HOUR, "medium": 24 * _HOUR, "long": 168 * _HOUR},  # CHTC
}


def word(attribute: str) -> str:
    """Its value in lower case, with or without quotes in the file."""
    return f"toLower(isString({attribute}) ? {attribute} : unparse({attribute}))"


def _named(attribute: str) -> str:
    lengths = "; ".join(f"{name} = {seconds}" for name, seconds in RUNTIME_NAMES[attribute].items())
    return f"[{lengths}][{word(attribute)}]"


def _number(attribute: str) -> str:
    return f"(isError(real({attribute})) ? undefined : real({attribute}))"


RUNTIME = " ?: ".join(
    ["MaxRuntime", *map(_number, RUNTIME_SECONDS[1:]), *map(_named, RUNTIME_NAMES)]
)
"""Seconds go before names."""

_PAYER = 'strcat(AcctGroup ?: (AccountingGroup =?= AcctGroupUser ? "" : AccountingGroup) ?: "")'
PAYER = (
    f'substr({_PAYER}, regexp("^group_u_", {_PAYER}) ? 8 : (regexp("^group_", {_PAYER}) ? 6 : 0))'
)
"""Its first dotted part names the VO, and its second the group."""

CLAUSES = {
    "DESIRED_Sites": 'stringListIMember(TARGET.GlidepoolSite, MY.DESIRED_Sites, ", ")',
    "SingularityImage": "TARGET.HasSingularity =?= true",
}
"""What a job requires if it has such an attribute."""
IMPLIED = " && ".join(
    f'(!isString(MY.{name}) || MY.{name} == "" || {clause})' for name, clause in CLAUSES.items()
)
