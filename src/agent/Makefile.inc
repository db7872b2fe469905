libxfer_core_la_SOURCES += \
    src/agent/agent.c \
    src/agent/agent.h \
    src/agent/compose.c \
    src/agent/connect.c \
    src/agent/counters.c \
    src/agent/dispatch.c \
    src/agent/events.c \
    src/agent/lifecycle.c \
    src/agent/objects/agent.h \
    src/agent/objects/frames.c \
    src/agent/objects/frames.h \
    src/agent/objects/gpu_request.c \
    src/agent/objects/gpu_request.h \
    src/agent/objects/life.h \
    src/agent/objects/outbox.c \
    src/agent/objects/outbox.h \
    src/agent/objects/peer.c \
    src/agent/objects/peer.h \
    src/agent/objects/request.c \
    src/agent/objects/request.h \
    src/agent/peers.c \
    src/agent/queue.c \
    src/agent/sessions.c \
    src/agent/wait.c
