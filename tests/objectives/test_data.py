import gzip
import pickle
import shutil
import struct
import unicodedata
from urllib.error import URLError

import imagecodecs
import numpy as np
import psutil
import pytest
import torch
import torchvision
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from sklearn.datasets import load_digits
from torch.utils.data import Subset, TensorDataset
from torchvision.datasets import ImageFolder

from objectives.data import DATASETS, Data, image_folder, load_data
from objectives.data.preparing import prepare
from objectives.data.splits import Examples
from objectives.errors import TaskError
from study.config.settings import NAMED_DATASETS
from tests import user_code
from tests.objectives.packs import make_task

X = np.random.default_rng(0).integers(256, size=(60, 6, 5, 3), dtype=np.uint8)
Y = np.arange(60) % 3


@pytest.fixture
def npz(tmp_path):
    def load(test=False, **arrays):
        np.savez(tmp_path / "data.npz", **arrays)
        return load_data(str(tmp_path / "data.npz"), test=test)

    return load


def test_the_settings_know_every_data_set():
    assert list(NAMED_DATASETS) == list(DATASETS)


def test_digits_are_scikit_learns_in_a_fixed_split_normalised_on_training_alone():
    data, digits = load_data("digits", test=True), load_digits()
    splits = data.train, data.valid, data.test
    assert [len(split.y) for split in splits] == [1077, 360, 360]
    ours = [(*x.flatten().tolist(), y.item()) for split in splits for x, y in zip(*split, strict=True)]
    assert sorted(ours) == sorted((*x, y) for x, y in zip(digits.data.tolist(), digits.target.tolist(), strict=True))
    assert [data.mean.item(), data.std.item()] == pytest.approx(
        [data.train.x.numpy().mean(), data.train.x.numpy().std()]
    )
    assert data.fingerprint == "6355bb11cb80e292"  # stored in users' studies, so it may never change
    assert load_data("digits").test is None


@given(st.lists(st.integers(1, 200), min_size=2, max_size=8).filter(lambda sizes: max(sizes) > 9))
def test_a_split_is_stratified_and_loses_nothing(sizes):
    y = np.repeat(np.arange(len(sizes)), sizes)
    data = prepare(Examples("x", {"train": (np.arange(len(y), dtype=np.float32)[:, None], y)}, has_test=True), False)
    assert sorted(torch.cat([data.train.x, data.valid.x]).flatten().tolist()) == list(range(len(y)))
    assert data.train.y.bincount().min() >= 1
    assert np.abs(np.bincount(data.valid.y, minlength=len(sizes)) - np.array(sizes) / 10).max() <= 2


@pytest.mark.parametrize(
    "arrays",
    [
        {"x": X.transpose(0, 3, 1, 2), "y": Y},
        {"X_train": X, "Y_train": Y[:, None] + 1},
        {"images": X.astype(np.int64), "labels": np.array(["ant", "bée ", "cat"])[Y]},
        {"train_images": np.asfortranarray(X), "train_labels": np.eye(3)[Y]},
        {"data": X, "target": (10.0 * Y - 5)},
        {"x": X, "y": np.array([b"a", b"b", b"c"])[Y]},
    ],
)
def test_arrays_as_people_save_them_give_the_same_data(npz, arrays):
    assert npz(**arrays).fingerprint == npz(x=X, y=Y).fingerprint


def test_floats_normalise_to_the_same_inputs_as_bytes(npz):
    floats, whole = npz(x=X / 255, y=Y), npz(x=X, y=Y)
    torch.testing.assert_close(*(((data.train.x - data.mean) / data.std).float() for data in (floats, whole)))


