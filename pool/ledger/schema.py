"""The ledger's tables. A change here needs a migration in `migrations/versions`."""

from typing import Any

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    Double,
    Enum,
    Index,
    MetaData,
    Table,
    TypeDecorator,
    UnicodeText,
    false,
)

from glidepool.pilot.endings import Ending
from glidepool.pool.condor.attempt_records import Blame
from glidepool.pool.jobs import JobState
from glidepool.pool.ledger.records import BanCause, Origin, State
from glidepool.pool.ledger.sums.core_time import Use
from glidepool.pool.resources import Resources


class _WithoutZeros(TypeDecorator[str]):
    """Text with spaces for zero bytes, which PostgreSQL refuses and a node's output may have."""

    impl = UnicodeText
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: object) -> str | None:
        return value and value.replace("\0", " ")


Text = UnicodeText().with_variant(_WithoutZeros(), "postgresql")


class Amounts(TypeDecorator[Resources]):
    """A column of `Resources`, stored as a JSON object."""

    impl = JSON(none_as_null=True)
    cache_ok = True

    def process_bind_param(self, value: Resources | None, dialect: object) -> Any:
        return value and value._asdict()

    def process_result_value(self, value: Any, dialect: object) -> Resources | None:
        return Resources(**value) if value else None


def _word(kind: type[Any]) -> Enum:
    """A column type that stores an enum's values as plain text."""
    return Enum(
        kind, native_enum=False, length=20, values_callable=lambda kind: [m.value for m in kind]
    )


metadata = MetaData()

pilots = Table(
    "pilots",
    metadata,
    Column("tag", Text, primary_key=True),
    Column("site", Text, nullable=False),
    Column("vo", Text, nullable=False),
    Column("asked", Amounts, nullable=False),
    Column("walltime", Double, nullable=False),
    Column("created", Double, nullable=False),
    Column("state", _word(State), nullable=False),
    Column("since", Double, nullable=False),
    Column("site_id", Text),
    Column("started", Double),
    Column("instance", Text),
    Column("node", Text),
    Column("granted", Amounts),
    Column("deadline", Double),
    Column("joined", Double),
    Column("ending", _word(Ending)),
    Column("step", Text, nullable=False),
    Column("detail", Text, nullable=False),
    Column("origin", _word(Origin), nullable=False),
    Column("no_sandbox", Text, nullable=False),
    Column("only_for", Text, nullable=False),
    Column("gone", Double),
    Column("counted", Boolean, nullable=False, server_default=false()),
    Index("pilots_by_counted", "counted"),
    Index("pilots_by_state", "state", "since"),
    Index("pilots_by_deadline", "deadline"),
    Index("pilots_by_site", "site", "since"),
)

nodes = Table(
    "nodes",
    metadata,
    Column("site", Text, primary_key=True),
    Column("name", Text, primary_key=True),
    Column("facts", Text, nullable=False),
    Column("seen", Double, nullable=False),
)

pauses = Table(
    "pauses",
    metadata,
    Column("site", Text, primary_key=True),
    Column("reason", Text, nullable=False),
)

attempts = Table(
    "attempts",
    metadata,
    Column("task", BigInteger, primary_key=True),
    Column("number", BigInteger, primary_key=True),
    Column("run", BigInteger, primary_key=True),
    Column("vo", Text, nullable=False),
    Column("user", Text, nullable=False),
    Column("site", Text, nullable=False),
    Column("node", Text, nullable=False),
    Column("pilot", Text, nullable=False),
    Column("start", Double, nullable=False),
    Column("end", Double),
    Column("exit_code", BigInteger),
    Column("blame", _word(Blame)),
    Column("reason", Text, nullable=False),
    Column("executing", Double),
    Column("cpu", Double),
    Column("memory", BigInteger),
    Column("cores", BigInteger),
    Column("hardware", Text),
    Column("counted", Boolean, nullable=False, server_default=false()),
    Index("attempts_by_counted", "counted"),
    Index("attempts_by_node", "node", "start"),
    Index("attempts_by_pilot", "pilot"),
    Index("attempts_by_end", "end"),
)

bans = Table(
    "bans",
    metadata,
    Column("site", Text, primary_key=True),
    Column("nodes", Text, primary_key=True),
    Column("user", Text, primary_key=True),
    Column("ground", _word(BanCause), nullable=False),
    Column("reason", Text, nullable=False),
    Column("since", Double, nullable=False),
    Column("until", Double),
    Column("strikes", BigInteger, nullable=False),
    Column("evidence", Text, nullable=False),
)

