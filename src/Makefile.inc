# libxfer is a wrapper that exports the public calls. Unit tests link libxfer-core.la, to reach the rest.
lib_LTLIBRARIES += libxfer.la
libxfer_la_SOURCES =
libxfer_la_LIBADD = libxfer-core.la
# nodelete: modules are never unloaded, and they keep pointers into this library.
libxfer_la_LDFLAGS = -version-info 0:0:0 -Wl,-z,nodelete -Wl,--version-script=$(top_srcdir)/src/libxfer.map
EXTRA_libxfer_la_DEPENDENCIES = src/libxfer.map
EXTRA_DIST += src/libxfer.map

noinst_LTLIBRARIES += libxfer-core.la
libxfer_core_la_CPPFLAGS = $(AM_CPPFLAGS) $(HWLOC_CFLAGS) $(SODIUM_CFLAGS)
libxfer_core_la_LIBADD = $(HWLOC_LIBS) $(SODIUM_LIBS)
libxfer_core_la_SOURCES =

libxfer_core_la_SOURCES += src/base/blob.c
libxfer_core_la_SOURCES += src/base/blob.h
libxfer_core_la_SOURCES += src/base/clock.h
libxfer_core_la_SOURCES += src/base/error.c
libxfer_core_la_SOURCES += src/base/error.h
libxfer_core_la_SOURCES += src/base/file.c
libxfer_core_la_SOURCES += src/base/file.h
libxfer_core_la_SOURCES += src/base/hot.h
libxfer_core_la_SOURCES += src/base/limits.h
libxfer_core_la_SOURCES += src/base/list.h
libxfer_core_la_SOURCES += src/base/log.c
libxfer_core_la_SOURCES += src/base/log.h
libxfer_core_la_SOURCES += src/base/map.c
libxfer_core_la_SOURCES += src/base/map.h
libxfer_core_la_SOURCES += src/base/process.c
libxfer_core_la_SOURCES += src/base/process.h
libxfer_core_la_SOURCES += src/base/range.c
libxfer_core_la_SOURCES += src/base/range.h
libxfer_core_la_SOURCES += src/base/sized.c
libxfer_core_la_SOURCES += src/base/sized.h
libxfer_core_la_SOURCES += src/base/timer.c
libxfer_core_la_SOURCES += src/base/timer.h

libxfer_core_la_SOURCES += src/control/address.c
libxfer_core_la_SOURCES += src/control/address.h
libxfer_core_la_SOURCES += src/control/attempt.c
libxfer_core_la_SOURCES += src/control/call.c
libxfer_core_la_SOURCES += src/control/call.h
libxfer_core_la_SOURCES += src/control/connection.c
libxfer_core_la_SOURCES += src/control/connection.h
libxfer_core_la_SOURCES += src/control/control.c
libxfer_core_la_SOURCES += src/control/control.h
libxfer_core_la_SOURCES += src/control/dial.c
libxfer_core_la_SOURCES += src/control/dial.h
libxfer_core_la_SOURCES += src/control/handles.c
libxfer_core_la_SOURCES += src/control/handles.h
libxfer_core_la_SOURCES += src/control/handshake.c
libxfer_core_la_SOURCES += src/control/handshake.h
libxfer_core_la_SOURCES += src/control/host_port.c
libxfer_core_la_SOURCES += src/control/host_port.h
libxfer_core_la_SOURCES += src/control/job.c
libxfer_core_la_SOURCES += src/control/job.h
libxfer_core_la_SOURCES += src/control/lifeline.c
libxfer_core_la_SOURCES += src/control/lifeline.h
libxfer_core_la_SOURCES += src/control/listen.c
libxfer_core_la_SOURCES += src/control/listen.h
libxfer_core_la_SOURCES += src/control/reactor.c
libxfer_core_la_SOURCES += src/control/reactor.h
libxfer_core_la_SOURCES += src/control/negotiate.c
libxfer_core_la_SOURCES += src/control/negotiate.h
libxfer_core_la_SOURCES += src/control/news.c
libxfer_core_la_SOURCES += src/control/ports.c
libxfer_core_la_SOURCES += src/control/ports.h
libxfer_core_la_SOURCES += src/control/resolve.c
libxfer_core_la_SOURCES += src/control/resolve.h
libxfer_core_la_SOURCES += src/control/session.c
libxfer_core_la_SOURCES += src/control/session.h
libxfer_core_la_SOURCES += src/control/socket.c
libxfer_core_la_SOURCES += src/control/socket.h
libxfer_core_la_SOURCES += src/control/state.h
libxfer_core_la_SOURCES += src/control/stranger.c
libxfer_core_la_SOURCES += src/control/stranger.h