def test_given_splits_are_kept_and_the_test_split_is_not_read(npz, tmp_path):
    parts = {"x_train": X[:30], "y_train": Y[:30], "x_val": X[30:50], "y_val": Y[30:50], "y_test": Y[50:]}
    data = npz(**parts, x_test=np.array([None] * 10), class_names=["a", "b", "c"])
    assert (len(data.train.y), len(data.valid.y), data.class_names) == (30, 20, ["a", "b", "c"])
    data = npz(True, **parts, x_test=X[50:])
    data.save(tmp_path / "shared.pt")
    assert np.array_equal(Data.load(tmp_path / "shared.pt").test.x, X[50:].transpose(0, 3, 1, 2))


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"a": X, "b": Y}, "it holds: a, b"),
        ({"x": X, "y": Y[1:]}, "60 examples and 59 labels"),
        ({"x": X[:, :3], "y": Y}, "first or last"),
        ({"x": X, "y": Y / 2, "class_names": ["a", "b"]}, "whole numbers"),
        ({"x": X, "y": Y * 0}, "1 classes"),
        ({"x": np.where(np.arange(60)[:, None] == 7, np.nan, 1.0), "y": Y}, "example 7 holds NaN"),
        ({"x": X, "y": Y.astype(object)}, "plain arrays"),
        ({"x": X, "y": Y, "x_val": X, "y_val": Y + 1}, "class 3 is in the valid split"),
        ({"x": X, "y": Y, "x_val": X[:, 1:], "y_val": Y}, "shape"),
    ],
)
def test_bad_arrays_name_their_cause(npz, arrays, cause):
    with pytest.raises(TaskError, match=cause):
        npz(**arrays)


def test_data_too_large_for_memory_is_refused_with_its_size(npz, monkeypatch):
    monkeypatch.setattr(psutil, "virtual_memory", lambda real=psutil.virtual_memory: real()._replace(available=10**8))
    with pytest.raises(TaskError, match=r"takes 0\.1 GB"):
        npz(x=np.zeros((60, 10**6), np.uint8), y=Y)


def write_idx(folder):
    folder.mkdir(parents=True, exist_ok=True)
    for split in ("train", "t10k"):
        for name, array in (("images-idx3", X[..., 0]), ("labels-idx1", Y.astype(np.uint8))):
            header = struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape)
            (folder / f"{split}-{name}-ubyte.gz").write_bytes(gzip.compress(header + array.tobytes()))


@pytest.mark.parametrize("inside", [".", "FashionMNIST/raw"])
def test_idx_files_are_read_where_they_lie_and_nothing_is_written(tmp_path, inside):
    write_idx(tmp_path / "data" / inside)
    before = list(tmp_path.rglob("*"))
    data = load_data("fashion-mnist", tmp_path / "data", test=True)
    assert np.array_equal(data.test.x[:, 0], X[..., 0]) and (len(data.train.y), len(data.valid.y)) == (54, 6)
    assert list(tmp_path.rglob("*")) == before
    before[-1].write_bytes(before[-1].read_bytes()[:20])
    with pytest.raises(TaskError, match=f"{before[-1].name} is damaged"):
        load_data("fashion-mnist", tmp_path / "data", test=True)


def test_a_download_goes_through_torchvision_and_a_failed_one_says_what_to_put_where(tmp_path, monkeypatch):
    def offline(*_, **__):
        raise URLError("no route")

    monkeypatch.setenv("STUDY_CACHE", str(tmp_path))
    monkeypatch.setattr(torchvision.datasets.mnist, "download_and_extract_archive", offline)
    with pytest.raises(TaskError, match=rf"Put train-images-idx3-ubyte\.gz, .* in {tmp_path}/downloads/MNIST"):
        load_data("mnist")
    monkeypatch.setattr(torchvision.datasets, "MNIST", lambda root, download: write_idx(root / "MNIST/raw"))
    assert load_data("mnist").shape == (1, 6, 5)


def test_cifar_is_read_through_torchvision(tmp_path, monkeypatch):
    pixels = np.random.default_rng(0).integers(256, size=(30, 3072), dtype=np.uint8)
    (folder := tmp_path / "cifar-100-python").mkdir()
    for name in ("train", "test"):
        (folder / name).write_bytes(pickle.dumps({"data": pixels, "fine_labels": Y[:30].tolist()}))
    (folder / "meta").write_bytes(pickle.dumps({"fine_label_names": ["a", "b", "c"]}))
    with pytest.raises(TaskError, match="damaged"):
        load_data("cifar100", folder)
    monkeypatch.setattr(torchvision.datasets.cifar, "check_integrity", lambda *_: True)
    data = load_data("cifar100", folder, test=True)
    assert np.array_equal(data.test.x.flatten(1), pixels) and data.class_names == ["a", "b", "c"]


