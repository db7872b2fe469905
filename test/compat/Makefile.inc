# These need NumPy, pytest and PyPI, so `.ci/run compat` runs them, and `make check` does not.
EXTRA_DIST += \
	test/compat/harness.py \
	test/compat/run \
	test/compat/test_launcher.py \
	test/compat/test_mooncake.py \
	test/compat/test_nixl.py \
	test/compat/test_nixl_compat.py \
	test/compat/test_nixl_plugin.py \
	test/compat/test_ucx.py \
	test/compat/test_yuanrong.py \
	test/compat/wheels

# These need an inference engine, and are run by hand.
EXTRA_DIST += test/frameworks/run test/frameworks/sglang_transports.py test/frameworks/vllm_servers.py
