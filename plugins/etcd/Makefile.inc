pkglib_LTLIBRARIES += xfer-etcd.la
xfer_etcd_la_CPPFLAGS = $(AM_CPPFLAGS) $(CURL_CFLAGS) $(JANSSON_CFLAGS) $(SODIUM_CFLAGS)
xfer_etcd_la_LDFLAGS = $(MODULE_FLAGS)
xfer_etcd_la_LIBADD = $(CURL_LIBS) $(JANSSON_LIBS) $(SODIUM_LIBS)
xfer_etcd_la_SOURCES = \
	plugins/etcd/credentials.c \
	plugins/etcd/credentials.h \
	plugins/etcd/entry.c \
	plugins/etcd/entry.h \
	plugins/etcd/etcd.c \
	plugins/etcd/gateway.c \
	plugins/etcd/gateway.h \
	plugins/etcd/http.c \
	plugins/etcd/http.h \
	plugins/etcd/url.c \
	plugins/etcd/url.h
