"""Which of a folder's files are its samples."""

import os
import shlex
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from dlatool.data.folders import list_samples
from dlatool.errors import UsageError
from tests.support.networks import write_identity

X = np.arange(180, dtype=np.float32).reshape(3, 3, 4, 5)
CLASSES = np.tile(np.arange(12, dtype=np.uint8) // 4, (12, 1))


def refusal_of(folder):
    with pytest.raises(UsageError) as raised:
        list_samples(folder)
    return raised.value


@pytest.mark.parametrize("top", ["set", "set/val", "set/a b/[1]"])
@pytest.mark.parametrize("below", ["cat", "cat/deep"])
def test_a_stray_beside_subfolders_has_a_pattern_for_each_reading(photos, top, below):
    own, deeper = [f"{top}/preview.png"], [f"{top}/{below}/0.png", f"{top}/dog/0.png"]
    photos(*own, *deeper)
    hint = shlex.split(refusal_of("set").hint)
    patterns = [word for word in hint if "*" in word]
    assert [list_samples(pattern).paths for pattern in patterns] == [own, deeper, deeper + own]


@pytest.mark.parametrize(
    "folders",
    [
        "images masks",
        "JPEGImages SegmentationClass",
        "leftImg8bit/val gtFine/val",
        "val/img val/anything",
        "frames Annotations",
        "frames ground_truth",
        "train train_masks",
    ],
)
def test_masks_are_known_by_their_folders(photos, folders):
    photos(*(f"set/{folder}/{at}.png" for at, folder in enumerate(folders.split())))
    assert "not samples" in refusal_of("set").message


@pytest.mark.parametrize(
    ("name", "mask"),
    [
        ("other/{}.png", CLASSES),
        ("other/{}_L.png", np.eye(3, dtype=np.uint8)[CLASSES] * 128),
        ("other/{}.png", CLASSES.astype(np.uint16) * 1000),
        ("some/{}.png", CLASSES * 127),
        ("some/{}_mask.png", CLASSES),
    ],
)
def test_masks_are_known_by_their_pixels_and_names(photos, name, mask):
    photos("set/some/1.jpg", "set/some/2.jpg")
    for number in (1, 2):
        path = Path("set", name.format(number))
        path.parent.mkdir(exist_ok=True)
        Image.fromarray(mask).save(path)
    assert "mask" in refusal_of("set").message
    assert len(list_samples("set/some/*.jpg").paths) == 2


@pytest.mark.parametrize(
    "paths",
    [
        "cat/1.png cat/2.png dog/1.png dog/2.png",
        "mask/1.png no_mask/1.png",
        "Ford-GT/1.jpg ski_mask/1.jpg train/1.jpg",
        "n01/images/a.jpg n02/images/b.jpg",
        "images/1.png images_2/1.png",
        "train2017/1.jpg val2017/2.jpg",
        "n01_mask.jpg n02_ski_mask.jpg n03_ski.jpg",
        "ant.jpg bee.jpg cat.jpg ski.jpg ski_mask.jpg",
    ],
)
def test_ordinary_data_sets_are_read_whole(photos, paths):
    paths = [f"set/{path}" for path in paths.split()]
    photos(*paths, "set/__pycache__/1.png")
    for number in range(9):
        Path(f"set/README{number}.md").write_text("words")
    assert list_samples("set").paths == paths


@pytest.mark.parametrize("folder", ["set", "set/arrays"])
def test_arrays_are_not_skipped_for_a_preview(dlatool, given, folder):
    os.makedirs(folder)
    Image.new("RGB", (5, 4)).save("set/preview.png")
    np.save(f"{folder}/all.npy", X)
    model = write_identity(X.shape[1:], "float16")
    dlatool("run", model, "-i", "set").failed(2, "'set/**/*.png' or 'set/**/*.npy'")
    np.testing.assert_array_equal(given("set/**/*.npy"), X)


def test_raw_files_are_not_skipped_for_a_preview(photos):
    photos("set/preview.png")
    for number, sample in enumerate(X):
        sample.tofile(f"set/{number}.bin")
    assert "'set/**/*.bin'" in refusal_of("set").hint


def test_an_array_with_the_tensors_name_is_one_sample_among_others(dlatool, given):
    for folder, stem in (("in", "x"), ("out", "x_out")):
        os.mkdir(folder)
        for ending, sample in zip(("", "2", "3"), X, strict=True):
            np.save(f"{folder}/{stem}{ending}.npy", sample)
    np.testing.assert_array_equal(given("in"), X)
    np.testing.assert_array_equal(given("x=in", "--expect=out"), X)
    os.rename("in/x2.npy", "in/y.npy")
    model = write_identity(X.shape[1:], "float16", names="xy")
    dlatool("run", model, "-i", "in").failed(2, "'x3.npy'", "-i x=in/x.npy -i y=in/y.npy")


def test_labels_beside_the_tensors_array_are_no_sample(given):
    os.mkdir("in")
    np.save("in/x.npy", X)
    np.save("in/labels.npy", [0, 1, 2])
    np.testing.assert_array_equal(given("in"), X)


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("im [1]/*.png", ["im [1]/a.png"]),
        ("im [1]/**/*.png", ["im [1]/a.png", "im [1]/sub/b.png"]),
        ("*/im [1]/*", ["top/im [1]/d.png"]),
        ("im [0-9]/*.png", ["im 1/c.png"]),
        ("**/[ad].png", ["im [1]/a.png", "top/im [1]/d.png"]),
        ("**/e.png", ["e.png", "top/im 1/e.png"]),
    ],
)
def test_a_folder_that_exists_is_no_wildcard(photos, pattern, expected):
    photos("im [1]/a.png", "im [1]/sub/b.png", "im 1/c.png", "top/im [1]/d.png")
    photos("top/im 1/e.png", "e.png")
    assert list_samples(pattern).paths == expected
    absolute = list_samples(os.path.abspath(pattern)).paths
    assert absolute == list(map(os.path.abspath, expected))