def write_images(root, classes=("cat", "dog"), count=5):
    for shade, name in enumerate(classes):
        (root / name).mkdir(parents=True)
        for i in range(count):
            Image.new("RGB", (12, 12), (200 * shade, i, 0)).save(root / name / f"{i}.png")
    return str(root)


def test_a_folder_as_people_really_have_it_gives_the_right_pixels(tmp_path):
    write_images(tmp_path / "Train", ("plain", unicodedata.normalize("NFD", "crème brûlée")))
    (odd := tmp_path / "Validation" / "crème brûlée" / "more of them").mkdir(parents=True)
    Image.new("L", (30, 17), 90).save(odd / "0 grey.JPG", quality=100)
    Image.new("RGBA", (5, 9), (0, 0, 255, 0)).save(odd / "1 clear.PNG")
    Image.fromarray(np.full((12, 12), 0x4000, np.uint16)).save(odd / "2 deep.png")
    Image.new("RGB", (12, 12), (9, 8, 7)).quantize().save(odd / "3 é.gif")
    turned, exif = Image.new("L", (12, 12)), Image.Exif()
    turned.paste(255, (0, 0, 12, 6))
    exif[0x0112] = 3  # upside down
    turned.save(odd / "4.png", exif=exif)
    for stray in (
        ".DS_Store",
        "Train/plain/Thumbs.db",
        "Train/plain/._0.png",
        "Train/notes.txt",
        "__MACOSX/Train/x.png",
    ):
        (tmp_path / stray).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / stray).write_text("stray")
    data = load_data(str(tmp_path))
    assert data.class_names == ["crème brûlée", "plain"] and data.shape == (3, 12, 12) and len(data.train.y) == 10
    assert data.valid.x[:, :, 0, 0].tolist() == [[90] * 3, [255] * 3, [64] * 3, [9, 8, 7], [0] * 3]
    assert load_data(str(tmp_path), image_size=7).shape == (3, 7, 7)
    with pytest.raises(TaskError, match="no test split"):
        load_data(str(tmp_path), test=True)


def test_a_folder_is_decoded_once_and_again_when_it_changes(tmp_path, monkeypatch):
    first = load_data(write_images(tmp_path, ("train", "truck")))
    with monkeypatch.context() as patch:
        patch.setattr(image_folder, "decode", pytest.fail)
        assert load_data(str(tmp_path)).fingerprint == first.fingerprint
    for i in range(5):
        Image.new("RGB", (12, 12), "blue").save(tmp_path / f"truck/{i}.png")
    assert load_data(str(tmp_path)).fingerprint != first.fingerprint and first.class_names == ["train", "truck"]


@pytest.mark.parametrize(
    ("path", "cause"),
    [
        ("train/cat/2.png", "cannot read the image .*2.png"),
        ("train/x.png", "x.png has no class"),
        ("extra/x.png", "extra"),
    ],
)
def test_a_bad_folder_names_the_file(tmp_path, path, cause):
    write_images(tmp_path / "train")
    (tmp_path / path).parent.mkdir(exist_ok=True)
    (tmp_path / path).write_bytes((tmp_path / "train/cat/0.png").read_bytes()[:45])
    with pytest.raises(TaskError, match=cause):
        load_data(str(tmp_path))


def test_a_test_folder_is_never_taken_for_a_class(tmp_path):
    for split in ("Training set", "test"):
        write_images(tmp_path / split)
    with pytest.raises(TaskError, match="no folder named train"):
        load_data(str(tmp_path))


def test_a_factory_is_read_alike_every_time_and_its_tensors_are_kept_as_they_are(tmp_path):
    first, second = load_data(user_code.blobs), load_data("tests.user_code:blobs", test=True)
    assert first.fingerprint == second.fingerprint and first.mean is None and len(second.test.y) == 50
    folder = write_images(tmp_path)
    assert load_data(lambda: torchvision.datasets.ImageFolder(folder)).fingerprint == load_data(folder).fingerprint
    part = torch.utils.data.Subset(torchvision.datasets.ImageFolder(folder), range(1, 10))
    assert load_data(lambda: part).class_names == ["cat", "dog"]


