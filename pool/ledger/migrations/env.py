"""Alembic runs this file, with the connection that the ledger hands it."""

from alembic import context

context.configure(
    context.config.attributes["connection"], render_as_batch=True, transactional_ddl=True
)
context.run_migrations()
