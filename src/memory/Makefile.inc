libxfer_core_la_SOURCES += \
    src/memory/kind/gpu.c \
    src/memory/kind/gpu.h \
    src/memory/kind/staging.c \
    src/memory/kind/staging.h \
    src/memory/region/allocation.c \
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
