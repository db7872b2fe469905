# One plugin under NCCL's name and RCCL's. It sees only xfer.h, and finds libxfer beside itself.
NCCL_PLUGIN_FLAGS = -module -avoid-version -shared -export-symbols-regex '^ncclNetPlugin_v' \
	-Wl,-rpath,'$$ORIGIN'

lib_LTLIBRARIES += libnccl-net-xfer.la librccl-net-xfer.la
libnccl_net_xfer_la_SOURCES =
libnccl_net_xfer_la_LDFLAGS = $(NCCL_PLUGIN_FLAGS)
libnccl_net_xfer_la_LIBADD = plugins/nccl/libplugin.la libxfer.la
librccl_net_xfer_la_SOURCES =
librccl_net_xfer_la_LDFLAGS = $(NCCL_PLUGIN_FLAGS)
librccl_net_xfer_la_LIBADD = $(libnccl_net_xfer_la_LIBADD)

noinst_LTLIBRARIES += plugins/nccl/libplugin.la
plugins_nccl_libplugin_la_CPPFLAGS = -D_GNU_SOURCE -I$(top_srcdir)/include
plugins_nccl_libplugin_la_SOURCES = \
	plugins/nccl/abi.h \
	plugins/nccl/bounce.c \
	plugins/nccl/comm.c \
	plugins/nccl/comm.h \
	plugins/nccl/device_agent.c \
	plugins/nccl/device_agent.h \
	plugins/nccl/devices.c \
	plugins/nccl/devices.h \
	plugins/nccl/discovery.c \
	plugins/nccl/flush.c \
	plugins/nccl/memory.c \
	plugins/nccl/report.c \
	plugins/nccl/report.h \
	plugins/nccl/request.c \
	plugins/nccl/site.c \
	plugins/nccl/site.h \
	plugins/nccl/versions.c \
	plugins/nccl/write.c

# For a program that is built with test/nccl/host.c.
NCCL_HOST_CPPFLAGS = -I$(top_srcdir)/test -DBUILT_PLUGIN='"$(abs_top_builddir)/.libs/libnccl-net-xfer.so"'
