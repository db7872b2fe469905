# libxfer is a wrapper that exports the public calls. Unit tests link libxfer-core.la, to reach the rest.
lib_LTLIBRARIES += libxfer.la
libxfer_la_SOURCES =
libxfer_la_LIBADD = libxfer-core.la
# nodelete: modules are never unloaded, and they keep pointers into this library.
libxfer_la_LDFLAGS = -version-info 0:0:0 -Wl,-z,nodelete -Wl,--version-script=$(top_srcdir)/src/libxfer.map
EXTRA_libxfer_la_DEPENDENCIES = src/libxfer.map
EXTRA_DIST += src/libxfer.map

noinst_LTLIBRARIES += libxfer-core.la
libxfer_core_la_CPPFLAGS = $(AM_CPPFLAGS) $(HWLOC_CFLAGS) $(SODIUM_CFLAGS) -DXFER_MODULE_DIR='"$(pkglibdir)"'
libxfer_core_la_LIBADD = $(HWLOC_LIBS) $(SODIUM_LIBS)
libxfer_core_la_SOURCES =

libxfer_core_la_SOURCES += src/base/blob.c
libxfer_core_la_SOURCES += src/base/blob.h
libxfer_core_la_SOURCES += src/base/clock.h
libxfer_core_la_SOURCES += src/base/error.c
libxfer_core_la_SOURCES += src/base/error.h
libxfer_core_la_SOURCES += src/base/list.h
libxfer_core_la_SOURCES += src/base/log.c
libxfer_core_la_SOURCES += src/base/log.h
libxfer_core_la_SOURCES += src/base/map.c
libxfer_core_la_SOURCES += src/base/map.h
libxfer_core_la_SOURCES += src/base/process.c
libxfer_core_la_SOURCES += src/base/process.h
libxfer_core_la_SOURCES += src/base/sized.c
libxfer_core_la_SOURCES += src/base/sized.h
libxfer_core_la_SOURCES += src/base/timer.c
libxfer_core_la_SOURCES += src/base/timer.h

libxfer_core_la_SOURCES += src/control/control.h

libxfer_core_la_SOURCES += src/module/directory.h
libxfer_core_la_SOURCES += src/module/module.h
libxfer_core_la_SOURCES += src/module/provider.h

libxfer_core_la_SOURCES += src/path/port.h

libxfer_core_la_SOURCES += src/settings/settings.h

libxfer_core_la_SOURCES += src/topo/devices.c
libxfer_core_la_SOURCES += src/topo/devices.h
libxfer_core_la_SOURCES += src/topo/distance.c
libxfer_core_la_SOURCES += src/topo/distance.h
libxfer_core_la_SOURCES += src/topo/load.c
libxfer_core_la_SOURCES += src/topo/rank.c
libxfer_core_la_SOURCES += src/topo/topo.h
