"""Workers, their leases, and checkpoints and weights."""

import sqlalchemy as sa
from alembic import op

revision = "1"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "sgd_study_workers",
        sa.Column("worker", sa.String(32), primary_key=True),
        *(sa.Column(name, sa.Text, nullable=False) for name in ("host", "boot", "namespace", "device")),
        *(sa.Column(name, sa.Double, nullable=False) for name in ("born", "expires")),
        sa.Column("pid", sa.Integer, nullable=False),
        sa.Column("studies", sa.JSON, nullable=False),
    )
    op.create_table(
        "sgd_study_leases",
        sa.Column("study", sa.String(32), primary_key=True),
        sa.Column("number", sa.Integer, primary_key=True),
        sa.Column("worker", sa.String(32), nullable=False),
    )
    op.create_table(
        "sgd_study_blobs",
        sa.Column("study", sa.String(32), primary_key=True),
        sa.Column("kind", sa.String(16), primary_key=True),
        *(sa.Column(name, sa.Integer, primary_key=True) for name in ("number", "part")),
        sa.Column("checksum", sa.BigInteger, nullable=False),
        sa.Column("content", sa.LargeBinary, nullable=False),
    )
    if op.get_bind().dialect.name == "postgresql":  # weights do not compress, and trying is slow
        op.execute("ALTER TABLE sgd_study_blobs ALTER COLUMN content SET STORAGE EXTERNAL")
