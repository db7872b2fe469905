pkglib_LTLIBRARIES += xfer-xml.la
xfer_xml_la_CPPFLAGS = $(AM_CPPFLAGS) $(EXPAT_CFLAGS)
xfer_xml_la_LDFLAGS = $(MODULE_FLAGS)
xfer_xml_la_LIBADD = $(EXPAT_LIBS)
xfer_xml_la_SOURCES = plugins/xml/nccl_topology.c