cursors = Table(
    "cursors",
    metadata,
    Column("name", Text, primary_key=True),
    Column("mark", BigInteger, nullable=False),
    Column("offset", BigInteger, nullable=False),
)

tasks = Table(
    "tasks",
    metadata,
    Column("task", BigInteger, primary_key=True),
    Column("vo", Text, nullable=False),
    Column("user", Text, nullable=False),
    Column("command", Text, nullable=False),
    Column("succeeded", BigInteger, nullable=False),
    Column("failed", BigInteger, nullable=False),
    Column("removed", BigInteger, nullable=False),
    Column("dag", Text, nullable=False, server_default=""),
)

# A job's cluster is its task, unless DAGMan submitted it. An attempt's `task` is that cluster.
jobs = Table(
    "jobs",
    metadata,
    Column("cluster", BigInteger, primary_key=True),
    Column("number", BigInteger, primary_key=True),
    Column("task", BigInteger, nullable=False),
    Column("state", _word(JobState), nullable=False),
    Column("vo", Text, nullable=False),
    Column("user", Text, nullable=False),
    Column("command", Text, nullable=False),
    Column("reason", Text, nullable=False),
    Column("output", Text, nullable=False),
    Column("error", Text, nullable=False),
    Column("step", Text, nullable=False),
    Column("dag_node", Text, nullable=False),
    Column("submitted", Double),
    Column("ended", Double),
    Column("site", Text),
    Column("node", Text),
    Column("exit_code", BigInteger),
    Column("starts", BigInteger, nullable=False, server_default="0"),
    Column("is_dagman", Boolean, nullable=False, server_default=false()),
    Index("jobs_in_order", "task", "cluster", "number"),
    Index("jobs_by_end", "ended", "task"),
    Index("jobs_by_task", "task", "state", "dag_node"),
    Index("jobs_by_node", "task", "dag_node", "cluster"),
)

usage = Table(
    "usage",
    metadata,
    Column("site", Text, primary_key=True),
    Column("vo", Text, primary_key=True),
    Column("group", Text, primary_key=True),
    Column("user", Text, primary_key=True),
    Column("amount", Double, nullable=False),
    Column("at", Double, nullable=False),
)

hours = Table(
    "hours",
    metadata,
    Column("start", BigInteger, primary_key=True),
    Column("site", Text, primary_key=True),
    Column("vo", Text, primary_key=True),
    Column("user", Text, primary_key=True),
    *(Column(use.value, Double, nullable=False) for use in Use),
)

load = Table(
    "load",
    metadata,
    Column("step", BigInteger, primary_key=True),
    Column("start", BigInteger, primary_key=True),
    Column("site", Text, primary_key=True),
    Column("vo", Text, primary_key=True),
    Column("job_seconds", Double, nullable=False),
)

datasets = Table(
    "datasets",
    metadata,
    Column("id", Text, primary_key=True),
    Column("name", Text),
    Column("owner", BigInteger, nullable=False),
    Column("vo", Text, nullable=False),
    Column("created", Double, nullable=False),
)

files = Table(
    "files",
    metadata,
    Column("dataset", Text, primary_key=True),
    Column("number", BigInteger, primary_key=True),
    Column("name", Text, nullable=False),
    Column("sha256", Text, nullable=False),
    Column("places", Text, nullable=False),
    Column("size", BigInteger, nullable=False),
    Column("bad", BigInteger, nullable=False),
    Column("events", BigInteger),
    Column("replicas", JSON, nullable=False),
)

splits = Table(
    "splits",
    metadata,
    Column("ticket", Text, primary_key=True),
    Column("dataset", Text, nullable=False),
    Column("purpose", Text, nullable=False),
    Column("parts", BigInteger, nullable=False),
    Column("task", BigInteger),
    Column("local", BigInteger, nullable=False),
    Column("cached", BigInteger, nullable=False),
    Column("fetched", BigInteger, nullable=False),
)

parts = Table(
    "parts",
    metadata,
    Column("ticket", Text, primary_key=True),
    Column("part", BigInteger, primary_key=True),
    Column("files", JSON, nullable=False),
)
