# It needs no header of ROCm's, so it is always built.
pkglib_LTLIBRARIES += xfer-rocm.la
xfer_rocm_la_LDFLAGS = $(MODULE_FLAGS)
xfer_rocm_la_LIBADD = plugins/gpu/libgpu.la
nodist_xfer_rocm_la_SOURCES = plugins/rocm/kernel_text.c
xfer_rocm_la_SOURCES = \
	plugins/common/amd_gpu.h \
	plugins/rocm/abi.h \
	plugins/rocm/compile.c \
	plugins/rocm/device.c \
	plugins/rocm/runtime.c \
	plugins/rocm/runtime.h \
	plugins/rocm/share.c

CLEANFILES += plugins/rocm/kernel_text.c

plugins/rocm/kernel_text.c: $(srcdir)/plugins/gpu/kernel.h $(srcdir)/plugins/gpu/kernel.cu
	$(AM_V_GEN)$(MKDIR_P) plugins/rocm && \
	sed '/^#pragma once/d; /^#include/d' $(srcdir)/plugins/gpu/kernel.h $(srcdir)/plugins/gpu/kernel.cu | \
	$(AS_KERNEL_TEXT) >$@
