"""The first version of the ledger."""

from alembic import op
from sqlalchemy import JSON, BigInteger, Column, Double, String, Text

revision = "1"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "pilots",
        Column("tag", Text, primary_key=True),
        Column("site", Text, nullable=False),
        Column("vo", Text, nullable=False),
        Column("asked", JSON, nullable=False),
        Column("walltime", Double, nullable=False),
        Column("created", Double, nullable=False),
        Column("state", String(20), nullable=False),
        Column("since", Double, nullable=False),
        Column("site_id", Text),
        Column("started", Double),
        Column("instance", Text),
        Column("node", Text),
        Column("granted", JSON),
        Column("deadline", Double),
        Column("joined", Double),
        Column("ending", String(20)),
        Column("step", Text, nullable=False),
        Column("detail", Text, nullable=False),
        Column("origin", String(20), nullable=False),
        Column("no_sandbox", Text, nullable=False),
        Column("only_for", Text, nullable=False),
    )
    op.create_index("pilots_by_state", "pilots", ["state", "since"])
    op.create_index("pilots_by_deadline", "pilots", ["deadline"])
    op.create_index("pilots_by_site", "pilots", ["site", "since"])
    op.create_table(
        "nodes",
        Column("site", Text, primary_key=True),
        Column("name", Text, primary_key=True),
        Column("facts", Text, nullable=False),
        Column("seen", Double, nullable=False),
    )
    op.create_table(
        "pauses", Column("site", Text, primary_key=True), Column("reason", Text, nullable=False)
    )
    op.create_table(
        "attempts",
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
        Column("blame", String(20)),
        Column("reason", Text, nullable=False),
    )
    op.create_table(
        "bans",
        Column("site", Text, primary_key=True),
        Column("nodes", Text, primary_key=True),
        Column("user", Text, primary_key=True),
        Column("ground", String(20), nullable=False),
        Column("reason", Text, nullable=False),
        Column("since", Double, nullable=False),
        Column("until", Double),
        Column("strikes", BigInteger, nullable=False),
        Column("evidence", Text, nullable=False),
    )
    op.create_table(
        "cursor",
        Column("inode", BigInteger, nullable=False),
        Column("offset", BigInteger, nullable=False),
    )
    op.create_index("attempts_by_node", "attempts", ["node", "start"])
    op.create_index("attempts_by_pilot", "attempts", ["pilot"])
    op.create_index("attempts_by_end", "attempts", ["end"])
