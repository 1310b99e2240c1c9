"""The books: tasks, jobs, and what each attempt used. HTCondor's records are read again from their start."""

from alembic import op
from sqlalchemy import BigInteger, Column, Double, String, Text

revision = "3"
down_revision = "2"


def upgrade() -> None:
    op.drop_table("cursor")
    op.create_table(
        "cursors",
        Column("name", Text, primary_key=True),
        *(Column(name, BigInteger, nullable=False) for name in ("mark", "offset")),
    )
    for name, kind in (
        ("executing", Double),
        ("cpu", Double),
        ("memory", BigInteger),
        ("cores", BigInteger),
        ("hardware", Text),
    ):
        op.add_column("attempts", Column(name, kind))
    op.create_table(
        "tasks",
        Column("task", BigInteger, primary_key=True),
        *(Column(name, Text, nullable=False) for name in ("vo", "user", "command")),
        *(Column(name, BigInteger, nullable=False) for name in ("succeeded", "failed", "removed")),
    )
    op.create_table(
        "jobs",
        *(Column(name, BigInteger, primary_key=True) for name in ("cluster", "number")),
        Column("task", BigInteger, nullable=False),
        Column("state", String(20), nullable=False),
        *(Column(name, Text, nullable=False) for name in ("vo", "user", "command", "reason")),
        *(Column(name, Text, nullable=False) for name in ("output", "error", "step", "dag_node")),
        *(Column(name, Double) for name in ("submitted", "ended")),
        *(Column(name, Text) for name in ("site", "node")),
        Column("exit_code", BigInteger),
    )
    op.create_index("jobs_by_task", "jobs", ["task", "state", "dag_node"])
    op.create_index("jobs_by_node", "jobs", ["task", "dag_node", "cluster"])