libxfer_core_la_SOURCES += src/module/directory.h
libxfer_core_la_SOURCES += src/module/loader.c
libxfer_core_la_SOURCES += src/module/loader.h
libxfer_core_la_SOURCES += src/module/memory.h
libxfer_core_la_SOURCES += src/module/module.h
libxfer_core_la_SOURCES += src/module/provider.h

libxfer_core_la_SOURCES += src/path/allowed.c
libxfer_core_la_SOURCES += src/path/allowed.h
libxfer_core_la_SOURCES += src/path/ip.c
libxfer_core_la_SOURCES += src/path/ip.h
libxfer_core_la_SOURCES += src/path/nearness.c
libxfer_core_la_SOURCES += src/path/nearness.h
libxfer_core_la_SOURCES += src/path/pairing.c
libxfer_core_la_SOURCES += src/path/pairing.h
libxfer_core_la_SOURCES += src/path/policy.c
libxfer_core_la_SOURCES += src/path/policy.h
libxfer_core_la_SOURCES += src/path/port.h

libxfer_core_la_SOURCES += src/settings/settings.c
libxfer_core_la_SOURCES += src/settings/settings.h
libxfer_core_la_SOURCES += src/settings/text.c
libxfer_core_la_SOURCES += src/settings/text.h

libxfer_core_la_SOURCES += src/topo/devices.c
libxfer_core_la_SOURCES += src/topo/devices.h
libxfer_core_la_SOURCES += src/topo/distance.c
libxfer_core_la_SOURCES += src/topo/distance.h
libxfer_core_la_SOURCES += src/topo/interfaces.c
libxfer_core_la_SOURCES += src/topo/load.c
libxfer_core_la_SOURCES += src/topo/rank.c
libxfer_core_la_SOURCES += src/topo/topo.h

libxfer_core_la_SOURCES += src/survey/devices.c
libxfer_core_la_SOURCES += src/survey/facts.c
libxfer_core_la_SOURCES += src/survey/limits.c
libxfer_core_la_SOURCES += src/survey/survey.c
libxfer_core_la_SOURCES += src/survey/survey.h

libxfer_core_la_SOURCES += src/loop/lock.c
libxfer_core_la_SOURCES += src/loop/lock.h
libxfer_core_la_SOURCES += src/loop/loop.c
libxfer_core_la_SOURCES += src/loop/loop.h
libxfer_core_la_SOURCES += src/loop/wait.c
libxfer_core_la_SOURCES += src/memory/gpu.c
libxfer_core_la_SOURCES += src/memory/gpu.h
libxfer_core_la_SOURCES += src/memory/staging.c
libxfer_core_la_SOURCES += src/memory/staging.h

libxfer_core_la_SOURCES += src/copy/pieces.c
libxfer_core_la_SOURCES += src/copy/pieces.h
libxfer_core_la_SOURCES += src/copy/scout.h
libxfer_core_la_SOURCES += src/copy/stream.c
libxfer_core_la_SOURCES += src/copy/stream.h

libxfer_core_la_SOURCES += src/transport/transport.h

libxfer_core_la_SOURCES += src/shm/hub.c
libxfer_core_la_SOURCES += src/shm/layout.h
libxfer_core_la_SOURCES += src/shm/link.c
libxfer_core_la_SOURCES += src/shm/shm.h
libxfer_core_la_SOURCES += src/shm/visit.c

