MANUAL_TESTS = test/manual/agree.sh test/manual/code.sh test/manual/layers.sh
TESTS += $(MANUAL_TESTS)
EXTRA_DIST += $(MANUAL_TESTS) test/manual/surroundings.h
