"""Each sample gets its own label, or the run is refused."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from dlatool.checks.labels.class_folders import labels_from_folders
from dlatool.checks.labels.classes import Classes, read_classes
from dlatool.checks.labels.label_files import read_labels
from dlatool.data.folders import list_samples
from dlatool.errors import FileError, UsageError
from tests.support.networks import write_identity

COLOURS = ["red", "green", "blue"]


def images(stems, order=None, label="set"):
    """Each is one red pixel."""
    for stem in stems.split():
        Path("set", stem).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (1, 1), "red").save(f"set/{stem}.png")
    return list_samples(label, order)


def labels_of(text, listing=None, names=None):
    """In name order; for an array of three samples if there is no listing."""
    Path("labels").write_text(text)
    count = len(listing.paths) if listing else 3
    return read_labels("labels", (count, count), 3, listing, names).classes.tolist()


def named(names):
    return Classes([[name] for name in names])


@pytest.mark.parametrize(
    ("stems", "text"),
    [
        ("a b c", ",label\n2,1\n0,2\n1,0"),
        ("a b c", ",label,split\n2.0,1E+00,val\n0.0,2E+00,val\n1.0,0E+00,val"),
        ("a b c", ",0\n2,1\n0,2\n1,0"),
        ("a b c", "id,label\n1,2\n2,0\n3,1"),
        ("a b c", ",file,label\n7,c.png,1\n0,a.png,2\n1,b.png,0"),
        ("a b c", "id,photo,label\n7,c.png,1\n0,a.png,2\n1,b.png,0"),
        ("a b c", "colour,image\n1,c\n2,a\n0,b"),
        ("a b c", "sep=;\nfile;label\nc.png;1\na.png;2\nb.png;0"),
        ("a b c", "sep=|\nc.png|1\na.png|2\nb.png|0"),
        ("a b c", "./renamed/c.png 1\n./renamed/a.png 2\n./renamed/b.png 0"),
        ("0005 0017 0200", "id,label\n200,1\n5,2\n17,0"),
        ("img_10 img_11 img_9", "ImageId,Label\n9,1\n10,2\n11,0"),
        ("", "id,label\n101,2\n205,0\n307,1"),
        ("a b c", "image_id,x,y,label\na.png,1,1,2\nb.png,1,1,0\nc.png,1,1,1"),
        ("a b c", "file,category,label\na.png,1,2\nb.png,1,0\nc.png,1,1"),
        ("a b c", "file,category,target\na.png,owl,2\nb.png,ant,0\nc.png,bee,1"),
        ("a b c", "file,label,label_id\na.png,owl,2\nb.png,ant,0\nc.png,bee,1"),
        ("a b c", "category,label\n1,2\n2,0\n0,1"),
        ("0 1 2", "width,id,label\n0,1,0\n1,2,1\n2,0,2"),
        ("", "file,label\n9.png,2\n10.png,0\n11.png,1"),
        ("", "ant.png 2\nBee.png 0\nowl.png 1"),
        ("", "label,score\n2,0.9\n0,0.1\n1,0.5"),
        ("", "sep=,\nlabel\n2\n0\n1"),
    ],
)
def test_tables_that_have_one_reading(stems, text):
    assert labels_of(text, images(stems) if stems else None) == [2, 0, 1]


@pytest.mark.parametrize(
    ("stems", "text", "phrase"),
    [
        ("", ",label\n2,1\n0,2\n1,0", "numbered out of order"),
        ("", ",label,score\n2,1,0.3\n0,2,0.5\n1,0,0.9", "numbered out of order"),
        ("", "id,label\n30,1\n10,2\n20,0", "numbered out of order"),
        ("", "file,label\n2.png,2\n0.png,0\n1.png,1", "name files out of order"),
        ("", "owl 2\nant 0\nbee 1", "name files out of order"),
        ("a b", "file,class,target\na.png,0,1\nb.png,1,0", "'class', 'target'"),
        ("a b", "file,x,y\na.png,0,1\nb.png,1,0", "any of the columns"),
        ("", "a.png 1 0\nb.png 2 0\nc.png 0 0", "more than one number"),
        ("", "red\ndark green\nblue", "'dark' before its class"),
        ("", "file,label\na,red\nb,dark green\nc,blue", "'dark green' is not among"),
        ("img_1 img_2 img_4", "id,label\n1,0\n2,0\n3,0", "no label for img_4"),
        ("img1_v2 img2_v1", "id,label\n1,0\n2,1", "more than one of the numbers"),
        ("1 2 3", "id,label\n0,0\n1,0\n2,0", "no label for 3"),
        ("cat/1 dog/2", "cat/1.png 0\ncat/2.png 0", "only for 'cat/2.png'"),
        ("dog/2", "cat/2.png 0", "only for 'cat/2.png'"),
        ("1 2", "set/1.png 0\ntrain/2.png 0", "only for 'train/2.png'"),
        ("val/a/1 val/a/2", "val/a/1.png 0\ntrain/a/2.png 0", "only for 'train/a/2.png'"),
    ],
)
def test_tables_that_could_give_a_sample_anothers_label(stems, text, phrase):
    with pytest.raises(FileError, match=phrase):
        labels_of(text, images(stems) if stems else None, named(COLOURS))


def test_an_id_is_never_the_class():
    assert labels_of("digit,id\n0,1\n1,2\n2,0", images("0 1 2")) == [2, 0, 1]
    with pytest.raises(FileError, match="any of the columns"):
        labels_of("file,id\n0.png,0\n1.png,1\n2.png,2", images(""))


def test_names_that_look_the_same_are_the_same():
    names = named(["caf\u00e9", "hot dog", "tea"])
    assert labels_of("tea\ncafe\u0301\nhot\u00a0dog", names=names) == [2, 0, 1]


def test_the_labels_of_the_folder_next_door():
    images("cat/1 dog/1")
    with pytest.raises(FileError, match="only for 'cat/1.png'"):
        labels_of("cat/1.png 0", list_samples("set/dog"))


def test_labels_in_order_need_an_order_if_it_matters():
    assert labels_of("0\n1\n2", images("c/x c/x2 c/x3", label="set/c")) == [0, 1, 2]
    shutil.rmtree("set")
    stems = "a/9 a/10 b/1"
    assert labels_of("0\n0\n1", images(stems)) == [0, 0, 1]
    with pytest.raises(UsageError, match="two orders"):
        labels_of("0\n2\n1", images(stems))
    listing = images(stems, "natural")
    labels = dict(zip(listing.stems(), labels_of("0\n2\n1", listing), strict=True))
    assert labels == {"a/9": 0, "a/10": 2, "b/1": 1}


def test_labels_in_order_for_names_in_both_cases():
    with pytest.raises(UsageError, match="B.png could come before or after a.png"):
        labels_of("0\n1\n2", images("a B c"))
    for order, stems in (("natural", "aBc"), ("name", "Bac")):
        listing = images("", order)
        assert (listing.stems(), labels_of("0\n1\n2", listing)) == (list(stems), [0, 1, 2])


def test_labelled_samples_that_are_missing(dlatool):
    images("0 1")
    Path("labels").write_text("".join(f"{number}.png 0\n" for number in range(100)))
    model = write_identity((3, 1, 1), "float16")
    run = ("run", model, "--labels=labels", "--min-accuracy=99%", "--format=json", "-i")
    dlatool(*run, "set").failed(3, "98 samples that the input lacks", "--allow-missing")
    dlatool(*run, "set", "--limit=3").failed(3, "--allow-missing")
    for options, missing in ((["set", "--limit=2"], 98), (["set/1.png", "--allow-missing"], 99)):
        report = dlatool(*run, *options).succeeded().json
        assert report["accuracy"]["missing"] == missing
        assert f"leaves out {missing} samples" in report["warnings"][0]


def test_predictions_for_one_of_two_classifiers(dlatool):
    np.savez("x.npz", a=np.eye(3), b=np.eye(3))
    model = write_identity((3, 1, 1), "float16", names="ab")
    dlatool("run", model, "-i", "x.npz", "--predictions=p.csv").failed(2, "'a_out', 'b_out'")


@pytest.mark.parametrize(
    ("stems", "options", "expected"),
    [
        ("val/blue/1 val/green/1 val/red/1", {}, [0, 1, 2]),
        ("a/images/1 b/images/1 c/images/1", {}, [0, 1, 2]),
        ("a/1 b/1 c/1 __pycache__/1", {}, [0, 1, 2]),
        ("a/1 b/1 c/1", {"label": "set/[ac]/*"}, [0, 2]),
        ("0/1 2/1", {}, [0, 2]),
        ("0/1 1/1 x/1", {}, [0, 1, 2]),
        ("B/1 a/1 c/1", {}, [0, 1, 2]),
        ("train/a/1 train/c/1 val/b/1 val/c/1", {"label": "set/*"}, [0, 2, 1, 2]),
        ("train/0/1 val/2/1", {"label": "set/*"}, [0, 2]),
        ("val/000/1 val/002/1", {}, [0, 2]),
        ("1/1 2/1 3/1", {}, [0, 1, 2]),
        ("9/1 10/1 11/1", {"order": "name"}, [0, 1, 2]),
        ("c9/1 c10/1 c11/1", {"order": "natural"}, [0, 1, 2]),
    ],
)
def test_class_folders_that_have_one_reading(stems, options, expected):
    listing = images(stems, **options)
    labels, _ = labels_from_folders(listing, len(expected), 3, None)
    assert labels.classes.tolist() == expected


@pytest.mark.parametrize(
    ("stems", "names", "expected"),
    [
        ("train/bus/1 train/train/1", ["car", "train", "bus"], [2, 1]),
        ("day/blue/1 night/red/1", COLOURS, [2, 0]),
        ("0/1 2/1", COLOURS, [0, 2]),
        ("blue/images/1", COLOURS, [2]),
    ],
)
def test_class_folders_with_a_list(stems, names, expected):
    labels, _ = labels_from_folders(images(stems), len(expected), 3, named(names))
    assert labels.classes.tolist() == expected


@pytest.mark.parametrize(
    ("stems", "names", "phrase"),
    [
        ("train/red/1 val/red/1", COLOURS, "several splits"),
        ("seg_test/1 seg_train/1 validation/1", None, "several splits"),
        ("dawn/a/1 day/a/1 night/b/1", None, "outer folders"),
        ("9/1 10/1 11/1", None, "two orders"),
        ("0/1 2/1 unknown/1", None, "class 2 by its name, or class 1"),
        ("1/1 7/1", None, "2 folders for 3 classes"),
        ("val/red/1", None, "1 folder for 3 classes"),
        ("1 2", COLOURS, "folder of its class"),
    ],
)
def test_class_folders_that_have_two_readings(stems, names, phrase):
    listing = images(stems)
    with pytest.raises(UsageError, match=phrase):
        labels_from_folders(listing, len(listing.paths), 3, names and named(names))


def test_an_empty_folder_renumbers_no_class():
    listing = images("0/1 2/1")
    Path("set/logs").mkdir()
    assert labels_from_folders(listing, 2, 3, None)[0].classes.tolist() == [0, 2]
    Path("set/2024").mkdir()
    with pytest.raises(UsageError, match="2024 has no samples"):
        labels_from_folders(listing, 2, 3, None)


def test_splits_that_a_pattern_takes_are_no_classes():
    with pytest.raises(UsageError, match="folder of its class"):
        labels_from_folders(images("test/1 train/1 val/1", label="set/*"), 3, 3, None)


def classes_in(text):
    Path("classes").write_text(text)
    return read_classes("classes", [3]).names


@pytest.mark.parametrize(
    "text",
    [
        "id,name\n2,blue\n0,red\n1,green",
        "name;id;count\nblue;3;10\nred;1;70\ngreen;2;40",
        "id,name\n2.0,blue\n0.0,red\n1.0,green",
        "Nr,Farbe\n0,red\n1,green\n2,blue",
        "id name\n0 red\n1 green\n2 blue",
        ",0\n0,red\n1,green\n2,blue",
        "index,mid,display_name\n0,/m/1,red\n1,/m/2,green\n2,/m/3,blue",
        "Class name\nred\ngreen\nblue",
        "sep=;\n0;red\n1;green\n2;blue",
        "path: data\nnames:\n  2: blue\n  0: red  # warm\n  1: green",
        "nc: 3\nnames: [red, green, 'blue']",
        "{0: 'red', 1: 'green', 2: 'blue'}",
        "{'blue': 2, 'green': 1, 'red': 0}",
        json.dumps({"blue": 2, "green": 1, "red": 0}),
        json.dumps({"label2id": {"blue": 2, "green": 1, "red": 0}}),
    ],
)
def test_lists_of_classes(text):
    assert classes_in(text) == COLOURS


def test_mappings_keep_their_numbers_and_their_words():
    assert classes_in('{"red": 2}') == ["0", "1", "red"]
    assert classes_in('{"0": 0, "10": 1, "2": 2}') == ["0", "10", "2"]
    assert classes_in("names: [yes, no, 007]") == ["yes", "no", "007"]


@pytest.mark.parametrize(
    ("text", "phrase"),
    [
        ("id,name\n0,red\n1,green", "names 2 classes"),
        ("id,name\n2,blue\nn/a,red\n1,green", "'n/a' among"),
        ("name\nred\ngreen", "names 2 classes"),
        ("id,class_id,name\n0,2,a\n1,1,b\n2,0,c", "'id' or in 'class_id'"),
        ('{"red": 0, "green": 0, "blue": 2}', "two names for class 0"),
        ('{"red": "warm"}', "'red' is not a class number"),
        ('[{"id": 1}, {"id": 2}, {"id": 3}]', "not a name"),
        ("names: [red, green", "not YAML"),
    ],
)
def test_lists_of_classes_that_cannot_be_right(text, phrase):
    with pytest.raises(FileError, match=phrase):
        classes_in(text)


@pytest.mark.parametrize(
    "listed",
    ["id,name\n1,red\n2,green\n3,blue", "1 red\n2 green\n3 blue", '{"red":1,"green":2,"blue":9}'],
)
def test_labels_that_could_be_a_class_lists_own_numbers(listed):
    Path("classes").write_text(listed)
    names = read_classes("classes", [3])

    def read(path):
        return read_labels(path, [3], 3, None, names).classes.tolist()

    Path("numbers").write_text("1\n2\n2\n")
    np.save("numbers.npy", [1, 2, 2])
    for path in ("numbers", "numbers.npy"):
        with pytest.raises(FileError, match="'green', counting from 0, or 'red'"):
            read(path)
    Path("from 0").write_text("1\n2\n0\n")
    Path("named").write_text("green\nblue\nblue\n")
    assert (read("from 0"), read("named")) == ([1, 2, 0], [1, 2, 2])
