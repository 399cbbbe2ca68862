"""Learning curves leave the user attributes, which stock tools show whole; and workers say how long they are silent."""

import sqlalchemy as sa
from alembic import op

revision = "3"
down_revision = "2"

_CURVES = """
    trial_user_attributes WHERE key = 'curves' AND trial_id IN (
        SELECT trial_id FROM trial_user_attributes WHERE key = 'hyperparameters'
    ) AND trial_id IN (
        SELECT trial_id FROM trials WHERE study_id IN (
            SELECT study_id FROM study_user_attributes WHERE key IN ('uid', 'definition')
            GROUP BY study_id HAVING count(*) = 2
        )
    )
"""


def upgrade() -> None:
    op.add_column("sgd_study_workers", sa.Column("silent", sa.Double))
    op.execute(
        "INSERT INTO trial_system_attributes (trial_id, key, value_json) "
        f"SELECT trial_id, 'sgd_study.curves', value_json FROM {_CURVES}"
    )
    op.execute(f"DELETE FROM {_CURVES}")
