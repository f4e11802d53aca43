# nvcc builds the two inputs. It cannot link this pair, and dlatool can.
NVCC ?= nvcc
DLATOOL ?= dlatool
ARCH ?= sm_87

out.cubin: a.ptx b.ltoir
	$(DLATOOL) link $^ -o $@

a.ptx: a.cu
	$(NVCC) -arch=$(ARCH) -rdc=true -ptx $< -o $@

b.ltoir: b.cu
	$(NVCC) -arch=$(ARCH) -rdc=true -dlto -ltoir $< -o $@

.PHONY: clean
clean:
	rm -f a.ptx b.ltoir out.cubin
