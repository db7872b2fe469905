# make bench [NEWER=PREFIX] [ROUNDS=3] [ONLY=shm|tcp]: xfer beside UCX, libfabric and Open MPI.
PYTHON = python3
ROUNDS = 3

COMPARED = test/bench/compare/bare
test_bench_compare_bare_LDADD =
if HAVE_UCX
COMPARED += test/bench/compare/ucx
endif
test_bench_compare_ucx_CPPFLAGS = -D_GNU_SOURCE $(UCX_CFLAGS)
test_bench_compare_ucx_LDADD = $(UCX_LIBS)
if HAVE_LIBFABRIC
COMPARED += test/bench/compare/ofi
endif
test_bench_compare_ofi_CPPFLAGS = -D_GNU_SOURCE $(LIBFABRIC_CFLAGS)
test_bench_compare_ofi_LDADD = $(LIBFABRIC_LIBS)
if HAVE_MPI
COMPARED += test/bench/compare/mpi
endif
test_bench_compare_mpi_CPPFLAGS = -D_GNU_SOURCE $(MPI_CFLAGS)
test_bench_compare_mpi_LDADD = $(MPI_LIBS)
check_PROGRAMS += $(COMPARED)

EXTRA_DIST += \
	test/bench/compare/compare.py \
	test/bench/compare/driver.h \
	test/bench/compare/plots.py \
	test/bench/compare/report.py \
	test/bench/compare/rows.py \
	test/bench/compare/workloads.h
CLEANFILES += bench.svg bench.txt speed.svg

bench: all $(COMPARED) test/bench/simulated
	-@test -n '$(ONLY)' || test/bench/simulated
	@newer='$(NEWER)' only='$(ONLY)' mpi='$(MPI_PREFIX)'; \
	$(PYTHON) -B $(srcdir)/test/bench/compare/compare.py . --cc '$(CC)' --rounds '$(ROUNDS)' \
		$${newer:+--newer "$$newer"} $${only:+--path "$$only"} $${mpi:+--mpi-prefix "$$mpi"}
if HAVE_MPI
	@for prefix in '$(MPI_PREFIX)' $(NEWER); do \
		MPI_PREFIX=$$prefix ONLY='$(ONLY)' bash $(srcdir)/test/bench/collectives.sh || test $$? = 2 || exit; \
	done >>bench.txt && sed -n '/^Collectives/,$$p' bench.txt
endif
if HAVE_PYTHON
	@$(MAKE) $(AM_MAKEFLAGS) python test/bench/round_trip
	@PYTHONPATH=python $(PYTHON) -B $(srcdir)/test/bench/python_calls.py test/bench/round_trip '$(ROUNDS)' >>bench.txt && \
		sed -n '/^Python/,$$p' bench.txt
	@if $(PYTHON) -c 'import distributed, numpy' 2>/dev/null; then \
		PYTHONPATH=python $(PYTHON) -B $(srcdir)/test/bench/dask_rows.py --rounds '$(ROUNDS)' >>bench.txt && \
		sed -n '/^Dask/,$$p' bench.txt; \
	else echo "Dask's rows need: pip install distributed numpy"; fi
endif
	@$(MAKE) $(AM_MAKEFLAGS) --no-print-directory bench-rivals
