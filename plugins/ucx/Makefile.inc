pkglib_LTLIBRARIES += xfer-ucx.la
xfer_ucx_la_CPPFLAGS = $(AM_CPPFLAGS) $(UCX_CFLAGS)
# hooks.c says why it exports more than other modules.
xfer_ucx_la_LDFLAGS = -module -avoid-version -shared -export-symbols-regex '^(xfer_module$$|ucm_set_)'
xfer_ucx_la_LIBADD = $(UCX_LIBS)
xfer_ucx_la_SOURCES = \
	plugins/common/gpu_context.c \
	plugins/common/gpu_context.h \
	plugins/common/guest.c \
	plugins/common/guest.h \
	plugins/common/locked.c \
	plugins/common/locked.h \
	plugins/common/option.c \
	plugins/common/option.h \
	plugins/common/port_picker.c \
	plugins/common/port_picker.h \
	plugins/common/socket_room.h \
	plugins/ucx/config.c \
	plugins/ucx/device.c \
	plugins/ucx/endpoint.c \
	plugins/ucx/gpu.c \
	plugins/ucx/hooks.c \
	plugins/ucx/log.c \
	plugins/ucx/memory.c \
	plugins/ucx/module.c \
	plugins/ucx/pools.c \
	plugins/ucx/port.c \
	plugins/ucx/rdma.c \
	plugins/ucx/rma.c \
	plugins/ucx/send.c \
	plugins/ucx/tcp/ping.c \
	plugins/ucx/tcp/port.c \
	plugins/ucx/tcp/rma.c \
	plugins/ucx/tcp/send.c \
	plugins/ucx/tcp/tcp.h \
	plugins/ucx/ucx.h
