# The suites on RDMA devices, and an emulated machine that has some. `make check` runs neither.
EXTRA_DIST += \
	test/verbs/counters.sh \
	test/verbs/machine/boot \
	test/verbs/machine/cable \
	test/verbs/machine/cabled \
	test/verbs/machine/init \
	test/verbs/machine/kernel \
	test/verbs/machine/session \
	test/verbs/run \
	test/verbs/suite
