"""What submit files from other pools say, in our terms.

These are ClassAd expressions over a job. The schedd applies them, so that they hold for stock
condor_submit too. The factory applies the same ones to judge a submission before it is made.
"""

_HOUR = 3600
RUNTIME_SECONDS = ("MaxRuntime", "RequestRuntime", "RequestWalltime", "JOB_EXPECTED_MAX_LIFETIME")
RUNTIME_NAMES = {
    # CERN
    "JobFlavour": {
        "espresso": 1200,
        "microcentury": _HOUR,
        "longlunch": 2 * _HOUR,
        "workday": 8 * _HOUR,
        "tomorrow": 24 * _HOUR,
        "testmatch": 72 * _HOUR,
        "nextweek": 168 * _HOUR,
    },
    # The OSPool. These are the times that it expects, not the most that it allows.
    "JobDurationCategory": {"medium": 10 * _HOUR, "long": 20 * _HOUR},
    # CHTC
    "GPUJobLength": {"short": 12 * _HOUR, "medium": 24 * _HOUR, "long": 168 * _HOUR},
}


def word(attribute: str) -> str:
    """The attribute's value in lower case, whether or not the submit file has quoted it."""
    return f"toLower(isString({attribute}) ? {attribute} : unparse({attribute}))"


def _named(attribute: str) -> str:
    """The seconds that the attribute's word stands for, or undefined."""
    lengths = "; ".join(f"{name} = {seconds}" for name, seconds in RUNTIME_NAMES[attribute].items())
    return f"[{lengths}][{word(attribute)}]"


def _number(attribute: str) -> str:
    """The attribute as a number, or undefined."""
    return f"(isError(real({attribute})) ? undefined : real({attribute}))"


RUNTIME = " ?: ".join(
    ["MaxRuntime", *map(_number, RUNTIME_SECONDS[1:]), *map(_named, RUNTIME_NAMES)]
)
"""The run time that a job states in any of these ways. A number goes before a word."""

# With accounting_group_user alone, condor_submit puts the user's name in AccountingGroup.
_GROUP = 'strcat(AcctGroup ?: (AccountingGroup =?= AcctGroupUser ? "" : AccountingGroup) ?: "")'
# Other pools' groups begin with "group_u_" or "group_", which is no part of a VO's name.
_PREFIX_LENGTH = f'regexp("^group_u_", {_GROUP}) ? 8 : (regexp("^group_", {_GROUP}) ? 6 : 0)'
PAYER = f"substr({_GROUP}, {_PREFIX_LENGTH})"
"""The job's accounting group. Its first dotted part names the VO, and its second the group."""

CLAUSES = {
    "DESIRED_Sites": 'stringListIMember(TARGET.GlidepoolSite, MY.DESIRED_Sites, ", ")',
    "SingularityImage": "TARGET.HasSingularity =?= true",
}
"""What a job requires if it has such an attribute."""
IMPLIED = " && ".join(
    f'(!isString(MY.{name}) || MY.{name} == "" || {clause})' for name, clause in CLAUSES.items()
)
"""All of CLAUSES as one expression, each applying only to a job that has its attribute."""
