"""Labels as people write them, and reports that say what to look at."""

import csv
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from sklearn.metrics import confusion_matrix, jaccard_score, recall_score

from dlatool.checks.labels.label_files import read_labels
from dlatool.data.listing import Listing
from tests.support.networks import write_identity

NAMES = ["dog", "hot dog", "tench"]
SYNSETS = "n00000001 dog, hound\nn00000002 hot dog\nn00000003 tench, Tinca tinca\n"
# Each image is one pixel, whose brightest colour is what it is taken for.
SET = {"dog/1.png": 0, "dog/2.png": 2, "dog/3.png": 2, "hot dog/1.png": 1, "tench/1.png": 2}
TRUTH = [0, 0, 0, 1, 2]


def save(path, pixels):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.array(pixels, np.uint8)).save(path)


@pytest.fixture
def classify(dlatool):
    for path, best in SET.items():
        save(f"val/{path}", [[np.roll([200, 20, 10], best)]])
    Path("names").write_text("\n".join(NAMES))
    Path("synsets").write_text(SYNSETS)

    def classify(*options, labels=None, style="json"):
        if labels is not None:
            Path("labels").write_text(labels)
            options = ("--labels=labels", *options)
        return dlatool(
            "run", write_identity((3, 1, 1), "float16"), "-i", "val", *options, "--format", style
        )

    return classify


def lines(pattern, heading=None):
    rows = (
        pattern.format(
            i=at, path=path, stem=path[:-4], n=label, name=NAMES[label], id=f"n0000000{label + 1}"
        )
        for at, (path, label) in enumerate(zip(SET, TRUTH, strict=True))
    )
    return "\n".join([*filter(None, [heading]), *rows])


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        (lines("{path} {n}"), None),
        (lines("/data/val/{stem}\t{n}"), None),
        (lines("{i},{path},{n}", ",file,label"), None),
        (lines("{i}7,{n}", ",0"), None),
        (lines("{i},{n}"), None),
        (lines("{i},{path},{n}"), "names"),
        (lines("{n};{path};val", "label;image;split"), None),
        (lines("{path},{n},0", "filename,ground_truth,prediction"), None),
        (lines("{name}", "label"), "names"),
        (lines("{path} {name}"), "names"),
        (lines('{stem},"{name}"', "file,class"), "synsets"),
        (lines("{path} {id}"), "synsets"),
    ],
)
def test_forms_of_labels(classify, labels, classes):
    accuracy = (
        classify(*(["--classes", classes] if classes else []), labels=labels)
        .succeeded()
        .json["accuracy"]
    )
    assert [(each["samples"], each["top1"]) for each in accuracy["classes"]] == [
        (3, 1 / 3),
        (1, 1),
        (1, 1),
    ]


@pytest.mark.parametrize(
    "classes",
    [
        "0: tench\n1: hot dog\n2: dog\n",
        "# mine\r\ntench\r\n\r\nhot dog\r\ndog",
        '["tench", "hot dog", "dog"]',
        "{0: 'tench',\n 1: 'hot dog',\n 2: 'dog'}",
        "2 dog\n0 tench\n1 hot dog",
        "dog 2\ntench 0\nhot dog 1",
        '{"2": ["n1", "dog"], "1": ["n2", "hot dog"], "0": ["n3", "tench"]}',
    ],
)
def test_folders_by_a_list_of_classes(classify, classes):
    Path("classes").write_text(classes)
    accuracy = classify("--labels=folders", "--classes=classes").succeeded().json["accuracy"]
    assert [(each["name"], each["top1"]) for each in accuracy["classes"]] == [
        ("tench", 0),
        ("hot dog", 1),
        ("dog", 2 / 3),
    ]


