libxfer_core_la_SOURCES += \
    src/memory/kind/copier.c \
    src/memory/kind/copier.h \
    src/memory/kind/copy.c \
    src/memory/kind/copy.h \
    src/memory/kind/gpu.c \
    src/memory/kind/gpu.h \
    src/memory/kind/kinds.c \
    src/memory/kind/kinds.h \
    src/memory/kind/staging.c \
    src/memory/kind/staging.h \
    src/memory/region/allocation.c \
    src/memory/region/buffers.c \
    src/memory/region/buffers.h \
    src/memory/region/gpu.c \
    src/memory/region/handle.c \
    src/memory/region/holder.c \
    src/memory/region/local.c \
    src/memory/region/names.c \
    src/memory/region/pages.c \
    src/memory/region/pages.h \
    src/memory/region/region.h \
    src/memory/region/registration.c \
    src/memory/region/registration.h \
    src/memory/region/state.c \
    src/memory/region/state.h \
    src/memory/region/transient.c
