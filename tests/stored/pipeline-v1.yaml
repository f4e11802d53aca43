# Every key of version 1. The test makes the files that it names.
version: 1
x-launch: &small
  grid: [1, 1]
  block: 64
inputs:
  frame: uint8:8x8
stages:
  - kernel: kernels.cu
    name: widen
    args: [in=frame, in=gains.npy, out=pixels, float32=0.5]
    <<: *small
    shared-bytes: 16
    include: headers
    define: {COUNT: 64}
  - model: digits.loadable
    name: classifier
    calib: digits.cache
    scale: {digit: 0.01}
    core: 0
    nvdla-config: nv_full
    bind: {image: pixels, digit: scores}
  - kernel: kernels.cu
    name: tally
    packed: true
    include: [headers]
    define: COUNT=10
    args:
      - in=scores
      - inout=votes:int32:10
      - out=best:int32:1
outputs: [best, scores]