def test_reports_name_files_and_classes(classify):
    options = ("--labels=folders", "--top=2", "--predictions=p.csv", "--min-accuracy=0.7")
    report = classify(*options).failed(1).json
    assert report["accuracy"]["top1"] == 0.6
    dog = report["accuracy"]["classes"][0]
    assert (dog["name"], dog["confused_with_name"], dog["confusions"]) == ("dog", "tench", 2)
    assert [each["file"] for each in report["accuracy"]["worst_samples"]] == [
        "val/dog/2.png",
        "val/dog/3.png",
    ]
    top = report["outputs"][0]["top"][3]
    assert (top["file"], top["names"]) == ("val/hot dog/1.png", ["hot dog", "tench"])
    rows = list(csv.reader(Path("p.csv").read_text().splitlines()))
    assert rows[:3] == [
        ["file", "label", "prediction", "score"],
        ["val/dog/1.png", "dog", "dog", "200"],
        ["val/dog/2.png", "dog", "tench", "200"],
    ]
    table = classify(*options, "--details", style="table").stdout
    assert all(phrase in table for phrase in ("tench (2)", "val/dog/3.png", "hot dog (200)"))


def test_predictions_with_a_reference_and_odd_names(classify):
    classify("-o", "y.npy").succeeded()
    np.save("y.npy", np.load("y.npy") + np.arange(5).reshape(-1, 1, 1, 1))
    Path("names").write_text('=1+1\na,"b"c\nplain')
    classify("--expect=y.npy", "--classes=names", "--predictions=p.csv").failed(1)
    rows = list(csv.DictReader(Path("p.csv").read_text().splitlines()))
    assert [row["max_abs_error"] for row in rows] == list("01234")
    assert [rows[at]["prediction"] for at in (0, 3)] == ["'=1+1", 'a,"b"c']
    assert (rows[0]["label"], rows[0]["cosine"]) == ("", "1")


def test_a_limit_takes_labels_for_all_or_for_just_those(classify):
    for labels in (lines("{n}"), "0\n0", lines("{path} {n}"), "dog/1.png 0\ndog/2.png 0"):
        report = classify("--limit=2", labels=labels).succeeded().json
        assert (report["samples"], report["accuracy"]["top1"], report["warnings"]) == (2, 0.5, [])


@pytest.mark.parametrize(
    ("labels", "options", "phrase"),
    [
        ("1\n1\n1\n2\n3", [], "look 1-based"),
        (lines("{name}"), [], "--classes"),
        (lines("{name}").replace("tench", "tanch"), ["--classes=names"], "Did you mean 'tench'"),
        ("1.png 0\n2.png 0\n3.png 0", [], "could be val/hot dog/1.png or val/dog/1.png"),
        (lines("{n}"), ["--classes=labels"], "it names 5 classes, but the output has 3"),
    ],
)
def test_labels_that_cannot_be_right(classify, labels, options, phrase):
    classify(*options, labels=labels).failed(3, phrase)


@pytest.mark.parametrize(
    ("step", "phrase"), [(1, "1-based: with each label minus one"), (-1, "plus one")]
)
def test_labels_that_are_off_by_one_within_range(dlatool, step, phrase):
    np.save("x.npy", np.eye(9)[1:7])
    np.save("labels.npy", np.arange(1, 7) + step)
    run = ("run", write_identity((9, 1, 1), "float16"), "-i", "x.npy", "--labels=labels.npy")
    dlatool(*run).failed(3, f"{phrase}, top-1 would be 100.00%")
    dlatool(*run, "--min-accuracy=50%").failed(1, phrase)


def test_one_class_that_is_taken_for_its_neighbour_is_a_mistake(classify):
    accuracy = classify("--limit=3", labels="2\n1\n1").succeeded().json["accuracy"]
    assert accuracy["top1"] == 0


def test_folders_that_are_not_the_classes(classify):
    save("val/zebra/1.png", [[[0, 0, 0]]])
    classify("--labels=folders").failed(3, "4 folders")
    classify("--labels=folders", "--classes=names").failed(3, "'zebra' is not among")
    shutil.rmtree("val/zebra")
    os.rename("val/dog", "elsewhere")
    classify("--labels=folders").failed(2, "2 folders for 3 classes", "--classes")
    os.mkdir("val/dog")
    classify("--labels=folders").failed(2, "2 folders for 3 classes", "--classes")
    assert classify("--labels=folders", "--classes=names").json["accuracy"]["top1"] == 1


