# libfabric loads this from its own folder or from FI_PROVIDER_PATH. It sees only xfer.h, and finds libxfer in
# the folder above. It stays loaded, since xfer's modules do.
fabricdir = $(libdir)/libfabric
fabric_LTLIBRARIES = libxfer-fi.la
libxfer_fi_la_CPPFLAGS = -D_GNU_SOURCE -I$(top_srcdir)/include $(LIBFABRIC_CFLAGS)
libxfer_fi_la_CFLAGS = $(AM_CFLAGS) -fvisibility=hidden -fno-plt
libxfer_fi_la_LDFLAGS = -module -avoid-version -shared -export-symbols-regex '^fi_prov_ini$$' \
	-Wl,-z,nodelete -Wl,-rpath,'$$ORIGIN/..'
libxfer_fi_la_LIBADD = libxfer.la $(LIBFABRIC_LIBS)
libxfer_fi_la_SOURCES = \
	plugins/fi/addresses.c \
	plugins/fi/atomic.c \
	plugins/fi/atomic.h \
	plugins/fi/atomic_calls.c \
	plugins/fi/counter.c \
	plugins/fi/domain.c \
	plugins/fi/endpoint.c \
	plugins/fi/events.c \
	plugins/fi/gpu.c \
	plugins/fi/gpu.h \
	plugins/fi/guard.c \
	plugins/fi/guard.h \
	plugins/fi/info.c \
	plugins/fi/job.c \
	plugins/fi/job.h \
	plugins/fi/message.h \
	plugins/fi/message_calls.c \
	plugins/fi/message_ends.c \
	plugins/fi/multi_receive.c \
	plugins/fi/names.c \
	plugins/fi/operation.c \
	plugins/fi/operation.h \
	plugins/fi/peek.c \
	plugins/fi/peers.c \
	plugins/fi/poll_set.c \
	plugins/fi/progress.c \
	plugins/fi/progress.h \
	plugins/fi/provider.c \
	plugins/fi/provider.h \
	plugins/fi/queue.c \
	plugins/fi/registration.c \
	plugins/fi/report.c \
	plugins/fi/rma.c \
	plugins/fi/routes.c

# libtool links it again as it installs it, against the installed libxfer.
xfer_install_fabric = install-fabricLTLIBRARIES
$(xfer_install_fabric): install-libLTLIBRARIES
