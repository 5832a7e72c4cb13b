# Read after an Automake Makefile, for make.py.
crossrig_built = $(check_LIBRARIES) $(check_LTLIBRARIES) $(check_PROGRAMS) $(check_SCRIPTS) $(check_DATA)
crossrig_wrappers = $(filter %LOG_COMPILER %TESTS_ENVIRONMENT,$(.VARIABLES))
crossrig_drivers = $(foreach name,$(filter %LOG_DRIVER,$(.VARIABLES)),$($(name)))

.PHONY: crossrig-build crossrig-list
crossrig-build: $(crossrig_built)

crossrig-list:
	$(info @SUBDIRS $(SUBDIRS))
	$(info @BUILT $(crossrig_built))
	$(info @TESTS $(TESTS))
	$(info @XFAIL $(XFAIL_TESTS))
	$(info @WRAPPED $(foreach name,$(crossrig_wrappers),$(firstword $(value $(name)))) $(findstring tap-driver,$(crossrig_drivers)))
