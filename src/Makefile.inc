# libxfer is a wrapper that exports the public calls. Unit tests link libxfer-core.la, to reach the rest.
lib_LTLIBRARIES += libxfer.la
libxfer_la_SOURCES =
libxfer_la_LIBADD = libxfer-core.la
# nodelete: modules are never unloaded, and they keep pointers into this library.
libxfer_la_LDFLAGS = -version-info 0:0:0 -Wl,-z,nodelete -Wl,--version-script=$(top_srcdir)/src/libxfer.map
EXTRA_libxfer_la_DEPENDENCIES = src/libxfer.map
EXTRA_DIST += src/libxfer.map

noinst_LTLIBRARIES += libxfer-core.la
libxfer_core_la_CPPFLAGS = $(AM_CPPFLAGS) $(HWLOC_CFLAGS) $(SODIUM_CFLAGS)
libxfer_core_la_LIBADD = $(HWLOC_LIBS) $(SODIUM_LIBS)
libxfer_core_la_SOURCES =

include src/base/Makefile.inc
include src/module/Makefile.inc
include src/topology/Makefile.inc
include src/control/Makefile.inc
include src/transport/Makefile.inc
include src/memory/Makefile.inc
include src/transfer/Makefile.inc
include src/message/Makefile.inc
include src/agent/Makefile.inc
