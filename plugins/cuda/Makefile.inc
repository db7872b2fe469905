pkglib_LTLIBRARIES += xfer-cuda.la
xfer_cuda_la_CPPFLAGS = $(AM_CPPFLAGS) $(CUDA_CFLAGS)
xfer_cuda_la_LDFLAGS = $(MODULE_FLAGS)
xfer_cuda_la_SOURCES = \
	plugins/cuda/context.c \
	plugins/cuda/context.h \
	plugins/cuda/driver.c \
	plugins/cuda/driver.h \
	plugins/cuda/kernel.c \
	plugins/cuda/kernel.h \
	plugins/cuda/module.c \
	plugins/cuda/queue.c \
	plugins/cuda/queue.h \
	plugins/cuda/share.c \
	plugins/cuda/share.h \
	plugins/cuda/view.c
