# pkglib_LTLIBRARIES += xfer-etcd.la
# xfer_etcd_la_CPPFLAGS = $(AM_CPPFLAGS) $(CURL_CFLAGS) $(JANSSON_CFLAGS)
# xfer_etcd_la_LDFLAGS = $(MODULE_FLAGS)
# xfer_etcd_la_LIBADD = $(CURL_LIBS) $(JANSSON_LIBS)
# xfer_etcd_la_SOURCES =
