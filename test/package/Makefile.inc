TESTS += test/package/header.sh test/package/abi_guard.sh
EXTRA_DIST += test/package/header.sh test/package/abi_guard.sh test/package/installed.sh test/package/versions.sh
EXTRA_DIST += test/package/abi test/package/recorded/libxfer.abi test/package/recorded/constants

TESTS += test/package/fortran.sh test/package/spack.sh
EXTRA_DIST += test/package/fortran.sh test/package/fortran_module.py test/package/calls.f90
EXTRA_DIST += test/package/spack.sh test/package/spack_recipe.py

# These need libabigail, and a build with -g.
ABI_ARGUMENTS = .libs/libxfer.so $(top_srcdir)/include/xfer.h $(top_srcdir)/test/package/recorded

abi-check: libxfer.la
	CC='$(CC)' $(top_srcdir)/test/package/abi check $(ABI_ARGUMENTS)
abi-record: libxfer.la
	CC='$(CC)' $(top_srcdir)/test/package/abi record $(ABI_ARGUMENTS)
