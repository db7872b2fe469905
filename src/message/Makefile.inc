libxfer_core_la_SOURCES += \
    src/message/absorb.c \
    src/message/arrive.c \
    src/message/handler.c \
    src/message/match.c \
    src/message/message.h \
    src/message/receive.c \
    src/message/rendezvous.c \
    src/message/send.c
