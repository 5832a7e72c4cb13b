# Links crossrig's runner into a Make project, for `crossrig check --subject`.
#
#   artifact: mine.o libmore.a $(CROSSRIG_RUNNER)
#   	$(CC) $(call crossrig_link,$^) -o $@
#
# Compile your own files with $(CROSSRIG_CFLAGS). Set these before the include, if at all:
#   CROSSRIG_BUILD_DIR   where the runner's objects go; by default a folder for each $(CC) target
#   CROSSRIG_LINK        static, or dynamic
#   CROSSRIG_SANITIZE    1 to link what code compiled with -fsanitize=undefined needs

CROSSRIG_DIR := $(patsubst %/,%,$(dir $(lastword $(MAKEFILE_LIST))))
CROSSRIG_LINK ?= static
ifndef CROSSRIG_BUILD_DIR
CROSSRIG_BUILD_DIR := crossrig-build/$(shell $(CC) $(CFLAGS) -dumpmachine)
endif
CROSSRIG_CFLAGS := -I$(CROSSRIG_DIR)/include -g -funwind-tables

# boundary.c goes first: it marks where the subject's code ends.
crossrig_sources := $(CROSSRIG_DIR)/runner/boundary.c \
  $(filter-out %/boundary.c,$(sort $(wildcard $(CROSSRIG_DIR)/runner/*.c))) \
  $(if $(filter 1,$(CROSSRIG_SANITIZE)),$(CROSSRIG_DIR)/sanitizer/handlers.c)
CROSSRIG_RUNNER := $(crossrig_sources:$(CROSSRIG_DIR)/%.c=$(CROSSRIG_BUILD_DIR)/%.o)

# Static libraries go in whole, so that their exports survive.
crossrig_link = $(if $(filter static,$(CROSSRIG_LINK)),-static) \
  -Wl,--whole-archive $(filter-out $(CROSSRIG_RUNNER),$(1)) -Wl,--no-whole-archive \
  $(CROSSRIG_RUNNER) -lm

# A pattern rule, so that it does not become the default goal. $(CFLAGS) may choose the CPU.
$(CROSSRIG_BUILD_DIR)/%.o: $(CROSSRIG_DIR)/%.c $(wildcard $(CROSSRIG_DIR)/*/*.h)
	@mkdir -p $(@D)
	$(CC) $(CFLAGS) $(CROSSRIG_CFLAGS) -O2 -std=c99 -fno-sanitize=undefined -c $< -o $@
