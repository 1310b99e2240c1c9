"""The job ads of condor_submit's dry run: the first whole, and each of the others as it differs from that."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from pathlib import PurePath

from glidepool.frontend.submission.from_command import FILES
from glidepool.pool.condor import submit_dialects

_JUDGED = re.compile(
    "Request.*|Require.*|Want.*|Acct.*|AccountingGroup|ProjectName|TransferInputSizeMB|DiskUsage|ImageSize|GPUs.*|"
    + "|".join(
        (*submit_dialects.RUNTIME_SECONDS, *submit_dialects.RUNTIME_NAMES, *submit_dialects.CLAUSES)
    ),
    re.IGNORECASE,
)


class DryRun:
    def __init__(self, text: str) -> None:
        self._common: dict[str, str] = {}
        self._jobs: list[dict[str, str]] = []
        ad = self._common
        for line in text.split("\n"):
            name, equals, value = line.partition("=")
            if name == "ProcId":
                self._jobs.append(ad := {})
            elif equals:
                ad[name] = value

    @classmethod
    def of_queued(cls, ads: Iterable[Mapping[str, object]]) -> "DryRun":
        """Jobs that are in the queue, to be looked at in the same way."""
        jobs = cls("")
        for ad in ads:
            jobs._jobs.append({name: _literal(value) for name, value in ad.items()})
        return jobs

    def has(self, name: str) -> bool:
        return name in self._common or any(name in job for job in self._jobs)

    def are_all_for_pilots(self) -> bool:
        return all(
            job.get("JobUniverse", self._common.get("JobUniverse")) == "5" for job in self._jobs
        )

    def environments(self) -> Iterator[str]:
        """Each job's, in HTCondor's newer syntax."""
        for new, old in zip(self.strings("Environment"), self.strings("Env"), strict=True):
            yield new or " ".join(
                "'" + pair.replace("'", "''") + "'" for pair in old.split(";") if pair
            )

    def __len__(self) -> int:
        return len(self._jobs)

    def strings(self, name: str) -> Iterator[str]:
        """Each job's value; nothing where it is not text."""
        usual = _string(self._common.get(name, ""))
        return (_string(job[name]) if name in job else usual for job in self._jobs)

    def flags(self, name: str, default: bool) -> Iterator[bool]:
        usual = self._common.get(name, str(default).lower())
        return (job.get(name, usual) == "true" for job in self._jobs)

    def commands(self, most: int) -> list[str]:
        columns = zip(
            range(most),
            *map(self.strings, ("GlidepoolCommand", "Cmd", "Arguments", "Args")),
            strict=False,
        )
        return [
            (new.replace("'", "") if FILES in ours else ours)
            or f"{PurePath(program).name} {new or old}".strip()
            for _, ours, program, new, old in columns
        ]

    def kinds(self) -> list[tuple[str, str, int]]:
        """Jobs that any site treats alike: their ad, the user that it names, and their number; the commonest first."""
        words = set(
            re.findall(
                r"\w+", " ".join(v for k, v in self._common.items() if _JUDGED.fullmatch(k)).lower()
            )
        )
        names = {name for job in self._jobs for name in job} | self._common.keys()
        judged = {name for name in names if _JUDGED.fullmatch(name) or name.lower() in words}
        judged -= {"GlidepoolPlaced"}
        varying = judged - {
            "DiskUsage",
            "ImageSize",
        }  # these differ with every input file, and rule nothing out
        counts = Counter(
            tuple(item for item in job.items() if item[0] in varying) for job in self._jobs
        )
        ads = (
            (dict(item for item in self._common.items() if item[0] in judged) | dict(own), n)
            for own, n in counts.most_common()
        )
        return [
            (
                "[" + "; ".join(f"{k} = {_new_syntax(v)}" for k, v in ad.items()) + "]",
                _string(ad.get("AcctGroupUser", "")),
                n,
            )
            for ad, n in ads
        ]


def _literal(value: object) -> str:
    return '"' + value.replace('"', '\\"') + '"' if isinstance(value, str) else str(value).lower()


def _string(value: str) -> str:
    return value[1:-1].replace('\\"', '"') if value.startswith('"') else ""


def _new_syntax(value: str) -> str:
    """In the old one a backslash escapes nothing but a quote."""
    return re.sub(r'\\(?!")', r"\\\\", value)