def test_repeated_names_are_matched_by_their_folders():
    """With a search of the lines for each image, this would take minutes."""
    paths = [f"./{folder}/frame.png" for folder in range(30_000)]
    Path("labels").write_text("".join(f"{path[2:]} {at % 7}\n" for at, path in enumerate(paths)))
    labels = read_labels("labels", (len(paths),), 7, Listing(".", "images", paths[::-1]))
    np.testing.assert_array_equal(labels.classes, np.arange(len(paths))[::-1] % 7)


@pytest.mark.parametrize(
    ("labels", "phrase"),
    [
        (lines("{path},1,0,0", "filename,dog,hot dog,tench"), "any of the columns"),
        (lines("{path},", "file,label"), "line 2 has no label"),
    ],
)
def test_tables_that_do_not_tell_the_labels(classify, labels, phrase):
    classify(labels=labels).failed(3, phrase)


def test_a_shuffled_index_names_numbered_files(classify):
    shutil.rmtree("val")
    for best in range(3):
        save(f"val/{best}.png", [[np.roll([200, 20, 10], best)]])
    assert classify(labels="index,label\n2,2\n0,0\n1,1").json["accuracy"]["top1"] == 1


def test_class_folders_inside_others(classify):
    os.renames("val", "all/day")
    os.rename("all", "val")
    assert classify("--labels=folders", "--classes=names").json["accuracy"]["top1"] == 0.6
    assert classify("--labels=folders").json["accuracy"]["top1"] == 0.6


def test_a_listed_class_may_be_named_as_a_folder_of_masks_is(classify):
    os.rename("val/tench", "val/labels")
    options = ("--labels=folders", "--classes=names")
    classify(*options).failed(2, "may be masks")
    Path("names").write_text("dog\nhot dog\nlabels")
    assert classify(*options).succeeded().json["accuracy"]["top1"] == 0.6


def test_labels_that_lie_beside_the_class_folders(classify):
    np.save("val/labels.npy", TRUTH)
    Path("val/dog/plot.svg").write_text("<svg/>")
    assert classify("--labels=val/labels.npy").succeeded().json["accuracy"]["top1"] == 0.6


@pytest.fixture
def segment(dlatool):
    def segment(*options, shape=(3, 6, 8)):
        model = write_identity(shape, "float16")
        return dlatool("run", model, "-i", "images", "--labels=masks", "--format=json", *options)

    return segment


def test_miou_is_scikit_learns(segment):
    random = np.random.default_rng(0)
    images, masks = random.integers(0, 256, (7, 6, 8, 4)), random.choice([0, 1, 2, 255], (7, 6, 8))
    for at, (image, mask) in enumerate(zip(images, masks, strict=True)):
        save(f"images/city/{at}.tif", image)
        Path("masks").mkdir(exist_ok=True)
        indexed = Image.fromarray(mask.astype(np.uint8))
        indexed.putpalette(random.integers(0, 256, 768).tolist())
        indexed.save(f"masks/{at}.png")
    truth, found = masks[masks != 255], images.argmax(axis=3)[masks != 255]
    ious, matrix = jaccard_score(truth, found, average=None), confusion_matrix(truth, found)
    accuracy = (
        segment("--min-miou", ious.mean() - 1e-6, shape=(4, 6, 8)).succeeded().json["accuracy"]
    )
    assert accuracy["miou"] == pytest.approx(ious.mean())
    assert [each["iou"] for each in accuracy["classes"]] == pytest.approx(ious)
    assert accuracy["top1"] == pytest.approx(recall_score(truth, found, average="micro"))
    assert accuracy["classes"][0]["confusions"] == matrix[0, 1:].max()
    segment("--min-miou", ious.mean() + 1e-6, shape=(4, 6, 8)).failed(1)


