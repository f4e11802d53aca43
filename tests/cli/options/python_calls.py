"""Python's `load` and `compare` behind a command line, so that they share the commands' cases."""

import hashlib
import json
import sys

import numpy as np

import dlatool
from dlatool.errors import DlatoolError


def keywords_of(words):
    """--min-cosine=1 is min_cosine="1", and --exact is exact=True."""
    keywords = {}
    for word in words:
        flag, has_value, value = word.removeprefix("--").partition("=")
        keywords[flag.replace("-", "_")] = value if has_value else True
    return keywords


def call(arguments):
    """`load MODEL --input=FILE ...` or `compare OUTPUT REFERENCE ...`. Returns an exit code."""
    function, *words = arguments
    try:
        return {"load": _load, "compare": _compare}[function](*words)
    except DlatoolError as error:
        print(error, file=sys.stderr)
        return error.exit_code


def main():
    return call(sys.argv[1:])


def _load(model, *words):
    keywords = keywords_of(words)
    samples = keywords.pop("input")
    with dlatool.load(model, **keywords) as loaded:
        (output,) = loaded.run(samples).values()
    digest = hashlib.sha256(output.tobytes()).hexdigest()
    print(json.dumps({"digest": digest, "shape": loaded.inputs[0].shape}))
    return 0


def _compare(output, reference, *words):
    values = np.load(output).astype(np.int8)
    return 0 if dlatool.compare(values, reference, **keywords_of(words)).passed else 1
