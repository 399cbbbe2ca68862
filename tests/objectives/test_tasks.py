"""Tasks beyond one class for each tensor: what is scored, against torch's own functions."""

import io
import pickle
from collections import namedtuple
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics import roc_auc_score
from torch import nn
from torch.nn import functional as F
from torch.utils.data import TensorDataset

from objectives.data import load_data
from objectives.data.augmented import with_transform
from objectives.errors import TaskError
from objectives.metrics import own_metric
from objectives.training.outcome import best_weights
from objectives.training.packed.check import why_not_packed
from tests.objectives.packs import PLAIN, SETTINGS, admit, advance, digits, make_task, make_trainer, resumes_exactly
from tests.zoo import Piece


def tensors(shape, labels):
    def factory():
        x = torch.randn(150, *shape)
        return TensorDataset(x, labels(x))

    return factory


def some_ignored(y):
    return torch.where(torch.rand(y.shape) < 0.3, -100, y)


def by_position(x):
    return some_ignored(x[..., :4].argmax(-1))


# The data, the model, the user's loss, and the validation loss by hand.
TASKS = {
    "numbers": (
        tensors([5], lambda x: x.sum(1)),
        lambda: nn.Linear(5, 1),
        None,
        lambda out, y: F.mse_loss(out[:, 0], y),
    ),
    "several numbers, own loss": (tensors([5], lambda x: x[:, :3]), lambda: nn.Linear(5, 3), F.l1_loss, F.l1_loss),
    "one logit": (
        tensors([5], lambda x: x[:, 0] > 0),
        lambda: nn.Linear(5, 1),
        None,
        lambda out, y: F.binary_cross_entropy_with_logits(out[:, 0], y.to(out.dtype)),
    ),
    "one logit, own loss": (
        tensors([5], lambda x: x[:, 0] > 0),
        lambda: nn.Linear(5, 1),
        nn.BCEWithLogitsLoss,
        lambda out, y: F.binary_cross_entropy_with_logits(out[:, 0], y.to(out.dtype)),
    ),
    "sequences": (
        tensors([7, 5], by_position),
        lambda: nn.Linear(5, 4),
        None,
        lambda out, y: F.cross_entropy(out.mT, y),
    ),
    "pixels": (
        tensors([3, 5, 6], lambda x: some_ignored(x.argmax(1))),
        lambda: nn.Conv2d(3, 3, 1),
        None,
        F.cross_entropy,
    ),
}


def trained(data, model, width, optimizer="sgd-g2", **changes):
    task = make_task(model, data=data, batch_size=16, precision="float64", **changes)
    trainer = make_trainer(task, optimizer, width, data=data)
    run = admit(trainer, 1)
    advance(trainer, 3)
    trainer.release(run)
    (best := model().double().eval()).load_state_dict(best_weights(run, data))
    return trainer, run, best


@pytest.mark.parametrize("name", TASKS)
def test_both_trainers_learn_alike_and_record_torchs_own_loss(name):
    factory, model, loss, by_hand = TASKS[name]
    data = load_data(factory)
    (trainer, plain, best), (_, packed, _) = (trained(data, model, width, loss=loss) for width in (PLAIN, 2))
    assert plain.value == pytest.approx(by_hand(best(data.valid.x.double()), data.valid.y).item(), rel=1e-6)
    assert packed.curves["val_loss"] == pytest.approx(plain.curves["val_loss"], rel=1e-6)
    assert plain.value < plain.curves["val_loss"][0] and ("val_accuracy" in plain.curves) != data.regression
    assert why_not_packed(trainer.task, data, "sgd-g2", SETTINGS["sgd-g2"], True) is None


class Noisy:
    """Draws from torch's and NumPy's generators, as transforms do."""

    def __init__(self, form=lambda x, y: (x, y)):
        self.form, self.x = form, torch.randn(90, 5)

    def __len__(self):
        return 90

    def __getitem__(self, row):
        return self.form(self.x[row] + 0.1 * torch.randn(5) + 0.1 * np.random.rand(), int(self.x[row, 0] > 0))


Outputs = namedtuple("Outputs", "main extra")