def test_masks_of_0_and_255_cannot_pass_an_output_that_finds_nothing(segment):
    save("images/a.png", np.tile([9, 0, 0], (6, 8, 1)))
    save("masks/a.png", np.tile([0, 255], (6, 4)))
    segment("--min-miou=0.9").failed(3, "only 0 and 255")


def test_masks_without_an_image(segment):
    save("images/a.png", np.tile([0, 9, 0], (6, 8, 1)))
    for name in "abc":
        save(f"masks/{name}.png", np.ones((6, 8)))
    segment().failed(3, "2 samples that the input lacks: 'b.png', 'c.png'", "--allow-missing")
    for option in ("--allow-missing", "--limit=1"):
        accuracy = segment(option).succeeded().json["accuracy"]
        assert (accuracy["miou"], accuracy["missing"]) == (1, 2)


def test_masks_that_are_off_by_one(segment):
    classes = np.tile([0, 1], (6, 4))
    save("images/a.png", np.eye(3)[classes] * 200)
    save("masks/a.png", classes + 1)
    segment().failed(3, "1-based")


def test_a_mask_in_another_subfolder_is_not_the_images(segment):
    save("images/one/a.png", np.zeros((6, 8, 3)))
    save("masks/two/a.png", np.zeros((6, 8)))
    segment().failed(3, "no mask for one/a")
    os.renames("masks/two", "masks/train/one")
    os.renames("images/one", "images/val/one")
    segment().failed(3, "no mask for val/one/a")


def test_a_mask_is_turned_as_its_image_is(segment):
    mask, upside_down = np.tile(np.arange(8, dtype=np.uint8) // 3, (6, 1)), Image.Exif()
    upside_down[0x0112] = 3
    for folder, pixels in (("images", np.eye(3, dtype=np.uint8)[mask]), ("masks", mask)):
        os.mkdir(folder)
        Image.fromarray(pixels).save(f"{folder}/a.png", exif=upside_down)
    assert segment().succeeded().json["accuracy"]["miou"] == 1


@pytest.mark.parametrize("geometry", ["--resize", "--crop=0.75", "--letterbox=0"])
def test_a_mask_follows_its_image(segment, geometry):
    mask = np.random.default_rng(0).integers(0, 3, (31, 17))
    save("images/a.png", np.eye(3)[mask] * 200)
    save("masks/a.png", mask)
    assert segment(geometry, "--interpolation=nearest").succeeded().json["accuracy"]["miou"] == 1


@pytest.mark.parametrize(
    ("name", "mask", "phrase"),
    [
        ("b.png", np.zeros((6, 8)), "no mask for a"),
        ("a.png", np.full((6, 8), 3), "has the class 3"),
        ("a.png", np.full((6, 8, 3), [1, 0, 0]), "colours"),
        ("a.png", np.zeros((8, 6)), "6 wide and 8 high"),
        ("a.png", np.full((6, 8), 255), "every pixel"),
        ("a.jpg", np.zeros((6, 8)), "JPEG"),
    ],
)
def test_masks_that_cannot_be_right(segment, name, mask, phrase):
    save("images/a.png", np.zeros((6, 8, 3)))
    save(f"masks/{name}", mask)
    segment().failed(3, phrase)


def test_classes_and_masks_are_not_mistaken_for_each_other(dlatool, classify):
    np.save("x.npy", np.zeros((1, 19, 4, 8)))
    Path("one").write_text("3")
    for option in ("--top=1", "--labels=one", "--predictions=p.csv"):
        dlatool("run", write_identity((19, 4, 8), "float16"), "-i", "x.npy", option).failed(
            2, "--labels DIR"
        )
    classify("--min-miou=0.5", labels=lines("{n}")).failed(2, "needs masks")
    classify("--labels=val").failed(2, "--labels folders")
