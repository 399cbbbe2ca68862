"""Loads the data and tries the model on it."""

from objectives.data import Data, load_data
from objectives.data.augmented import with_transform
from objectives.data.splits import sample_of
from objectives.factories import is_code, label
from objectives.metrics import ACCURACY, METRICS, Metric, own_metric
from objectives.models import ModelSpec, wants_rgb
from objectives.models.timm_models import pretrained_normalisation
from objectives.spaces import BATCH_SIZE
from objectives.training import strategy
from objectives.training.gpus import check_bfloat16
from objectives.training.probe import probe, runs_in_bfloat16
from objectives.training.task import Task, Traits, model_arguments
from study.config.errors import InputError
from study.config.settings import NAMED_DATASETS, USUAL_SCHEDULE, Settings
from study.records.studies import Definition

IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def checked_task(settings: Settings, stored: Definition | None, devices: list[str], test: bool) -> tuple[Task, Data]:
    if is_code(settings.metric) and not settings.direction:
        raise InputError("your own --metric needs --direction minimize or --direction maximize")
    if side := settings.image_size:  # before any image is decoded
        ModelSpec(settings.model, (1, side, side), 2, settings.width).check_size()
    data = _load(settings, test)
    spec, batch_size, traits = _try_model(settings, data)
    for end in (0, 1) if settings.task_space.tuned else ():
        _try_model(settings, data, end)
    precision: str = settings.precision
    if precision == "auto":
        precision = stored.precision if stored else strategy.choose_precision(traits, batch_size, devices)
        if precision == "bfloat16" and not (stored or spec.builtin or runs_in_bfloat16(spec, data, traits)):
            precision = "float32"
    if precision == "bfloat16" and devices != ["cpu"]:
        check_bfloat16(devices, stored is not None)
    task = Task(
        spec,
        traits,
        settings.epochs or _usual_schedule(settings)[0],
        batch_size,
        settings.loss,
        _metric(settings, data, traits),
        precision,
        settings.augment,
        settings.average,
        settings.metric if is_code(settings.metric) else None,
    )
    return task, data


def _usual_schedule(settings: Settings) -> tuple[int, int]:
    return NAMED_DATASETS.get(str(settings.dataset), USUAL_SCHEDULE)


def _load(settings: Settings, test: bool) -> Data:
    def count_outputs(data: Data) -> int:
        return _try_model(settings, data)[2].outputs

    data = load_data(
        settings.dataset,
        settings.data_dir,
        settings.image_size,
        test,
        count_outputs if is_code(settings.model) else None,
        task=settings.task,
        target=settings.target,
        streamed=settings.stream,
        own_loss=settings.loss is not None,
    )
    known = {"imagenet": lambda _: IMAGENET, "auto": pretrained_normalisation, "data": lambda _: None}
    if normalisation := known[settings.normalise](settings.model):
        data = data.normalised_by(*normalisation)
    data = data.as_rgb() if wants_rgb(settings.model) else data
    if settings.augment and len(data.shape) != 3:
        raise InputError(f"--augment needs images, not examples of shape {data.shape}")
    if settings.augment and sample_of(data.train, 1).y.ndim > 1:
        raise InputError("--augment would move each image away from its labels. Transform both in a Dataset.")
    return with_transform(data, settings.transform) if settings.transform else data


def _try_model(settings: Settings, data: Data, position: float = 0.5) -> tuple[ModelSpec, int, Traits]:
    """`position` says where along their ranges the tuned batch size and the tuned arguments are taken."""
    space, examples = settings.task_space, data.train.size
    values = space.values(space.at([position] * len(space.tuned)))
    # A small data set gets a batch that leaves it several steps an epoch.
    usual = min(_usual_schedule(settings)[1], max(2, examples // 4))
    if (batch_size := values.get(BATCH_SIZE) or settings.batch_size or usual) > examples:
        raise InputError(f"--batch-size {batch_size} is more than the {examples} training examples")
    spec = ModelSpec(settings.model, data.shape, data.n_classes, settings.width, model_arguments({}, values))
    metric = settings.metric if is_code(settings.metric) else None
    spec.check_size()
    return spec, batch_size, probe(spec, data, settings.loss, batch_size, metric)


def _metric(settings: Settings, data: Data, traits: Traits) -> Metric:
    if is_code(settings.metric):
        name = label(settings.metric).rpartition(".")[2]
        distinct = f"own_{name}" if name in METRICS else name  # ours are reported beside it
        return own_metric(distinct, settings.direction == "minimize", traits.guess_metric)
    if data.regression and settings.metric == ACCURACY.name:
        raise InputError("a regression has no accuracy. Use --metric loss, or a function of your own.")
    metric = METRICS[str(settings.metric)]
    if settings.direction and (settings.direction == "minimize") != metric.minimize:
        raise InputError(f"--direction {settings.direction} is the wrong way for --metric {metric.name}")
    return metric
