"""Arrays as NumPy saves them."""

import json
import subprocess
import zipfile

import numpy as np
import pytest
from data_support import DUMP_FEEDS, DataError, load, port

X = np.random.default_rng(0).normal(size=(12, 3, 4, 5)).astype(np.float32)
INPUT = port("x", "float32", -1, 3, 4, 5)


def save_npy(path, x):
    with path.open("wb") as stream:
        np.save(stream, x)


SAVERS = [save_npy, np.savez, np.savez_compressed]


@pytest.fixture
def file(tmp_path):
    return tmp_path / "data.npz"


@pytest.mark.parametrize("save", SAVERS)
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", ["<f4", ">f4", ">f8"])
def test_storage_makes_no_difference(file, save, order, dtype):
    save(file, X.astype(dtype, order=order))
    np.testing.assert_array_equal(load(file, INPUT).x, X, strict=True)
    drawn = load(file, INPUT, limit=4)
    rows = [int(name.removesuffix("]").split("[")[-1]) for name in drawn.names]
    assert rows != [0, 1, 2, 3]
    np.testing.assert_array_equal(drawn.x, X[rows])
    np.testing.assert_array_equal(load(file.parent, INPUT).x, X)


def test_several_inputs_and_labels(file):
    ids = np.arange(24, dtype=np.int32).reshape(12, 2)
    labels = np.repeat([7, 1, 4], [8, 2, 2])
    np.savez(file, ids=ids, x=X, gain=2.0, labels=labels, notes=np.array([{}], dtype=object))
    inputs = [INPUT, port("ids", "int64", -1, 2), port("gain", "float32")]
    data = load(file, *inputs)
    np.testing.assert_array_equal(data.ids, ids.astype(np.int64), strict=True)
    assert (data.gain.tolist(), data.labels) == ([2.0] * 12, labels.tolist())
    assert load(file, *inputs, limit=6).labels == [7, 7, 1, 1, 4, 4]


def test_a_stack_of_whole_feeds(file):
    np.savez(file, x=X.reshape(6, 2, 3, 4, 5), labels=np.arange(12).reshape(6, 2))
    data = load(file, port("x", "float32", 2, 3, 4, 5), scores=12)
    np.testing.assert_array_equal(data.x, X)
    assert data.labels == list(range(12))


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x": np.array([{}], dtype=object)}, "pickled"),
        ({"x": np.zeros(3, dtype=[("a", "f4")])}, "records"),
        ({"x": np.array(["text"])}, "not plain numbers"),
        ({"x": X.astype(np.uint8)}, "holds uint8, but input 'x' takes float32: scale"),
        ({"x": X.astype(np.float64) * 1e300}, "does not fit the float32 of input 'x'"),
        ({"x": X.transpose(0, 2, 3, 1)}, r"\[12, 4, 5, 3\], but input 'x' takes \[\?, 3, 4, 5\].*NHWC"),
        ({"x": X[0]}, r"\[3, 4, 5\], but input 'x' takes"),
        ({"x": X[:0]}, "no samples"),
        ({"a": X, "b": X}, "no array for input 'x'; it has: a, b"),
        ({"x": X, "labels": np.arange(12)}, "out of range"),
        ({"x": X, "labels": np.eye(12)}, "one class index for each of the 12"),
        ({"x": X, "labels": np.full(12, 0.5)}, "not a class index"),
    ],
)
def test_refusals_name_the_file(file, arrays, message):
    np.savez(file, **arrays)
    for source in (file, file.parent):
        with pytest.raises(DataError, match=message) as refusal:
            load(source, INPUT)
        assert str(file) in str(refusal.value)


@pytest.mark.parametrize("save", SAVERS)
def test_truncated_file_is_refused(file, save):
    save(file, X)
    data = file.read_bytes()
    for size in (0, 9, 50, len(data) - 30):
        file.write_bytes(data[:size])
        with pytest.raises(DataError, match=r"data\.npz.*cut short"):
            load(file, INPUT)


@pytest.mark.parametrize("save", SAVERS[1:])
def test_damaged_archive_is_refused(file, save):
    save(file, X)
    data = bytearray(file.read_bytes())
    data[len(data) // 2] ^= 1
    file.write_bytes(data)
    for source in (file, file.parent):
        with pytest.raises(DataError, match=r"cannot read array 'arr_0' in .*data\.npz"):
            load(source, INPUT)


def test_numpy_reads_what_is_written(tmp_path):
    save_npy(tmp_path / "in.npy", X)
    for name in ("out.npy", "out.npz"):
        inputs = [port("größe/x:0", "float64", 1, 3, 4, 5)]
        job = {"source": tmp_path / "in.npy", "inputs": inputs, "outputs": [], "output": tmp_path / name}
        subprocess.run([DUMP_FEEDS, json.dumps(job, default=str)], check=True, capture_output=True)
    np.testing.assert_array_equal(np.load(tmp_path / "out.npy"), X.astype(np.float64), strict=True)
    with zipfile.ZipFile(tmp_path / "out.npz") as archive:
        assert archive.read("größe/x:0.npy") == (tmp_path / "out.npy").read_bytes()
