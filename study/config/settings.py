"""Every setting, declared once. Its flag, its TOML key, its check and its help all come from here."""

import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator, model_validator

from objectives.factories import Source, is_code, label
from objectives.metrics import LOSS, METRICS
from objectives.optimizers.entry import Optimizer
from objectives.optimizers.table import OPTIMIZERS, outside
from objectives.spaces import Space
from study.config.errors import InputError, suggest
from study.config.outside import checked_class, name_for, outside_space, task_space
from study.config.space import checked_setting, configured_space

CODE_KEYS = ("dataset", "model", "loss", "metric", "transform")  # these may name the user's own code
SAMPLERS = ("tpe", "gp", "random")
USUAL_SCHEDULE = (10, 128)  # epochs and batch size
NAMED_DATASETS = {"digits": (20, 32)} | dict.fromkeys(("mnist", "fashion-mnist", "cifar10", "cifar100"), USUAL_SCHEDULE)


def each_optimizer(given: Any) -> list[Source]:
    """From one, a list, or text that parts them by commas."""
    listed = given if isinstance(given, list | tuple) else [given]
    return [one for entry in listed for one in ([entry] if callable(entry) else map(str.strip, str(entry).split(",")))]


def _count(default: int | None, low: int, high: int, description: str) -> Any:
    return Field(default, ge=low, le=high, description=description)


