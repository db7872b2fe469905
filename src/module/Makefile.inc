libxfer_core_la_SOURCES += \
    src/module/directory.h \
    src/module/layout.h \
    src/module/loader.c \
    src/module/loader.h \
    src/module/memory.h \
    src/module/module.h \
    src/module/provider.h \
    src/module/tcp/port.c \
    src/module/tcp/receive.c \
    src/module/tcp/send.c \
    src/module/tcp/tcp.h
