pkglib_LTLIBRARIES += xfer-pmix.la
xfer_pmix_la_CPPFLAGS = $(AM_CPPFLAGS) $(PMIX_CFLAGS)
xfer_pmix_la_LDFLAGS = $(MODULE_FLAGS)
xfer_pmix_la_LIBADD = $(PMIX_LIBS)
xfer_pmix_la_SOURCES = plugins/pmix/pmix.c