def _about(default: Any, description: str, **checks: Any) -> Any:
    return Field(default, description=description, **checks)


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)

    storage: str = _about("sqlite:///study.db", "SQLite or PostgreSQL URL; or set STUDY_STORAGE", repr=False)
    name: str | None = _about(None, "the studies are NAME-OPTIMIZER (default: DATASET-MODEL)", max_length=200)

    objective: Source | None = _about(None, "FILE.py:FUNCTION, your own Optuna objective, in place of our training")
    optimizer: list[str] = _about(
        ["sgd-sa", "sgd-g2"], f"repeatable; of {', '.join(OPTIMIZERS)}, or MODULE:CLASS", min_length=1
    )
    optimizers: dict[str, dict[str, Any]] = {}
    dataset: Source = _about(
        "digits", f"{', '.join(NAMED_DATASETS)}, FILE.npz, FILE.csv, FILE.parquet, an image folder, or FILE.py:FACTORY"
    )
    data_dir: Path | None = _about(None, "a folder that already holds the named data set's files")
    image_size: int | None = _count(None, 1, 4096, "the side to which an image folder is scaled and cropped")
    target: str | None = _about(None, "the column of a table to predict")
    task: Literal["classification", "regression"] | None = _about(
        None, "classification or regression (default: as the labels show)"
    )
    transform: Source | None = _about(None, "FILE.py:FUNCTION from each training image to another, such as RandAugment")
    normalise: Literal["auto", "data", "imagenet"] = _about("auto", "auto is a pretrained timm model's own, else data")
    stream: bool = _about(False, "read a Dataset through a DataLoader even if it could be held in memory")
    model: Source = _about("mlp", "mlp, cnn, vgg16, resnet34, a torchvision classifier, timm/NAME, or FILE.py:FACTORY")
    width: int | None = _count(None, 1, 8192, "the width of the model's first hidden layer")
    loss: Source | None = _about(
        None, "FILE.py:FUNCTION of (scores, classes), in place of cross-entropy or the squared error"
    )
    metric: Source = _about(LOSS.name, "what judges a trial: loss, accuracy, or FILE.py:FUNCTION of (outputs, targets)")
    direction: Literal["minimize", "maximize"] | None = _about(
        None, "minimize or maximize, for your own metric or objective"
    )
    epochs: int | None = _count(None, 1, 10_000, "epochs in a trial (default: 20 for digits, otherwise 10)")
    batch_size: int | None = _count(
        None, 1, 1_000_000, "(default: 32 for digits, otherwise 128, but at most a quarter of the training examples)"
    )
    batch_sizes: Any = None  # `batch_size`, when it is a range or choices
    augment: bool = _about(False, "crop and flip training images at random")
    average: bool = _about(False, "validate and keep a running average of the weights")
    weight_decay: Any = _about(None, "L2 coefficient for every optimizer; a range in --config tunes it")
    safeguard: bool = _about(True, "SGD-G2's shortest probe; without it, the bare published rule")
    precision: Literal["auto", "float32", "bfloat16", "float64"] = _about("auto", "auto is chosen once, for good")
    seed: int = _count(0, 0, 2**32 - 1, "fixes the sampled settings, initial weights and batch order")
    space: dict[str, dict[str, Any]] = {}
    enqueue: dict[str, Annotated[list[dict[str, Any]], Field(max_length=1000)]] = {}

    n_trials: int = _count(200, 1, 100_000, "each study's total, over all workers and launches")
    survey: int | None = _count(None, 0, 100_000, "how many of them are Sobol points (default: three quarters or more)")
    pruner: Literal["calibrated", "none"] = _about("calibrated", "stop trials whose end the study's curves can infer")
    sampler: Source | None = _about(None, "for the search phase: tpe, gp, random or FILE.py:FACTORY (default: ours)")
    widen: bool = _about(False, "accept ranges wider than the stored ones, and keep the finished trials")

    workers: int | None = _count(None, 1, 512, "processes on this machine (default: one for each GPU, or else core)")
    device: Annotated[str, Field(pattern=r"^(auto|cpu|cuda(:\d+)?)$")] = _about("auto", "auto, cpu, cuda or cuda:N")
    pack: int | None = _count(None, 1, 1024, "trials that a worker trains at once (default: chosen for the model)")
    compile: Literal["auto", "on", "off"] = _about("auto", "compile the training step")
    timeout: float | None = _about(None, "stop cleanly after this long: seconds, 90m, 12h or 1:30:00", gt=0)
    trial_timeout: float | None = _about(None, "the longest that one trial may take, in the same forms", gt=0)
    dry_run: bool = _about(False, "print the plan, with its measured time and memory, and store nothing")
    lease_seconds: float = _about(60, "how long a silent worker keeps its trials", ge=1, le=86_400)
    checkpoint_seconds: float = _about(60, "the most work that a crash may lose", ge=0, le=86_400)

    seeds: int = _count(10, 1, 1000, "fresh seeds for the test figures")
    top: int = _count(3, 1, 100, "how many of each study's best trials compete with its recommended setting")
    selection_seeds: int = _count(5, 1, 1000, "fresh seeds on which they compete")
    reference: str | None = _about(None, "the optimizer to judge against (default: the best baseline)")
    untuned: bool = _about(True, "also run each optimizer's default settings")

    host: str = _about("127.0.0.1", "any but a loopback address needs STUDY_DASHBOARD_PASSWORD")
    port: int = _count(8080, 0, 65_535, "0 picks a free one")
    writable: bool = _about(False, "allow notes, renaming and deleting")
    out: Path | None = _about(None, "where to write")
    figures: Literal["pdf", "svg"] | None = _about(None, "also write each figure, for a paper")
    to: str | None = _about(None, "the SQLite or PostgreSQL URL to copy to", repr=False)
    yes: bool = _about(False, "do not ask")
    as_json: bool = _about(False, "print JSON")

    @field_validator("*", mode="before")
    @classmethod
    def _plain(cls, value: Any, info: Any) -> Any:
        if isinstance(value, bool) and cls.model_fields[info.field_name].annotation is not bool:
            raise ValueError("cannot be true or false")
        if isinstance(value, str) and (not value.strip() or re.search(r"[\x00-\x1f\x7f\ud800-\udfff]", value)):
            raise ValueError("cannot be blank or hold control characters")
        if info.field_name in CODE_KEYS:
            if not (callable(value) or isinstance(value, str | Path)):
                raise ValueError("must be a name, a path or a function")
            return str(value) if isinstance(value, Path) else value
        return value

    @model_validator(mode="before")
    @classmethod
    def _optimizers(cls, values: dict[str, Any]) -> dict[str, Any]:
        """A class that is given in place of a name gets one, and an entry in `optimizers`."""
        if "optimizer" not in values or not isinstance(classes := values.get("optimizers", {}), dict):
            return values
        given = each_optimizer(values["optimizer"])
        found: dict[str, dict[str, Source]] = {}
        for source in filter(is_code, given):
            if found.setdefault(name := name_for(source), {"class": source})["class"] != source:
                raise InputError(f"two optimizers would be named {name}. Give each a name, as [optimizers.NAME].")
        names = [name_for(one) if is_code(one) else str(one).lower() for one in given]
        return values | {"optimizer": list(dict.fromkeys(names)), "optimizers": classes | found}

    @model_validator(mode="before")
    @classmethod
    def _tuned_batch_size(cls, values: dict[str, Any]) -> dict[str, Any]:
        if isinstance(given := values.get("batch_size"), Mapping | list | tuple):
            return {key: value for key, value in values.items() if key != "batch_size"} | {"batch_sizes": given}
        return values

    @field_validator("metric")
    @classmethod
    def _metric(cls, value: Source) -> Source:
        if not (is_code(value) or value in METRICS):
            raise ValueError(f"should be {', '.join(METRICS)} or FILE.py:FUNCTION")
        return value

    @field_validator("objective", "sampler")
    @classmethod
    def _code(cls, value: Source, info: Any) -> Source:
        names = SAMPLERS if info.field_name == "sampler" else ()
        if not (is_code(value) or value in names):
            raise ValueError(f"should be {' or '.join([*names, 'FILE.py:FUNCTION'])}")
        return value

    @field_validator("data_dir", "out")
    @classmethod
    def _home(cls, value: Path) -> Path:
        return value.expanduser()

    @field_validator("timeout", "trial_timeout", mode="before")
    @classmethod
    def _duration(cls, value: Any) -> Any:
        if match := re.fullmatch(r"([\d.]+) ?([smhd])", str(value)):
            return float(match[1]) * {"s": 1, "m": 60, "h": 3600, "d": 86_400}[match[2]]
        if match := re.fullmatch(r"(\d+):(\d\d):(\d\d(?:\.\d+)?)", str(value)):
            return 3600 * int(match[1]) + 60 * int(match[2]) + float(match[3])
        return value

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        known = [*OPTIMIZERS, *self.optimizers]
        for name, table in self.optimizers.items():
            checked_class(name, table)
        for name in self.optimizer:
            if name not in known:
                raise InputError(
                    f"--optimizer must be among {', '.join(known)}, or be module:Class "
                    f"(got {name!r:.80}){suggest(name, known)}"
                )
        for key in ("space", "enqueue"):
            for optimizer in getattr(self, key):
                if optimizer not in known and (key, optimizer) != ("space", "model"):
                    raise InputError(f"{key}.{optimizer} is not an optimizer{suggest(optimizer, known)}")
        for optimizer in (*self.space.keys() - {"model"}, *self.optimizer):
            self.space_of(optimizer)
        for optimizer, settings in self.enqueue.items():
            for setting in settings:
                checked_setting(optimizer, self.space_of(optimizer), setting, f"enqueue.{optimizer}")
        if self.survey is not None and self.survey > self.n_trials:
            raise InputError(f"--survey {self.survey} is more than --n-trials {self.n_trials}")
        return self

    @property
    def study_name(self) -> str:
        if self.objective:
            return self.name or label(self.objective)
        return self.name or f"{label(self.dataset)}-{label(self.model)}"

    @property
    def launched(self) -> list[str]:
        """Those named; or else the usual ones, and any that the user has defined."""
        return self.optimizer if "optimizer" in self.model_fields_set else [*self.optimizer, *self.optimizers]

    def entry_of(self, optimizer: str) -> Optimizer:
        return OPTIMIZERS.get(optimizer) or outside(self.optimizers[optimizer]["class"])

    @property
    def task_space(self) -> Space:
        """What every optimizer's space holds beside its own parameters."""
        return task_space(self.batch_sizes, self.space.get("model", {}))

    def space_of(self, optimizer: str) -> Space:
        own, shared = self._own_space(optimizer), self.task_space
        return Space(own.tuned | shared.tuned, own.fixed | shared.fixed)

    def _own_space(self, optimizer: str) -> Space:
        if optimizer in self.optimizers:
            return outside_space(optimizer, self.space.get(optimizer, {}), self.weight_decay)
        switches = {name: getattr(self, name) for name in OPTIMIZERS[optimizer].switches}
        return configured_space(optimizer, self.space.get(optimizer, {}), self.weight_decay, switches)

    @classmethod
    def checked(cls, values: Mapping[str, Any], origin: Callable[[str], str] = str) -> Self:
        """`origin` says how the user spelt a key, such as `--n-trials`."""
        try:
            return cls.model_validate({key: value for key, value in values.items() if value is not None})
        except ValidationError as error:
            first = error.errors()[0]
        cause = first.get("ctx", {}).get("error")
        if isinstance(cause, InputError):
            raise cause
        key, *inner = map(str, first["loc"])
        if first["type"] == "extra_forbidden":
            raise InputError(f"{origin(key)} is not a setting{suggest(key, cls.model_fields)}")
        if key in ("space", "optimizers"):
            raise InputError(f"{origin('.'.join([key, *inner]))} must be a table, such as [{key}.NAME]")
        if key == "enqueue":
            raise InputError(
                f"{origin(key)} must hold up to 1,000 tables for each optimizer, such as [[enqueue.sgd-sa]]"
            )
        problem = str(cause or first["msg"]).replace("Input should", "should")
        if first["type"] == "string_pattern_mismatch":
            problem = f"should be {cls.model_fields[key].description}"
        raise InputError(
            f"{origin(key)} {problem}" + ("" if key in ("storage", "to") else f" (got {first['input']!r:.80})")
        )
