check_PROGRAMS += test/directory/suite
test_directory_suite_CPPFLAGS = $(TEST_CPPFLAGS) $(CURL_CFLAGS) $(JANSSON_CFLAGS) $(SODIUM_CFLAGS) \
	-DEXAMPLES='"$(abs_builddir)/test/examples"'
test_directory_suite_LDADD = $(HARNESS_LIBS) $(CURL_LIBS) $(JANSSON_LIBS) $(SODIUM_LIBS)
test_directory_suite_SOURCES = \
	test/directory/entries.c \
	test/directory/lookup.h \
	test/directory/peers.c \
	test/directory/security.c \
	test/directory/server.c \
	test/directory/server.h \
	test/directory/urls.c

# The whole suite runs on shm. Only peers.c depends on the provider.
DIRECTORY_RUNS = test/directory/ucx.sh test/directory/ofi.sh
TESTS += test/directory/suite $(DIRECTORY_RUNS)
CLEANFILES += $(DIRECTORY_RUNS)

$(DIRECTORY_RUNS): Makefile
	$(AM_V_GEN)$(MKDIR_P) test/directory && \
	echo "XFER_PROVIDERS=`basename $@ .sh` exec '$(abs_builddir)/test/directory/suite' 'peers/*'" >$@
