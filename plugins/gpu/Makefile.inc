# What the cuda and rocm modules share. The calls in vendor.h bind as each of them is linked.
noinst_LTLIBRARIES += plugins/gpu/libgpu.la
plugins_gpu_libgpu_la_SOURCES = \
	plugins/gpu/device.c \
	plugins/gpu/device.h \
	plugins/gpu/kernel.h \
	plugins/gpu/launch.c \
	plugins/gpu/launch.h \
	plugins/gpu/module.c \
	plugins/gpu/queue.c \
	plugins/gpu/queue.h \
	plugins/gpu/vendor.h
EXTRA_DIST += plugins/gpu/kernel.cu

# Turns its input into the C string `kernel_text`.
AS_KERNEL_TEXT = { echo 'const char kernel_text[] =' && sed 's/[\\"]/\\&/g; s/.*/"&\\n"/' && echo ';'; }
