pkglib_LTLIBRARIES += xfer-ofi.la
xfer_ofi_la_CPPFLAGS = $(AM_CPPFLAGS) $(LIBFABRIC_CFLAGS)
xfer_ofi_la_LDFLAGS = $(MODULE_FLAGS)
xfer_ofi_la_LIBADD = $(LIBFABRIC_LIBS)
xfer_ofi_la_SOURCES = \
	plugins/common/amd_gpu.h \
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
	plugins/ofi/connection.c \
	plugins/ofi/device.c \
	plugins/ofi/endpoint.c \
	plugins/ofi/lane.c \
	plugins/ofi/memory.c \
	plugins/ofi/module.c \
	plugins/ofi/ofi.h \
	plugins/ofi/port.c \
	plugins/ofi/progress.c \
	plugins/ofi/receive.c \
	plugins/ofi/rights.c \
	plugins/ofi/rma.c \
	plugins/ofi/send.c
