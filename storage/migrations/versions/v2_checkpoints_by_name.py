"""Checkpoints hold tensors by name, which a release that reads format 1 must not be given.

Those of format 1 are converted as they are adopted, since that takes the user's model.
"""

from alembic import op

revision = "2"
down_revision = "1"


def upgrade() -> None:
    # On SQLite, Optuna's ask() reads a WAITING trial with no lock. On this error it leaves the trial to whoever has it.
    if op.get_bind().dialect.name == "sqlite":
        op.execute(
            "CREATE TRIGGER sgd_study_one_taker BEFORE UPDATE OF state ON trials "
            "WHEN OLD.state = 'RUNNING' AND NEW.state = 'RUNNING' "
            "BEGIN SELECT RAISE(ABORT, 'the trial has been taken'); END"
        )
