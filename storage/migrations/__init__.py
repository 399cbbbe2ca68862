"""Alembic migrations for our own tables."""