libxfer_core_la_SOURCES += src/net/audit.c
libxfer_core_la_SOURCES += src/net/health.c
libxfer_core_la_SOURCES += src/net/hub.c
libxfer_core_la_SOURCES += src/net/near.c
libxfer_core_la_SOURCES += src/net/net.c
libxfer_core_la_SOURCES += src/net/net.h
libxfer_core_la_SOURCES += src/net/packet.c
libxfer_core_la_SOURCES += src/net/receive.c
libxfer_core_la_SOURCES += src/net/send.c

libxfer_core_la_SOURCES += src/core/agent.h
libxfer_core_la_SOURCES += src/core/frames.h
libxfer_core_la_SOURCES += src/core/gpu.c
libxfer_core_la_SOURCES += src/core/gpu.h
libxfer_core_la_SOURCES += src/core/outbox.c
libxfer_core_la_SOURCES += src/core/peer.c
libxfer_core_la_SOURCES += src/core/peer.h
libxfer_core_la_SOURCES += src/core/request.c
libxfer_core_la_SOURCES += src/core/request.h
libxfer_core_la_SOURCES += src/core/wait.c

libxfer_core_la_SOURCES += src/region/grant.c
libxfer_core_la_SOURCES += src/region/gpu.c
libxfer_core_la_SOURCES += src/region/handle.c
libxfer_core_la_SOURCES += src/region/holder.c
libxfer_core_la_SOURCES += src/region/local.c
libxfer_core_la_SOURCES += src/region/names.c
libxfer_core_la_SOURCES += src/region/region.h
libxfer_core_la_SOURCES += src/region/share.c

libxfer_core_la_SOURCES += src/transfer/answer.c
libxfer_core_la_SOURCES += src/transfer/ask.c
libxfer_core_la_SOURCES += src/transfer/direct.c
libxfer_core_la_SOURCES += src/transfer/ipc.c
libxfer_core_la_SOURCES += src/transfer/native.c
libxfer_core_la_SOURCES += src/transfer/offer.c
libxfer_core_la_SOURCES += src/transfer/origin.c
libxfer_core_la_SOURCES += src/transfer/put.c
libxfer_core_la_SOURCES += src/transfer/transfer.c
libxfer_core_la_SOURCES += src/transfer/transfer.h
libxfer_core_la_SOURCES += src/transfer/word.c
libxfer_core_la_SOURCES += src/transfer/word.h

libxfer_core_la_SOURCES += src/message/absorb.c
libxfer_core_la_SOURCES += src/message/arrive.c
libxfer_core_la_SOURCES += src/message/handler.c
libxfer_core_la_SOURCES += src/message/match.c
libxfer_core_la_SOURCES += src/message/message.h
libxfer_core_la_SOURCES += src/message/receive.c
libxfer_core_la_SOURCES += src/message/send.c

libxfer_core_la_SOURCES += src/rma/atomic.c
libxfer_core_la_SOURCES += src/rma/atomic.h
libxfer_core_la_SOURCES += src/rma/batch.c
libxfer_core_la_SOURCES += src/rma/batch.h
libxfer_core_la_SOURCES += src/rma/flush.c
libxfer_core_la_SOURCES += src/rma/flush.h
libxfer_core_la_SOURCES += src/rma/signal_wait.c
libxfer_core_la_SOURCES += src/rma/table.c
libxfer_core_la_SOURCES += src/rma/table.h
libxfer_core_la_SOURCES += src/rma/table_blob.c

libxfer_core_la_SOURCES += src/agent/agent.c
libxfer_core_la_SOURCES += src/agent/agent.h
libxfer_core_la_SOURCES += src/agent/connect.c
libxfer_core_la_SOURCES += src/agent/dispatch.c
libxfer_core_la_SOURCES += src/agent/events.c
libxfer_core_la_SOURCES += src/agent/lifecycle.c
libxfer_core_la_SOURCES += src/agent/news.c
libxfer_core_la_SOURCES += src/agent/peers.c
