TESTS += test/manual/agree.sh
EXTRA_DIST += test/manual/agree.sh
