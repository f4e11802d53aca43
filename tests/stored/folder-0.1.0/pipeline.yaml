version: 1
inputs:
  x: float32:1x3x4x4
stages:
- model: dla.onnx
  calib: scales.cache
  fp16-nodes:
  - last
- model: tail.onnx
outputs:
  y: float32:1x2x4x4
x-build:
  target: orin
  jetpack: 6
  precision: int8
  fits: cut
  cut:
  - t3
  fp16_nodes: []
  fp16_io_nodes:
  - last
  dla_share: 1.0
  cosine: 0.9999984112581196
  digest: d9d1d7998e86ead76f9f1158d064a78c6086cb4a0f45bf6d345e67abad6d00ca
