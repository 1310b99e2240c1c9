"""How often each job started, which jobs are DAGMan itself, and each DAG's verdict."""

from alembic import op
from sqlalchemy import BigInteger, Boolean, Column, Text, false

revision = "6"
down_revision = "5"


def upgrade() -> None:
    op.add_column("jobs", Column("starts", BigInteger, nullable=False, server_default="0"))
    op.add_column("jobs", Column("is_dagman", Boolean, nullable=False, server_default=false()))
    op.add_column("tasks", Column("dag", Text, nullable=False, server_default=""))
    op.execute(
        "UPDATE jobs SET starts = (SELECT count(*) FROM attempts WHERE task = jobs.cluster AND number = jobs.number)"
    )
    op.execute("UPDATE jobs SET is_dagman = true WHERE site IS NULL AND error LIKE '%.lib.err'")
    verdict = "SELECT state FROM jobs WHERE cluster = tasks.task AND number = 0 AND is_dagman"
    op.execute(f"UPDATE tasks SET dag = ({verdict}) WHERE EXISTS ({verdict})")
    for state in ("succeeded", "failed", "removed"):
        op.execute(f"UPDATE tasks SET {state} = {state} - 1 WHERE dag = '{state}' AND {state} > 0")
