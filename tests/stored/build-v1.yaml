version: 1
inputs:
  x: float32:1x3x8x8
stages:
- model: dla.onnx
  calib: scales.cache
  fp16-nodes:
  - /body/Conv
  - '362'
- model: tail.onnx
outputs:
  y: float32:1x4x8x8
x-build:
  target: orin
  jetpack: 6
  precision: int8
  fits: cut
  cut:
  - '363'
  fp16_nodes:
  - /body/Conv
  fp16_io_nodes:
  - '362'
  dla_share: 1.0
  cosine: 0.9999568419682384
  digest: fd38f16e971aac9cb35c204aabd09a4a7a4a585d3fb54826f35406e7e92d524f
