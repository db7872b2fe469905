# Teams are built on xfer.h, and use nothing else of the core but src/base and the module loader.
libxfer_core_la_SOURCES += \
	src/module/launcher.h \
	src/team/abort.c \
	src/team/algorithms.h \
	src/team/alltoall.c \
	src/team/bootstrap.c \
	src/team/collective.c \
	src/team/collective.h \
	src/team/combine.c \
	src/team/combine.h \
	src/team/distribute.c \
	src/team/engine.c \
	src/team/engine.h \
	src/team/half.h \
	src/team/launch.c \
	src/team/launch.h \
	src/team/plan.c \
	src/team/plan.h \
	src/team/pmi.c \
	src/team/reduce.c \
	src/team/schedule.c \
	src/team/schedule.h \
	src/team/split.c \
	src/team/team.c \
	src/team/team.h \
	src/team/turn.c \
	src/team/turn.h \
	src/team/window.c