class TakesTwo(nn.Linear):
    def __init__(self):
        super().__init__(5, 2)

    def forward(self, values, mask):
        return {"logits": super().forward(values * mask), "other": mask}


FORMS = {
    "tensors": (lambda x, y: (x, y), lambda: nn.Linear(5, 2), None),
    "keywords": (lambda x, y: {"mask": [1] * 5, "values": x, "text": "a", "labels": y}, TakesTwo, None),
    "a tuple": (lambda x, y: (x, torch.ones(5), y), TakesTwo, None),
    "a whole dict": (
        lambda x, y: ({"values": x}, y),
        lambda: Piece(lambda self, x: Outputs(out := self.head(x["values"]), -out), head=nn.Linear(5, 2)),
        lambda outputs, y: F.cross_entropy(outputs.main, y) + F.cross_entropy(-outputs.extra, y),
    ),
}


@pytest.mark.parametrize("name", FORMS)
def test_a_random_or_structured_dataset_is_streamed_learnt_and_resumed_exactly(name):
    form, model, loss = FORMS[name]
    data = load_data(lambda: Noisy(form))
    trainer, run, _ = trained(data, model, PLAIN, "sgd", loss=loss)
    assert data.is_streamed and run.value < run.curves["val_loss"][0] and trainer.task.traits.obstacle
    resumes_exactly(trainer)


def test_each_epoch_sees_other_transforms_and_another_process_sees_the_same():
    data = load_data(Noisy)
    first, second = (data.train.take([0], seed)[0] for seed in (1, 2))
    assert not torch.equal(first, second) and torch.equal(pickle.loads(pickle.dumps(data)).train.take([0], 1)[0], first)
    assert not {*data.train.rows} & {*data.valid.rows} and load_data(Noisy).fingerprint == data.fingerprint


def test_a_gpus_readers_give_the_same_batches_in_any_process():
    split, rows = load_data(Noisy).train, np.arange(12).reshape(3, 4)
    here, ahead = (list(split.batches(rows, [1, 2, 3], torch.device(kind))) for kind in ("cpu", "cuda"))
    torch.testing.assert_close(ahead, here, rtol=0, atol=0)


def test_a_transform_is_of_the_training_images_alone_and_must_keep_them_images():
    data = with_transform(digits(), lambda image: image.rotate(90))
    assert (
        torch.equal(data.train.take([3])[0][0], digits().train.x[3].rot90(1, (1, 2))) and data.valid is digits().valid
    )
    with pytest.raises(TaskError, match="must give an image"):
        with_transform(digits(), lambda image: torch.zeros(1, 8, 8))


def test_the_users_metric_sees_the_whole_split():
    def auc(outputs, y):
        return roc_auc_score(y, outputs[:, 0])

    factory, model, *_ = TASKS["one logit"]
    _, run, best = trained(
        data := load_data(factory), model, PLAIN, metric=own_metric("auc", False, 0.5), metric_source=auc
    )
    assert (
        run.value
        == pytest.approx(auc(best(data.valid.x.double()).detach(), data.valid.y))
        == max(run.curves["val_metric"])
    )


def test_the_users_metric_sees_a_regression_in_its_own_units(tmp_path):
    def error(outputs, y):
        seen.append(y)
        return (outputs.flatten() - y.flatten()).abs().mean()

    seen, x = [], np.random.default_rng(0).normal(size=(150, 5))
    np.savez(tmp_path / "a.npz", x_train=x, y_train=5000 + 300 * x.sum(1))
    data = load_data(str(tmp_path / "a.npz"))
    metric = own_metric("error", True, 1e3)
    _, run, best = trained(data, lambda: nn.Linear(5, 1), PLAIN, metric=metric, metric_source=error)
    ((mean,), (std,)), valid = data.target_scale, data.valid
    assert mean > 4000 and seen[-1].flatten().tolist() == pytest.approx((valid.y.flatten() * std + mean).tolist())
    outputs = best(((valid.x - data.mean) / data.std).double()).detach()
    assert run.value == pytest.approx(std * error(outputs, valid.y).item(), rel=1e-4)


