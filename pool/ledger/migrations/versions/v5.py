"""Accounting: core-seconds by the hour, jobs over time, and which pilots and attempts are in those sums."""

from alembic import op
from sqlalchemy import BigInteger, Boolean, Column, Double, Text, false

revision = "5"
down_revision = "4"


def upgrade() -> None:
    op.add_column("pilots", Column("gone", Double))
    for table in ("pilots", "attempts"):
        op.add_column(table, Column("counted", Boolean, nullable=False, server_default=false()))
        op.create_index(f"{table}_by_counted", table, ["counted"])
    op.create_index("jobs_in_order", "jobs", ["task", "cluster", "number"])
    op.create_index("jobs_by_end", "jobs", ["ended", "task"])
    op.create_table(
        "hours",
        Column("start", BigInteger, primary_key=True),
        *(Column(name, Text, primary_key=True) for name in ("site", "vo", "user")),
        *(
            Column(name, Double, nullable=False)
            for name in ("useful", "failed", "lost", "startup", "idle", "checks")
        ),
    )
    op.create_table(
        "load",
        *(Column(name, BigInteger, primary_key=True) for name in ("step", "start")),
        *(Column(name, Text, primary_key=True) for name in ("site", "vo")),
        Column("job_seconds", Double, nullable=False),
    )
