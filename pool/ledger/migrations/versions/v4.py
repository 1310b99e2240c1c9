"""The catalogue: datasets, their files, and the parts of tasks over them."""

from alembic import op
from sqlalchemy import JSON, BigInteger, Column, Double, Text

revision = "4"
down_revision = "3"


def upgrade() -> None:
    op.create_table(
        "datasets",
        Column("id", Text, primary_key=True),
        Column("name", Text),
        Column("owner", BigInteger, nullable=False),
        Column("vo", Text, nullable=False),
        Column("created", Double, nullable=False),
    )
    op.create_table(
        "files",
        Column("dataset", Text, primary_key=True),
        Column("number", BigInteger, primary_key=True),
        *(Column(name, Text, nullable=False) for name in ("name", "sha256", "places")),
        *(Column(name, BigInteger, nullable=False) for name in ("size", "bad")),
        Column("events", BigInteger),
        Column("replicas", JSON, nullable=False),
    )
    op.create_table(
        "splits",
        Column("ticket", Text, primary_key=True),
        *(Column(name, Text, nullable=False) for name in ("dataset", "purpose")),
        Column("parts", BigInteger, nullable=False),
        Column("task", BigInteger),
        *(Column(name, BigInteger, nullable=False) for name in ("local", "cached", "fetched")),
    )
    op.create_table(
        "parts",
        Column("ticket", Text, primary_key=True),
        Column("part", BigInteger, primary_key=True),
        Column("files", JSON, nullable=False),
    )