def test_a_trial_has_its_own_batch_size_and_arguments():
    def model(hidden=3):
        return nn.Sequential(nn.Flatten(), nn.Linear(64, hidden), nn.Linear(hidden, 10))

    task, own = make_task(model), {"batch_size": 50, "model.hidden": 7}
    fixed = replace(make_task(lambda: model(7)), batch_size=50)
    trainers = make_trainer(task, "sgd", PLAIN, settings=SETTINGS["sgd"] | own), make_trainer(fixed, "sgd", PLAIN)
    runs = [admit(trainer, 1) for trainer in trainers]
    for trainer in trainers:
        advance(trainer)
    assert runs[0].curves == runs[1].curves and best_weights(runs[0], digits())["1.weight"].shape == (7, 64)


@pytest.mark.parametrize(
    ("factory", "model", "words"),
    [
        (tensors([5], lambda x: torch.arange(150) // 2), None, "--task regression"),
        (tensors([4, 5], by_position), lambda: nn.Linear(5, 4), "second axis or the last"),
        (tensors([5], lambda x: x[:, :3]), lambda: nn.Linear(5, 1), "a number for each target"),
        (lambda: Noisy(lambda x, y: {"input_ids": [1, 2], "labels": [1, 2]}), None, "shift them"),
    ],
)
def test_a_task_that_could_be_misread_is_refused(factory, model, words):
    with pytest.raises(TaskError, match=words):
        make_task(model, data=load_data(factory))


TABLE = pd.DataFrame(
    {
        "größe": [1000.5 + 1.25 * i if i % 7 else None for i in range(40)],
        "town": ["Köln; alt", 'the "new" one', None, "a, b"] * 10,
        "id": [f"row {i}" for i in range(40)],
        "price": [i / 8 for i in range(40)],
    }
)


def saved(before="", after="", encoding="utf-8", **options):
    TABLE.to_csv(text := io.StringIO(), **{"index": False} | options)
    return (before + text.getvalue() + after).encode(encoding)


@pytest.mark.parametrize(
    "content",
    [
        saved(sep=";", decimal=",", encoding="utf-8-sig", lineterminator="\r\n"),
        saved(sep="\t", na_rep="NA"),
        saved("Prices in 2024;;;\n;;;\n", ";;;\n\n", sep=";"),
        saved("Houses, by price\n\n", index=True),
        saved(sep=";", float_format="{:,.3f}".format),
        saved(sep=";", float_format=lambda v: f"{v:_.3f}".replace("_", "\xa0").replace(".", ",")).replace(
            b"price", b"Price"
        ),
    ],
    ids=["German", "tabs", "a padded title", "a title and an index", "thousands", "French"],
)
def test_a_table_as_a_spreadsheet_saves_it_equals_the_parquet_one(tmp_path, content):
    TABLE.to_parquet(tmp_path / "a.parquet")
    (tmp_path / "a.csv").write_bytes(content)
    text, parquet = (load_data(str(tmp_path / name), target="price") for name in ("a.csv", "a.parquet"))
    assert text.fingerprint == parquet.fingerprint and text.regression and text.shape == (6,)
    assert text.left_out == ["columns that are empty, or text that never repeats: id"]


def test_a_minus_is_a_class_and_rows_without_one_are_counted(tmp_path):
    (tmp_path / "a.csv").write_text("a,sign\n" + "".join(f"{i},+\n{-i},-\n" for i in range(20)) + "7,\n,\n")
    data = load_data(str(tmp_path / "a.csv"), target="sign")
    assert data.class_names == ["+", "-"] and data.left_out == ["rows with no sign: 1"]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (saved(encoding="utf-16"), "not UTF-8"),
        (saved().replace(b"price", b"prices"), "did you mean 'prices'"),
        (saved().replace(b"1001.75", b"about 3"), "also 'about 3'"),
        (b"a;price\n" + b"1,250;3\n" * 20, "thousands or decimals"),
        (b"a,b,price\n" + b'1.100,"2,5",3\n' * 20, "in a, a point could part"),
        (b"a,a,price\n1,2,3\n", "two columns named a"),
        (b"", "no column"),
    ],
)
def test_a_table_that_cannot_be_read_says_why(tmp_path, content, words):
    (tmp_path / "a.csv").write_bytes(content)
    with pytest.raises(TaskError, match=words):
        load_data(str(tmp_path / "a.csv"), target="price")