@pytest.mark.parametrize(
    ("factory", "cause"),
    [
        (lambda: (TensorDataset(torch.ones(4, 2), torch.arange(4)),) * 2, "a dict with train"),
        (lambda: torch.utils.data.DataLoader([1]), "expected a Dataset"),
        (lambda: {"train": [(torch.ones(2), 0), (torch.ones(3), 1)]}, "example 1"),
        (lambda: 1 / 0, "ZeroDivisionError"),
    ],
)
def test_a_bad_factory_names_its_cause(factory, cause):
    with pytest.raises(TaskError, match=cause):
        load_data(factory)


def test_splits_whose_class_lists_differ_are_matched_by_name(tmp_path):
    train, valid = (ImageFolder(write_images(tmp_path / name, name)) for name in ("ab", "b"))
    more = ImageFolder(write_images(tmp_path / "more", "bc"))
    assert load_data(lambda: {"train": train, "val": Subset(valid, [0, 1])}).valid.y.tolist() == [1, 1]
    joined = load_data(lambda: {"train": train + more, "val": valid})
    assert joined.class_names == ["a", "b", "c"] and joined.train.y.tolist() == [0] * 5 + [1] * 10 + [2] * 5
    with pytest.raises(TaskError, match="class 'c' is not among"):
        load_data(lambda: {"train": train, "val": more})


@pytest.mark.parametrize(("outputs", "labels", "names"), [(3, [0, 1, 2], "2 5 7"), (8, [2, 5, 7], "0 1 2 3 4 5 6 7")])
def test_ids_are_renumbered_only_if_the_head_has_no_score_for_them(outputs, labels, names):
    y = np.array([2, 5, 7, -100] * 15)
    data = prepare(Examples("x", {"train": (X, y)}, has_test=True), False, lambda _: outputs)
    assert data.train.y.unique().tolist() == [-100, *labels]
    assert (data.class_names, data.n_classes) == (names.split(), 3)


@pytest.mark.parametrize("dtype", [np.float64, np.int64])
def test_numbers_that_single_precision_cannot_hold_reach_the_model(npz, dtype):
    data, small = (npz(x=(offset + Y[:, None]).astype(dtype), y=Y) for offset in (10**10, 0))
    inputs = [make_task(data=d, batch_size=4).runner(d, torch.device("cpu")).inputs(d.train.x) for d in (data, small)]
    torch.testing.assert_close(*inputs, atol=1e-4, rtol=0)
    assert data.fingerprint != npz(x=(10**10 + 2 * Y[:, None]).astype(dtype), y=Y).fingerprint


@pytest.mark.parametrize(("suffix", "channels"), [("png", 1), ("tif", 1), ("pgm", 1), ("png", 3), ("tif", 3)])
def test_sixteen_bits_survive_however_they_arrive(tmp_path, suffix, channels):
    pixels = X[:20, ..., :channels] + np.uint16(1030)
    for number, image in enumerate(pixels):
        (path := tmp_path / "train" / "ab"[number // 10] / f"{number:02}.{suffix}").parent.mkdir(
            parents=True, exist_ok=True
        )
        imagecodecs.imwrite(path, image) if channels == 3 else Image.fromarray(image[..., 0]).save(path)
    shutil.copytree(tmp_path / "train", tmp_path / "val")
    wanted, y = pixels.transpose(0, 3, 1, 2), torch.arange(20) // 10
    datasets = [
        ImageFolder(tmp_path / "train"),
        ImageFolder(tmp_path / "train", loader=Image.open),
        TensorDataset(torch.from_numpy(wanted), y),
    ]
    for source in (str(tmp_path), *(lambda each=each: {"train": each, "val": each} for each in datasets)):
        data = load_data(source)
        assert np.array_equal(data.train.x, wanted) and data.mean.mean() == pytest.approx(wanted.mean())
    assert 10 < load_data(str(tmp_path), image_size=3).train.x.std() < 70
    with pytest.raises(TaskError, match="drops most bits"):
        load_data(lambda: ImageFolder(tmp_path / "train", torchvision.transforms.ToTensor()))
