libxfer_core_la_SOURCES += \
    src/transfer/affinity.c \
    src/transfer/atomic.c \
    src/transfer/atomic.h \
    src/transfer/batch.c \
    src/transfer/batch.h \
    src/transfer/direct/direct.c \
    src/transfer/flush.c \
    src/transfer/flush.h \
    src/transfer/grant.c \
    src/transfer/ipc/ipc.c \
    src/transfer/ipc/share.c \
    src/transfer/native/native.c \
    src/transfer/packed/read.c \
    src/transfer/packed/respond.c \
    src/transfer/packed/write.c \
    src/transfer/signal_wait.c \
    src/transfer/table.c \
    src/transfer/table.h \
    src/transfer/table_blob.c \
    src/transfer/transfer.c \
    src/transfer/transfer.h \
    src/transfer/word.c \
    src/transfer/word.h
