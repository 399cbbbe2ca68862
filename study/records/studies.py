"""What a study stores."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal, Self

import sqlalchemy as sa
from pydantic import Field, ValidationError, model_validator

from objectives.factories import Source, is_code
from objectives.metrics import METRICS, Metric, objective_value, own_metric, reported
from objectives.optimizers.entry import Optimizer
from objectives.optimizers.table import OPTIMIZERS, entry_of
from objectives.spaces import Space
from storage import studies
from storage.studies import StoredStudy
from study.config.outside import NAME
from study.records.record import Record

RERUNS, RETRAINING = "-reruns", "-retrain-{epochs}"
OWN_CODE = "your own code"


def as_stored(source: Source | None) -> str | None:
    """Code is never run from a database, so `OWN_CODE` stands for its place."""
    return None if source is None else OWN_CODE if is_code(source) else str(source)


class Definition(Record):
    """Every setting that changes a trial's value."""

    optimizer: Annotated[str, Field(pattern=f"^{NAME.pattern}$")]
    optimizer_class: str = ""  # the name of an outside one
    dataset: str = ""
    data: str = ""  # a digest of the training and validation splits
    model: str = ""
    width: int | None = None
    loss: str = ""
    signature: list[float] = []  # what the user's own model and loss give on seeded examples
    response: list[float] | None = None  # the same at other weights; None, like the next, in format 1
    parameters: str | None = None  # which ones train
    metric: str
    direction: Literal["minimize", "maximize"] | None = None  # of the user's own metric
    regression: bool = False
    guess: float
    epochs: int
    batch_size: int = 0
    augment: bool = False
    average: bool = False
    precision: str = ""
    seed: int = 0

    @model_validator(mode="after")
    def _known(self) -> Self:
        if not (self.optimizer_class or self.optimizer in OPTIMIZERS):
            raise ValueError(self.optimizer)
        if not (self.direction or self.metric in METRICS):
            raise ValueError(self.metric)
        return self

    @property
    def judged_by(self) -> Metric:
        return (
            own_metric(self.metric, self.direction == "minimize", self.guess)
            if self.direction
            else METRICS[self.metric]
        )

    @property
    def metrics(self) -> tuple[Metric, ...]:
        return reported(self.judged_by, self.regression)


class Budget(Record):
    n_trials: int = 0
    survey: int = 0
    survey_given: bool = False
    # Of the last launch:
    pruner: str | None = None
    sampler: str | None = None  # as `as_stored` gives it


class Packing(Record):
    """What a timing on a GPU chose."""

    width: int
    stacked: bool


class Sources(Record):
    """Where the task came from, as `as_stored` gives it."""

    dataset: str | None = None
    data_dir: str | None = None
    image_size: int | None = None
    model: str | None = None
    loss: str | None = None
    optimizer: str | None = None
    metric: str | None = None
    direction: str | None = None
    target: str | None = None
    task: str | None = None
    transform: str | None = None
    normalise: str | None = None
    stream: bool | None = None


class Inputs(Record):
    """What exported weights expect and predict."""

    shape: list[int] = []
    mean: list[float] | None = None
    std: list[float] | None = None
    class_names: list[str] = []
    features: list[dict[str, Any]] = []  # how each input is made from a table's columns
    target_mean: list[float] | None = None  # a prediction is the output × target_std + target_mean
    target_std: list[float] | None = None


@dataclass(frozen=True)
class Expected:
    """A mean over seeds with its 90% interval, in the metric's units. For a loss it is the geometric mean."""

    value: float
    low: float
    high: float
    seed_deviation: float
    runs: int  # that measured it; 0 for a prediction


class Parameter(Record):
    """What the analysis says of one parameter."""

    name: str  # Optuna's
    label: str
    recommended: str
    safe: str
    total: tuple[float, float, float] | None  # its index, and that one's 90% interval; None if no effect stands out
    first: tuple[float, float, float] | None


class Recommendation(Record):
    """The analysis's answer, kept so that `status` and the dashboard need not work it out."""

    trials: int  # that had finished
    settings: dict[str, Any] = {}  # the tuned parameters, as users write them
    hyperparameters: dict[str, Any] = {}
    expected: Expected | None = None  # None if nothing can be recommended
    notes: list[str] = []
    parameters: list[Parameter] = []  # the most important first
    limit: float | None = None  # the worst value that counts as safe


class Finalist(Record):
    """The recommended setting that a comparison reran."""

    basis: tuple[str, int]  # the search's uid and its number of trials
    hyperparameters: dict[str, Any] | None


class Choice(Record):
    """One optimizer's part in a comparison."""

    origin: str
    tuned: dict[str, Any]
    untuned: dict[str, Any] | None
    survey: list[float]
    search_value: float | None = None  # what the search saw of the chosen setting
    search: str | None = None  # its uid; None in format 1

    def is_from(self, search: StoredStudy) -> bool:
        return self.search in (None, search.uid)


