"""No table changes. Checkpoints now hold tensors by name, which a release that reads format 1 must not be given."""

revision = "2"
down_revision = "1"


def upgrade() -> None:
    """Checkpoints of format 1 are converted as they are adopted, since that takes the user's model."""
