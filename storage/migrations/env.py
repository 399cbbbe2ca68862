"""Alembic runs this inside the transaction that `storage.schema` opened."""

from alembic import context

from storage.schema import VERSION_TABLE

context.configure(connection=context.config.attributes["connection"], version_table=VERSION_TABLE)
context.run_migrations()
