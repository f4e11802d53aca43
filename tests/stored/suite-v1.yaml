# As users wrote suites for version 1. It must go on working, so never edit it.
version: 1
require: {gpus: 0}
defaults: {timeout: 30s, model: digits.loadable, calib: digits.cache}
cases:
  - name: images
    inputs: {image: images.npy}
    expect: {digit: float-model-output.npy}
    atol: 5e-2
    labels: labels.txt
    min-accuracy: 0.9
    bench: {iterations: 3, max-latency: {p99: 1min}}
  - name: picture
    inputs: seven.png
    std: [255]
    resize: true
