libxfer_core_la_SOURCES += \
    src/transport/net/affinity.c \
    src/transport/net/cross.c \
    src/transport/net/health.c \
    src/transport/net/hub.c \
    src/transport/net/late.c \
    src/transport/net/loss.c \
    src/transport/net/net.c \
    src/transport/net/net.h \
    src/transport/net/packet.c \
    src/transport/net/receive.c \
    src/transport/net/send.c \
    src/transport/net/shared_port.c \
    src/transport/net/shared_port.h \
    src/transport/net/sockets.c \
    src/transport/net/workers.c \
    src/transport/net/workers.h \
    src/transport/shm/access.c \
    src/transport/shm/hub.c \
    src/transport/shm/layout.h \
    src/transport/shm/link.c \
    src/transport/shm/offer.c \
    src/transport/shm/offer.h \
    src/transport/shm/shm.h \
    src/transport/transport.h \
    src/transport/transports.c \
    src/transport/transports.h
