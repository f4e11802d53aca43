# dlatool test examples/digits/suite.yaml
version: 1
defaults:
  model: digits.loadable
  calib: digits.cache
  backend: cpu

cases:
  - name: close-to-the-float-model
    inputs: images.npy
    expect: float-model-output.npy
    atol: 0.05

  - name: accuracy
    inputs: {image: images.npy}
    labels: labels.txt
    min-accuracy: 97%

  - name: latency
    bench:
      duration: 300ms
      max-latency: {median: 100ms}
