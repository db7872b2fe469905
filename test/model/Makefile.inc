check_PROGRAMS += test/model/model
TESTS += test/model/model
test_model_model_CPPFLAGS = $(TEST_CPPFLAGS)
test_model_model_LDADD = $(HARNESS_LIBS)
test_model_model_SOURCES = \
	test/model/board.h \
	test/model/links.c \
	test/model/messages.c \
	test/model/model.c \
	test/model/node.c \
	test/model/node.h \
	test/model/ops.c \
	test/model/regions.c \
	test/model/transfers.c
