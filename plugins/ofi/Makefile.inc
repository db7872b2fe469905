# pkglib_LTLIBRARIES += xfer-ofi.la
# xfer_ofi_la_CPPFLAGS = $(AM_CPPFLAGS) $(LIBFABRIC_CFLAGS)
# xfer_ofi_la_LDFLAGS = $(MODULE_FLAGS)
# xfer_ofi_la_LIBADD = $(LIBFABRIC_LIBS)
# xfer_ofi_la_SOURCES =
