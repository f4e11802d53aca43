import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.doubles.build import double_model, tensor
from tests.support.corpus import CORPUS, needs_corpus
from tests.support.networks import write_identity

PIXELS = (np.arange(60) * 4).astype(np.uint8).reshape(4, 5, 3)
PLANES = PIXELS.transpose(2, 0, 1)[np.newaxis]


@pytest.fixture
def read(dlatool):
    def read(path, *options, shape=(3, 4, 5)):
        dlatool(
            "run", write_identity(shape, "float16"), "-i", path, "-o", "y.npy", *options
        ).succeeded()
        return np.load("y.npy")

    return read


@pytest.mark.parametrize(
    ("mode", "kind"), [("RGB", "PNG"), ("RGB", "PPM"), ("RGBA", "PNG"), ("P", "PNG")]
)
def test_colour_images_by_content(read, mode, kind):
    Image.fromarray(PIXELS).convert(mode, palette=Image.Palette.ADAPTIVE).save("image", kind)
    np.testing.assert_array_equal(read("image"), PLANES)


@pytest.mark.parametrize("kind", ["PNG", "PPM"])
def test_grey_images(read, kind):
    Image.fromarray(PIXELS[..., 0]).save("image", kind)
    np.testing.assert_array_equal(read("image", shape=(1, 4, 5)), PLANES[:, :1])
    np.testing.assert_array_equal(read("image"), PLANES[:, [0, 0, 0]])


def test_sixteen_bits_are_not_clipped(read):
    Image.fromarray(np.full((4, 5), 1024, np.uint16)).save("deep.png")
    assert (read("deep.png", shape=(1, 4, 5)) == 1024).all()


def test_jpeg_is_turned_upright(read):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("RGB", (4, 5), (200, 100, 50)).save("photo.jpg", quality=100, exif=exif)
    np.testing.assert_allclose(read("photo.jpg")[0, :, 3, 4], [200, 100, 50], atol=2)


def test_mean_and_std_follow_the_order_of_bgr(read):
    Image.fromarray(PIXELS).save("a.png")
    expected = (PLANES[:, ::-1] - np.reshape([1, 2, 3], (3, 1, 1))) / 4
    np.testing.assert_array_equal(read("a.png", "--bgr", "--mean", "1,2,3", "--std", 4), expected)


def test_resizing_must_be_asked_for(dlatool, read):
    Image.new("RGB", (50, 30), (9, 9, 9)).save("a.png")
    assert (read("a.png", "--resize") == 9).all()
    dlatool("run", "model", "-i", "a.png").failed(3, "50 wide and 30 high", "--resize")


def test_a_folder_in_name_order(dlatool, read):
    Path("set").mkdir()
    for name, grey in (("b.png", 2), ("a.pgm", 1), ("c.jpg", 3)):
        Image.new("L", (5, 4), grey).save(f"set/{name}", quality=100)
    Path("set/labels.txt").write_text("1\n2\n3\n")
    Path("set/._a.pgm").write_bytes(b"\0\5\x16\7")
    assert read("set")[:, 0, 0, 0].tolist() == [1, 2, 3]
    Path("set/b.png").write_text("version https://git-lfs.github.com/spec/v1\n")
    dlatool("run", "model", "-i", "set").failed(3, "b.png", "git lfs pull")


def test_a_grey_photo_among_colour_ones_is_not_red(board):
    entry = tensor("t", (1, 4, 4, 5), "float16", "dla_hwc4")
    Path("model").write_bytes(double_model([entry], [tensor("y", entry.shape, "float16", "chw16")]))
    Path("set").mkdir()
    Image.new("L", (5, 4), 7).save("set/a.png")
    Image.new("RGBA", (5, 4), (1, 2, 3, 255)).save("set/b.png")
    board("run", "model", "-i", "set", "-o", "y.npy").succeeded()
    assert np.load("y.npy")[:, :, 0, 0].tolist() == [[7, 7, 7, 0], [1, 2, 3, 0]]


