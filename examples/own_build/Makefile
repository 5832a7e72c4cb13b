include $(shell crossrig runner)/crossrig.mk

CFLAGS += -O2 $(CROSSRIG_CFLAGS)

artifact: loader.o libkernels.a $(CROSSRIG_RUNNER)
	$(CC) $(call crossrig_link,$^) -o $@

libkernels.a: kernels.o
	$(AR) rcs $@ $^

loader.o kernels.o: %.o: ../%/fixed.c
	$(CC) $(CFLAGS) -c $< -o $@
