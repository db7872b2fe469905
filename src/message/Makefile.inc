libxfer_core_la_SOURCES += \
    src/message/arrive.c \
    src/message/compact.c \
    src/message/compact.h \
    src/message/gpu_send.c \
    src/message/handler.c \
    src/message/match.c \
    src/message/message.h \
    src/message/pending.c \
    src/message/read_ahead.c \
    src/message/receive.c \
    src/message/rendezvous.c \
    src/message/send.c \
    src/message/state.c \
    src/message/state.h \
    src/message/unexpected.c
