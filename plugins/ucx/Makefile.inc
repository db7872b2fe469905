# pkglib_LTLIBRARIES += xfer-ucx.la
# xfer_ucx_la_CPPFLAGS = $(AM_CPPFLAGS) $(UCX_CFLAGS)
# xfer_ucx_la_LDFLAGS = $(MODULE_FLAGS)
# xfer_ucx_la_LIBADD = $(UCX_LIBS)
# xfer_ucx_la_SOURCES =
