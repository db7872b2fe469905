# NIXL's back end. It sees only xfer.h, and finds libxfer beside itself.
NIXL_PLUGIN_FLAGS = -module -avoid-version -shared

lib_LTLIBRARIES += libplugin_XFER.la libxfer-nixl.la
libplugin_XFER_la_CPPFLAGS = -D_GNU_SOURCE -I$(top_srcdir)/include
libplugin_XFER_la_LDFLAGS = $(NIXL_PLUGIN_FLAGS)
libplugin_XFER_la_SOURCES = plugins/nixl/exports.h plugins/nixl/loader.c

libxfer_nixl_la_CPPFLAGS = -I$(top_srcdir)/include
libxfer_nixl_la_CXXFLAGS = -std=c++17 -pthread -fvisibility=hidden -Wall -Wextra $(WERROR_CFLAGS)
libxfer_nixl_la_LDFLAGS = $(NIXL_PLUGIN_FLAGS) -Wl,-rpath,'$$ORIGIN'
libxfer_nixl_la_LIBADD = libxfer.la
libxfer_nixl_la_SOURCES = \
	plugins/nixl/abi.h \
	plugins/nixl/agent.cc \
	plugins/nixl/agent.h \
	plugins/nixl/backend.cc \
	plugins/nixl/exports.h
