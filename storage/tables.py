"""The tables that we read and write: Optuna's, which Optuna creates, and ours, which the migrations create.

Optuna's are described here so that a whole pack can be written in a few statements, within our own transaction.
tests/storage/test_contract.py holds them to what Optuna's own calls write.
"""

from typing import Any

import sqlalchemy as sa

_optuna = sa.MetaData()
ours = sa.MetaData()


def _stock(name: str, key: str, /, **columns: Any) -> sa.Table:
    others = (sa.Column(column, kind) for column, kind in columns.items())
    return sa.Table(name, _optuna, sa.Column(key, sa.Integer, primary_key=True), *others)


_INT, _TEXT, _REAL = sa.Integer, sa.Text, sa.Double
_KINDS = ("FINITE", "INF_POS", "INF_NEG", "NAN")

studies = _stock("studies", "study_id", study_name=_TEXT)
directions = _stock(
    "study_directions",
    "study_direction_id",
    study_id=_INT,
    objective=_INT,
    direction=sa.Enum("NOT_SET", "MINIMIZE", "MAXIMIZE", name="studydirection"),
)
study_attrs = _stock("study_user_attributes", "study_user_attribute_id", study_id=_INT, key=_TEXT, value_json=_TEXT)
study_system_attrs = _stock(
    "study_system_attributes", "study_system_attribute_id", study_id=_INT, key=_TEXT, value_json=_TEXT
)
trials = _stock(
    "trials",
    "trial_id",
    number=_INT,
    study_id=_INT,
    state=sa.Enum("RUNNING", "COMPLETE", "PRUNED", "FAIL", "WAITING", name="trialstate"),
    datetime_start=sa.DateTime,
    datetime_complete=sa.DateTime,
)
trial_attrs = _stock("trial_user_attributes", "trial_user_attribute_id", trial_id=_INT, key=_TEXT, value_json=_TEXT)
system_attrs = _stock(
    "trial_system_attributes", "trial_system_attribute_id", trial_id=_INT, key=_TEXT, value_json=_TEXT
)
params = _stock("trial_params", "param_id", trial_id=_INT, param_name=_TEXT, param_value=_REAL, distribution_json=_TEXT)
values = _stock(
    "trial_values",
    "trial_value_id",
    trial_id=_INT,
    objective=_INT,
    value=_REAL,
    value_type=sa.Enum(*_KINDS[:3], name="trialvaluetype"),
)
curves = _stock(
    "trial_intermediate_values",
    "trial_intermediate_value_id",
    trial_id=_INT,
    step=_INT,
    intermediate_value=_REAL,
    intermediate_value_type=sa.Enum(*_KINDS, name="trialintermediatevaluetype"),
)

heartbeats = _stock("trial_heartbeats", "trial_heartbeat_id", trial_id=_INT)
OF_A_STUDY = (directions, study_attrs, study_system_attrs)
OF_A_TRIAL = (params, values, curves, trial_attrs, system_attrs)

# Our rows name a study by a random id kept in its attributes, because SQLite reuses the id of a deleted study.
workers = sa.Table(
    "sgd_study_workers",
    ours,
    sa.Column("worker", sa.String(32), primary_key=True),
    sa.Column("host", sa.Text, nullable=False),
    sa.Column("boot", sa.Text, nullable=False),
    sa.Column("namespace", sa.Text, nullable=False),
    sa.Column("pid", sa.Integer, nullable=False),
    sa.Column("born", sa.Double, nullable=False),
    sa.Column("device", sa.Text, nullable=False),
    sa.Column("studies", sa.JSON, nullable=False),
    sa.Column("expires", sa.Double, nullable=False),
    sa.Column("silent", sa.Double),  # seconds since its trials last made progress
)
leases = sa.Table(
    "sgd_study_leases",
    ours,
    sa.Column("study", sa.String(32), primary_key=True),
    sa.Column("number", sa.Integer, primary_key=True),
    sa.Column("worker", sa.String(32), nullable=False),
)
blobs = sa.Table(
    "sgd_study_blobs",
    ours,
    sa.Column("study", sa.String(32), primary_key=True),
    sa.Column("kind", sa.String(16), primary_key=True),
    sa.Column("number", sa.Integer, primary_key=True),
    sa.Column("part", sa.Integer, primary_key=True),
    sa.Column("checksum", sa.BigInteger, nullable=False),
    sa.Column("content", sa.LargeBinary, nullable=False),
)
