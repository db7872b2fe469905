# pip builds the package, through setup.py. These rules are for working on it: `make python` puts the extension
# and links to everything else in python/xfer, for PYTHONPATH.
PYTHON_NATIVE = \
	bindings/python/native/agent.c \
	bindings/python/native/arguments.c \
	bindings/python/native/buffers.c \
	bindings/python/native/columns.c \
	bindings/python/native/lifecycle.c \
	bindings/python/native/listing.c \
	bindings/python/native/memory.c \
	bindings/python/native/messages.c \
	bindings/python/native/module.c \
	bindings/python/native/native.h \
	bindings/python/native/peer.c \
	bindings/python/native/region.c \
	bindings/python/native/request.c \
	bindings/python/native/result.c \
	bindings/python/native/table.c \
	bindings/python/native/team.c \
	bindings/python/native/transfers.c

if HAVE_PYTHON
check_LTLIBRARIES += bindings/python/_native.la
bindings_python__native_la_SOURCES = $(PYTHON_NATIVE)
bindings_python__native_la_CPPFLAGS = -I$(top_srcdir)/include -I$(top_srcdir)/src $(PYTHON_CFLAGS)
bindings_python__native_la_CFLAGS = $(AM_CFLAGS) -fvisibility=hidden
bindings_python__native_la_LDFLAGS = -module -avoid-version -shared -rpath /nowhere
bindings_python__native_la_LIBADD = libxfer.la

python: all
	$(AM_V_at)$(MAKE) $(AM_MAKEFLAGS) bindings/python/_native.la
	$(AM_V_GEN)rm -rf python && $(MKDIR_P) python && cp -rs '$(abs_top_srcdir)/bindings/python/xfer' python && \
	ln -sf '$(abs_builddir)'/bindings/python/.libs/_native.so '$(abs_builddir)'/.libs/lib*.so \
	    '$(abs_builddir)'/xfer_perf '$(abs_builddir)'/xfer_info python/xfer
	$(AM_V_at)$(MKDIR_P) python/xfer.dist-info && cd python/xfer.dist-info && \
	printf 'Name: xfer\nVersion: $(PACKAGE_VERSION)\n' >METADATA && \
	sed -n '/^.project.entry-points/,/^$$/{s/project.entry-points.//;s/"//g;p}' \
	    '$(abs_top_srcdir)/pyproject.toml' >entry_points.txt
endif

# The tests use numpy and pytest, so `.ci/run python` runs them, and `make check` does not.
EXTRA_DIST += pyproject.toml setup.py MANIFEST.in bindings/python/wheel
EXTRA_DIST += bindings/python/xfer/py.typed

dist-hook: dist-python
dist-python:
	cd '$(top_srcdir)' && find bindings/python -name '*.py' -o -name '*.pyi' | \
	    xargs cp --parents --no-preserve=mode -t '$(abs_builddir)/$(distdir)'

clean-local: clean-python
clean-python:
	rm -rf python
