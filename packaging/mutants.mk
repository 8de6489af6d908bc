# `make mutants` plants one-line faults in the C code, and `make mutants-cuda` in the kernels, and each runs the
# nightly suite on them (docs/develop/development.md). They are too slow for CI, and resume where they stopped.

SEED ?= 2
MUTANTS_c := --count 100
MUTANTS_cuda := --count 15 --cuda CUDA_ARCHS=$(lastword $(CUDA_ARCHS)) NVCC=$(NVCC)

.PHONY: mutants mutants-c mutants-cuda
mutants: mutants-c
mutants-c mutants-cuda: mutants-%:
	@packaging/python-packages.sh page pytest test mutants
	@MAKEFLAGS= "$(PYTHON)" tests/mutation/plant.py $(BUILD)/$@-$(SEED) --seed $(SEED) $(MUTANTS_$*) $(PLANT)
	@"$(PYTHON)" tests/mutation/hunt.py $(BUILD)/$@-$(SEED) $(HUNT)
