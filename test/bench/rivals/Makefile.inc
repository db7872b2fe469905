# make bench-rivals [ROUNDS=3] [ONLY=shm|tcp]: Python over xfer beside NIXL and Mooncake. `make bench` ends with it.
EXTRA_DIST += test/bench/rivals/measure.py test/bench/rivals/run test/bench/rivals/sides.py

if HAVE_PYTHON
bench-rivals: python
	@only='$(ONLY)'; PYTHON='$(PYTHON)' bash $(srcdir)/test/bench/rivals/run . --rounds '$(ROUNDS)' \
		$${only:+--path "$$only"} >>bench.txt && sed -n '/^Reads from Python/,$$p' bench.txt
else
bench-rivals:
	@echo "Reads from Python are left out, because configure did not find its headers."
endif
