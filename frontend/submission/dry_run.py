"""Reading the job ads that condor_submit writes in a dry run."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from pathlib import PurePath
from typing import NamedTuple

from glidepool.frontend.submission.from_command import FILES
from glidepool.pool.condor import submit_dialects

_VANILLA_UNIVERSE = "5"
_HELD = "5"
# The attributes that bear on where a job can run.
_JUDGED_PATTERNS = (
    *("Request.*", "Require.*", "Want.*", "Acct.*", "AccountingGroup", "ProjectName"),
    *("TransferInputSizeMB", "DiskUsage", "ImageSize", "GPUs.*"),
    *submit_dialects.RUNTIME_SECONDS,
    *submit_dialects.RUNTIME_NAMES,
    *submit_dialects.CLAUSES,
)
_JUDGED = re.compile("|".join(_JUDGED_PATTERNS), re.IGNORECASE)
# These differ with every input file, and rule nothing out, so they do not tell kinds apart.
_SIZES = {"DiskUsage", "ImageSize"}


class JobKind(NamedTuple):
    """Jobs that any site treats alike."""

    ad: str
    user: str
    """The user that the ad names, if it names one."""
    jobs: int


class DryRun:
    """The jobs of a dry run, with each attribute as the text of its expression.

    HTCondor writes the first job's ad whole, and each of the others as it differs from that.
    """

    def __init__(self, text: str) -> None:
        self._common: dict[str, str] = {}
        self._jobs: list[dict[str, str]] = []
        ad = self._common
        for line in text.split("\n"):
            name, equals, value = line.partition("=")
            if name == "ProcId":
                ad = {}
                self._jobs.append(ad)
            elif equals:
                ad[name] = value

    @classmethod
    def of_queued(cls, ads: Iterable[Mapping[str, object]]) -> "DryRun":
        """Jobs that are in the queue, to be looked at in the same manner."""
        jobs = cls("")
        for ad in ads:
            jobs._jobs.append({name: _literal(value) for name, value in ad.items()})
        return jobs

    def __len__(self) -> int:
        return len(self._jobs)

    def has(self, name: str) -> bool:
        """Whether any job has this attribute."""
        return name in self._common or any(name in job for job in self._jobs)

    def strings(self, name: str) -> Iterator[str]:
        """Each job's value of this attribute; nothing where it is not text."""
        usual = _string(self._common.get(name, ""))
        return (_string(job[name]) if name in job else usual for job in self._jobs)

    def flags(self, name: str, default: bool) -> Iterator[bool]:
        """Whether this attribute is true, for each job."""
        usual = self._common.get(name, str(default).lower())
        return (job.get(name, usual) == "true" for job in self._jobs)

    def are_all_for_pilots(self) -> bool:
        usual = self._common.get("JobUniverse")
        return all(job.get("JobUniverse", usual) == _VANILLA_UNIVERSE for job in self._jobs)

    def are_any_held(self) -> bool:
        usual = self._common.get("JobStatus")
        return any(job.get("JobStatus", usual) == _HELD for job in self._jobs)

    def environments(self) -> Iterator[str]:
        """Each job's environment, in HTCondor's newer syntax."""
        for new, old in zip(self.strings("Environment"), self.strings("Env"), strict=True):
            if new:
                yield new
            else:
                pairs = (pair.replace("'", "''") for pair in old.split(";") if pair)
                yield " ".join(f"'{pair}'" for pair in pairs)

    def commands(self, most: int) -> list[str]:
        """The commands of the first few jobs, for people to read."""
        columns = map(self.strings, ("GlidepoolCommand", "Cmd", "Arguments", "Args"))
        commands = []
        for shown, program, arguments, old_arguments in islice(zip(*columns, strict=True), most):
            # Over a dataset, only the arguments have the names of the part's files.
            command = arguments.replace("'", "") if FILES in shown else shown
            if not command:
                command = f"{PurePath(program).name} {arguments or old_arguments}".strip()
            commands.append(command)
        return commands

    def kinds(self) -> list[JobKind]:
        """The jobs by what they need, the commonest first."""
        judged = self._judged_attributes()
        telling = judged - _SIZES
        counts = Counter(
            tuple((name, value) for name, value in job.items() if name in telling)
            for job in self._jobs
        )
        common = {name: value for name, value in self._common.items() if name in judged}
        kinds = []
        for differences, count in counts.most_common():
            ad = common | dict(differences)
            body = "; ".join(f"{name} = {_new_syntax(value)}" for name, value in ad.items())
            kinds.append(JobKind(f"[{body}]", _string(ad.get("AcctGroupUser", "")), count))
        return kinds

    def _judged_attributes(self) -> set[str]:
        """Those that bear on where a job can run, and those that their expressions mention."""
        expressions = [value for name, value in self._common.items() if _JUDGED.fullmatch(name)]
        mentioned = set(re.findall(r"\w+", " ".join(expressions).lower()))
        names = {name for job in self._jobs for name in job} | self._common.keys()
        judged = {name for name in names if _JUDGED.fullmatch(name) or name.lower() in mentioned}
        return judged - {"GlidepoolPlaced"}


def _literal(value: object) -> str:
    """A value as a dry run would write it."""
    if isinstance(value, str):
        return '"' + value.replace('"', '\\"') + '"'
    return str(value).lower()


def _string(expression: str) -> str:
    """The text of a string literal; nothing for any other expression."""
    return expression[1:-1].replace('\\"', '"') if expression.startswith('"') else ""


def _new_syntax(expression: str) -> str:
    """Convert from the old ClassAd syntax, in which a backslash escapes nothing but a quote."""
    return re.sub(r'\\(?!")', r"\\\\", expression)
