version: 1
inputs:
  frame: uint8:360x320  # NV12, 320 by 240: the luma plane, and half as many lines of chroma
stages:
  - kernel: shrink.cu
    args: [in=frame, out=image, int32=320, int32=240]
    grid: [8, 8]
    block: 128
  - model: ../digits/digits.loadable
    calib: ../digits/digits.cache
  - kernel: decode.cu
    args: [in=digit, out=class:int32:1, out=confidence:float32:1, int32=10]
    grid: 1
    block: 1
