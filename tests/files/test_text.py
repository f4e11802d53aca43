"""Text as editors save it, and text that looks like something else."""

from pathlib import Path

import pytest

from dlatool.formats import detect
from tests.support.device_code import kernels_of
from tests.support.networks import write_identity

SUITE = "version: 1  # {}\ncases: [{{name: {}, model: {}, bench: {{iterations: 1, warmup: 0}}}}]"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_an_accent_in_a_comment(dlatool, encoding):
    Path("suite.yaml").write_text(SUITE.format("café", "a", write_identity((1, 1, 1))), encoding)
    dlatool("test", "suite.yaml").succeeded()


def test_a_byte_that_is_not_utf8_is_never_passed_over_in_a_value(dlatool):
    write_identity((1, 1, 1), path="é")
    Path("suite.yaml").write_text(SUITE.format("", "a", "é"), "cp1252")
    dlatool("test", "suite.yaml").failed(2, "suite.yaml:2", "as UTF-8")
    Path("suite.yaml").write_text(SUITE.format("", "é", write_identity((1, 1, 1))), "cp1252")
    assert "as UTF-8" in dlatool("test", "suite.yaml").succeeded().stderr
    Path("arguments").write_text("-DNAME=é", "cp1252")
    dlatool("link", "@arguments").failed(2, "as UTF-8")


def test_a_compiler_gets_a_stray_byte_as_it_is(link):
    Path("k.cu").write_bytes(b'static_assert(sizeof("\xe9") == 2);\n__global__ void k() {}')
    link("k.cu --arch 87").succeeded()


@pytest.mark.parametrize("start", ["/// NVDA", "/***NVDA*/", "ptrt;", "GIF89a;", "P2 1 ;"])
def test_text_is_not_taken_for_a_binary_format(start):
    text = f"{start}\nmore\n".encode()
    assert (detect.identify(text), detect.identify(text, "k.cu")) == (detect.TEXT, detect.SOURCE)


def test_source_that_starts_as_a_loadable_does(link):
    Path("k.cu").write_text('/// NVDA kernels\nextern "C" __global__ void k() {}')
    link("k.cu --arch 87").succeeded()
    assert kernels_of() == {"k"}
