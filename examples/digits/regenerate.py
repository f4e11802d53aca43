"""Train a classifier of handwritten digits, and write it as ONNX and as an int8 loadable.

    pip install scikit-learn flatbuffers numpy onnx pillow
    PYTHONPATH=tools python examples/digits/regenerate.py

scikit-learn only supplies the data: the UCI "Optical Recognition of Handwritten Digits" set, by
E. Alpaydin and C. Kaynak (CC BY 4.0).
"""

import math
import struct
from pathlib import Path

import numpy as np
import onnx
from numpy.lib.stride_tricks import sliding_window_view
from PIL import Image

from nvdla_writer import Feature, Network, Stage

HERE = Path(__file__).parent
HELD_OUT = 200
KERNELS = 32
EPOCHS = 60
BATCH = 32
LEARNING_RATE = 0.05

Parameters = dict[str, np.ndarray]


def forward(parameters: Parameters, images: np.ndarray) -> dict[str, np.ndarray]:
    """A 3x3 convolution, ReLU, 2x2 max pooling, a dense layer and softmax. Channels come last."""
    padded = np.pad(images, [(0, 0), (1, 1), (1, 1)])
    patches = sliding_window_view(padded, (3, 3), axis=(1, 2)).reshape(-1, 8, 8, 9)
    features = np.maximum(patches @ parameters["conv"] + parameters["conv_bias"], 0)
    pooled = features.reshape(-1, 4, 2, 4, 2, KERNELS).max(axis=(2, 4))
    logits = pooled.reshape(len(images), -1) @ parameters["dense"] + parameters["dense_bias"]
    powers = np.exp(logits - logits.max(axis=1, keepdims=True))
    shares = powers / powers.sum(axis=1, keepdims=True)
    return {
        "patches": patches,
        "features": features,
        "pooled": pooled,
        "logits": logits,
        "shares": shares,
    }


def gradients(parameters: Parameters, images: np.ndarray, labels: np.ndarray) -> Parameters:
    seen = forward(parameters, images)
    at_logits = (seen["shares"] - np.eye(10)[labels]) / len(images)
    at_pooled = (at_logits @ parameters["dense"].T).reshape(seen["pooled"].shape)

    def unpooled(array: np.ndarray) -> np.ndarray:
        return array.repeat(2, axis=1).repeat(2, axis=2)

    won = (seen["features"] == unpooled(seen["pooled"])) & (seen["features"] > 0)
    at_sums = (unpooled(at_pooled) * won).reshape(-1, KERNELS)
    return {
        "conv": seen["patches"].reshape(-1, 9).T @ at_sums,
        "conv_bias": at_sums.sum(axis=0),
        "dense": seen["pooled"].reshape(len(images), -1).T @ at_logits,
        "dense_bias": at_logits.sum(axis=0),
    }


