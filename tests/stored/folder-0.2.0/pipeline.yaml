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
  cosine: 0.9999983579343902
  signal_kept: 0.9960857416480255
  validation_samples: 8
  source:
    path: model.onnx
    sha256: 83fc572f2f391eb4e5a5480ddf4cf822bbe5f4007ec4b90f4fe5459a79351182
  preprocessing: null
  picture_inputs: []
  array_peaks:
    x: 1.0
  interface_sha256: 6e5621281b0260b320e2b059d5bfdff559ad18f4f9cd60967c984eeabddc9c2f
  files:
    dla.onnx: 9d924eeb89fa4fd0fcab7549d7040f2998c3310b38af7e94a60a648fc5d14c0b
    tail.onnx: ac6c8f4e840c5c4188157b86e82d860d015af964592eebd8e76bc4365f2004b9
    scales.cache: d9b798d848cfe9a486e4c65561418e553a8e58344d769a5c15274d0d7b670815
