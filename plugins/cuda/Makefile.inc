pkglib_LTLIBRARIES += xfer-cuda.la
xfer_cuda_la_CPPFLAGS = $(AM_CPPFLAGS) $(CUDA_CFLAGS)
xfer_cuda_la_LDFLAGS = $(MODULE_FLAGS)
xfer_cuda_la_LIBADD = plugins/gpu/libgpu.la
nodist_xfer_cuda_la_SOURCES = plugins/cuda/kernel_text.c
xfer_cuda_la_SOURCES = \
	plugins/cuda/context.c \
	plugins/cuda/driver.c \
	plugins/cuda/driver.h \
	plugins/cuda/share.c \
	plugins/cuda/share.h \
	plugins/cuda/view.c

EXTRA_DIST += plugins/cuda/kernel.ptx plugins/cuda/make_ptx
CLEANFILES += plugins/cuda/kernel_text.c

plugins/cuda/kernel_text.c: $(srcdir)/plugins/cuda/kernel.ptx
	$(AM_V_GEN)$(MKDIR_P) plugins/cuda && $(AS_KERNEL_TEXT) <$(srcdir)/plugins/cuda/kernel.ptx >$@