def train(images: np.ndarray, labels: np.ndarray) -> Parameters:
    random = np.random.default_rng(0)
    parameters = {
        "conv": random.normal(0, 0.45, (9, KERNELS)),
        "conv_bias": np.zeros(KERNELS),
        "dense": random.normal(0, 0.05, (16 * KERNELS, 10)),
        "dense_bias": np.zeros(10),
    }
    for _ in range(EPOCHS):
        for batch in np.array_split(random.permutation(len(images)), len(images) // BATCH):
            for name, gradient in gradients(parameters, images[batch], labels[batch]).items():
                parameters[name] -= LEARNING_RATE * gradient
    return parameters


def quantised_layer(
    network: Network,
    source: Feature,
    weights: np.ndarray,
    bias: np.ndarray,
    scales: tuple[float, float],
    activation: str,
) -> Feature:
    """A convolution, its bias, and the change from the input's scale to the output's."""
    weight_scale = np.abs(weights).max() / 127
    sum_scale = scales[0] * weight_scale
    padding = (1, 1, 1, 1) if weights.shape[2] == 3 else (0, 0, 0, 0)
    sums = network.conv(source, np.rint(weights / weight_scale).astype(np.int8), padding=padding)
    stage = Stage(alu=np.rint(bias / sum_scale).astype(np.int16), activation=activation)
    # The converter multiplies by a 15-bit integer and shifts.
    mantissa, exponent = math.frexp(sum_scale / scales[1])
    return network.sdp(sums, stage, converter=(0, int(mantissa * 2**15), 15 - exponent))


def in_nchw(parameters: Parameters) -> Parameters:
    conv = parameters["conv"].T.reshape(KERNELS, 1, 3, 3)
    dense = parameters["dense"].reshape(4, 4, KERNELS, 10).transpose(3, 2, 0, 1).reshape(10, -1)
    return parameters | {"conv": conv, "dense": dense}


def scales_for(parameters: Parameters, images: np.ndarray) -> dict[str, float]:
    """The convolution and its ReLU are one operation, which has only the ReLU's scale."""
    seen = forward(parameters, images)
    features, logits = (np.abs(seen[name]).max() / 127 for name in ("features", "logits"))
    inner = dict.fromkeys(("sums", "features", "pooled", "flat"), features)
    return {"image": 1 / 127, **inner, "logits": logits, "digit": 1 / 127}


def compile_network(weights: Parameters, scales: dict[str, float]) -> bytes:
    network = Network("nv_full")
    data = network.input("image", (1, 8, 8), "int8")
    steps = scales["image"], scales["features"]
    data = quantised_layer(network, data, weights["conv"], weights["conv_bias"], steps, "relu")
    data = network.pool(data, "max", window=(2, 2), stride=(2, 2))
    dense, steps = weights["dense"].reshape(10, KERNELS, 4, 4), (steps[1], scales["logits"])
    data = quantised_layer(network, data, dense, weights["dense_bias"], steps, "none")
    network.output("digit", network.softmax(data, (scales["logits"], scales["digit"])))
    return network.to_bytes()


def onnx_twin(weights: Parameters) -> onnx.ModelProto:
    model = onnx.parser.parse_model("""
        <ir_version: 7, opset_import: ["" : 13]>
        digits (float[1, 1, 8, 8] image) => (float[1, 10] digit) {
            [conv] sums = Conv <pads = [1, 1, 1, 1]> (image, conv, conv_bias)
            [relu] features = Relu (sums)
            [pool] pooled = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (features)
            [flatten] flat = Flatten (pooled)
            [dense] logits = Gemm <transB = 1> (flat, dense, dense_bias)
            [softmax] digit = Softmax (logits)
        }""")
    for name, array in weights.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(array.astype("f4"), name))
    return model


def main() -> None:
    from sklearn.datasets import load_digits  # which is slow, and only this needs

    digits = load_digits()
    order = np.random.default_rng(0).permutation(len(digits.target))
    pixels, labels = np.rint(digits.images[order] * 255 / 16), digits.target[order]
    images = (pixels / 255).astype(np.float32)
    parameters = train(images[HELD_OUT:], labels[HELD_OUT:])
    weights, scales = in_nchw(parameters), scales_for(parameters, images[HELD_OUT:])
    shares = forward(parameters, images[:HELD_OUT])["shares"]

    (HERE / "digits.loadable").write_bytes(compile_network(weights, scales))
    onnx.save(onnx_twin(weights), HERE / "digits.onnx")
    entries = "".join(
        f"{name}: {struct.pack('>f', scale).hex()}\n" for name, scale in scales.items()
    )
    (HERE / "digits.cache").write_text(f"TRT-8602-EntropyCalibration2\n{entries}")
    np.save(HERE / "images.npy", images[:HELD_OUT, np.newaxis])
    np.save(HERE / "float-model-output.npy", shares.astype(np.float32))
    np.savetxt(HERE / "labels.txt", labels[:HELD_OUT], fmt="%d")
    seven = list(labels).index(7)
    np.save(HERE / "seven.npy", images[seven][np.newaxis, np.newaxis])
    Image.fromarray(pixels[seven].astype(np.uint8)).save(HERE / "seven.png")
    print(f"The float model gets {np.mean(shares.argmax(axis=1) == labels[:HELD_OUT]):.1%} right.")


if __name__ == "__main__":
    main()