class Comparison(Record):
    budget: int
    seeds: int
    test_examples: int
    reference: str  # the user's choice, or the baseline that did best on validation, on the selection's seeds
    reference_given: bool = False
    choices: dict[str, Choice]


class LaunchRecord(Record):
    """What every study that our workers fill stores."""

    budget: Budget = Budget()
    recommendation: Recommendation | None = None
    analysed_trials: int = 0


class ObjectiveRecord(LaunchRecord):
    """Of a study of the user's own objective."""

    own_objective: str  # its name
    objective_seed: int


class StudyRecord(LaunchRecord):
    definition: Definition
    packings: dict[str, Packing] = {}  # by the kind of card and the limits of the choice
    # Of a search:
    space: Space | None = None
    sources: Sources = Sources()
    inputs: Inputs = Inputs()
    training_examples: int = 0
    versions: dict[str, str] = {}
    # Of reruns:
    guesses: dict[str, float] = {}  # test figures, which stand in for those of a run that failed
    test_data: str | None = None
    recommended: Finalist | None = None
    comparison: Comparison | None = None

    @property
    def metric(self) -> Metric:
        return self.definition.judged_by

    @property
    def optimizer(self) -> Optimizer:
        return entry_of(self.definition.optimizer)


def read_record(attributes: Mapping[str, Any]) -> StudyRecord | None:
    """None for a study that is not ours, whatever its attributes are called."""
    try:
        return StudyRecord.read(attributes)
    except ValidationError:
        return None


@dataclass(frozen=True)
class LaunchedStudy(StoredStudy):
    """One that our workers fill. As it stands, that of the user's own objective."""

    record: LaunchRecord

    @property
    def metric(self) -> Metric:
        return objective_value(self.minimize)

    @property
    def epochs(self) -> int | None:
        return None

    @property
    def is_search(self) -> bool:
        return True

    @property
    def space(self) -> Space:
        """As far as it is known before any trial."""
        return Space({})

    @property
    def short_name(self) -> str:
        """The `--name` that it goes by."""
        return self.name


@dataclass(frozen=True)
class OurStudy(LaunchedStudy):
    """Of one optimizer, on our own training."""

    record: StudyRecord

    @property
    def metric(self) -> Metric:
        return self.record.metric

    @property
    def epochs(self) -> int:
        return self.definition.epochs

    @property
    def definition(self) -> Definition:
        return self.record.definition

    @property
    def is_search(self) -> bool:
        return self.record.space is not None

    @property
    def is_retraining(self) -> bool:
        """Such a study has its own number of epochs."""
        return not (self.is_search or self.name.endswith(RERUNS))

    @property
    def space(self) -> Space:
        return self.record.space or Space({})

    @property
    def short_name(self) -> str:
        kind = RETRAINING.format(epochs=self.definition.epochs) if self.is_retraining else RERUNS
        return self.name.removesuffix("" if self.is_search else kind).removesuffix(f"-{self.definition.optimizer}")


def recognise(study: StoredStudy) -> StoredStudy:
    """An `OurStudy` or a `LaunchedStudy`, if it is one."""
    if record := read_record(study.attrs):
        return OurStudy(study.id, study.name, study.minimize, study.attrs, record)
    with suppress(ValidationError):
        return LaunchedStudy(study.id, study.name, study.minimize, study.attrs, ObjectiveRecord.read(study.attrs))
    return study


def read_studies(connection: sa.Connection) -> list[StoredStudy]:
    return [recognise(study) for study in studies.read_all(connection)]


def ours(found: list[StoredStudy], name: str | None = None) -> list[OurStudy]:
    return [study for study in found if isinstance(study, OurStudy) and name in (None, study.short_name)]


def launched(found: list[StoredStudy]) -> list[LaunchedStudy]:
    return [study for study in found if isinstance(study, LaunchedStudy)]


def reread[S: LaunchedStudy](connection: sa.Connection, study: S) -> S:
    return _with_attrs(study, studies.reread(connection, study))


def create(connection: sa.Connection, name: str, record: StudyRecord) -> OurStudy:
    made = studies.create(connection, name, record.metric.minimize, record.attributes())
    return OurStudy(made.id, name, made.minimize, made.attrs, StudyRecord.read(made.attrs))


def update[S: LaunchedStudy](connection: sa.Connection, study: S, **changes: Any) -> S:
    """`changes` are fields of its record. No other attribute is written."""
    studies.check_exists(connection, study)
    attributes = study.record.model_copy(update=changes).attributes()
    return _with_attrs(study, studies.set_attrs(connection, study, {key: attributes[key] for key in changes}))


def _with_attrs[S: LaunchedStudy](study: S, stored: StoredStudy) -> S:
    return replace(study, attrs=stored.attrs, record=study.record.read(stored.attrs))
