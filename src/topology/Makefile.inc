libxfer_core_la_SOURCES += \
    src/topology/allowed.c \
    src/topology/allowed.h \
    src/topology/devices.c \
    src/topology/devices.h \
    src/topology/distance.c \
    src/topology/distance.h \
    src/topology/interfaces.c \
    src/topology/ip.c \
    src/topology/ip.h \
    src/topology/known_providers.c \
    src/topology/listing/devices.c \
    src/topology/listing/facts.c \
    src/topology/listing/inventory.c \
    src/topology/listing/inventory.h \
    src/topology/listing/limits.c \
    src/topology/load.c \
    src/topology/nearness.c \
    src/topology/nearness.h \
    src/topology/pairing.c \
    src/topology/pairing.h \
    src/topology/place.c \
    src/topology/place.h \
    src/topology/policy.c \
    src/topology/policy.h \
    src/topology/port.h \
    src/topology/rank.c \
    src/topology/topology.h
