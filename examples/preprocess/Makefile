# A kernel from source to a checked and timed cubin. `check` and `bench` need a GPU.
DLATOOL ?= dlatool
PYTHON ?= python3
ARCH ?= native
ARGS := --arg in=frame.npy --arg out=float16:3x480x640 --arg int32=307200

.PHONY: all inspect check bench clean
all: inspect check bench

preprocess.cubin: preprocess.cu
	$(DLATOOL) link $< --arch $(ARCH) -o $@

frame.npy: reference.py
	$(PYTHON) $<

inspect: preprocess.cubin
	$(DLATOOL) inspect-module $< --max-stack-bytes 0

check: preprocess.cubin frame.npy
	$(DLATOOL) run $< $(ARGS) --expect expected.npy --atol 0.002

bench: preprocess.cubin frame.npy
	$(DLATOOL) bench $< $(ARGS) --duration 1s

clean:
	rm -f preprocess.cubin frame.npy expected.npy
