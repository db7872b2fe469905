# Benchmarks are in check_PROGRAMS but not in TESTS: `make check` builds them and does not run them.
check_PROGRAMS += test/bench/scale