def test_four_lanes_mean_colour_even_for_a_grey_image_alone(board):
    entry = tensor("t", (1, 4, 4, 5), "float16", "dla_hwc4")
    Path("model").write_bytes(double_model([entry], [tensor("y", entry.shape, "float16", "chw16")]))
    Image.new("L", (5, 4), 100).save("grey.png")
    board("run", "model", "-i", "grey.png", "-o", "y.npy").succeeded()
    assert np.load("y.npy")[0, :, 0, 0].tolist() == [100, 100, 100, 0]
    np.save("grey.npy", np.ones((1, 1, 4, 5), np.float32))
    board("run", "model", "-i", "grey.npy").failed(3, "the network takes colour")


@needs_corpus
@pytest.mark.parametrize(("mode", "pixel"), [("L", 76), ("RGB", (255, 0, 0))])
def test_the_open_compilers_grey_network_gets_one_channel(dlatool, mode, pixel):
    Image.new(mode, (12, 12), pixel).save("a.png")
    model = CORPUS / "compiled" / "image_in_gray-fp16-nv_full.nvdla"
    dlatool("run", model, "-i", "a.png", "--save-inputs", "x.npy").succeeded()
    # Pure red has 0.299 of white's luma.
    np.testing.assert_array_equal(np.load("x.npy"), np.full((1, 1, 12, 12), 76))


def test_a_huge_image_is_refused_before_it_is_decoded(dlatool):
    Image.fromarray(PIXELS).save("a.png")
    data = bytearray(Path("a.png").read_bytes())
    data[16:24] = struct.pack(">2I", 9000, 9000)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    Path("a.png").write_bytes(data)
    dlatool("run", write_identity((3, 4, 5)), "-i", "a.png", "--resize").failed(3, "the limit")


def test_image_options_are_never_silently_ignored(dlatool):
    np.save("x.npy", PLANES.astype(np.float32))
    model = write_identity((3, 4, 5), "float16")
    dlatool("run", model, "-i", "x.npy", "--std", 255).failed(2, "apply to images")
    Image.fromarray(PIXELS).save("a.png")
    dlatool("run", model, "-i", "a.png", "--mean", "1,2").failed(2, "2 values", "3 channels")


@pytest.mark.parametrize("name", ["a.tif", "a.gif"])
def test_pages_after_the_first_are_not_dropped(dlatool, name):
    Image.fromarray(PIXELS).save(name, save_all=True, append_images=[Image.fromarray(~PIXELS)])
    dlatool("run", write_identity((3, 4, 5), "float16"), "-i", name).failed(3, "several frames")


def test_a_drawing_in_transparency_alone_is_not_run_as_black(dlatool):
    Image.fromarray(np.dstack([PIXELS * 0, PIXELS[..., 0]])).save("a.png")
    dlatool("run", write_identity((3, 4, 5), "float16"), "-i", "a.png").failed(3, "background")


def test_sixteen_bits_are_not_taken_for_eight(dlatool):
    Path("set").mkdir()
    Image.fromarray(np.full((4, 5), 1024, np.uint16)).save("set/deep.png")
    run = ("run", write_identity((3, 4, 5), "float16"), "-i", "set")
    dlatool(*run, "--preset=imagenet").failed(2, "from 0 to 255")
    dlatool(*run, "--mean=0.5", "--std=0.5").failed(2, "Write --mean 32767.5 --std 32767.5")
    Image.fromarray(PIXELS).save("set/shallow.png")
    dlatool(*run).failed(3, "one depth")


def test_frames_whose_channels_could_be_at_either_end(dlatool, read):
    np.save("frame.npy", PIXELS)
    np.testing.assert_array_equal(read("frame.npy", "--resize"), PLANES)
    model = write_identity((3, 8, 8), "float16")
    dlatool("run", model, "-i", "frame.npy", "--resize").failed(2, "--layout nhwc")
