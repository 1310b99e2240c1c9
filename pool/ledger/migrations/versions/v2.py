"""Usage, for fair share."""

from alembic import op
from sqlalchemy import Column, Double, Text

revision = "2"
down_revision = "1"


def upgrade() -> None:
    op.create_table(
        "usage",
        *(Column(name, Text, primary_key=True) for name in ("site", "vo", "group", "user")),
        Column("amount", Double, nullable=False),
        Column("at", Double, nullable=False),
    )
