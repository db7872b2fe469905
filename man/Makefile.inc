# Every page and alias is in dist_man_MANS.
dist_man_MANS += man/xfer-etcd.7
dist_man_MANS += man/xfer-fortran.7
dist_man_MANS += man/xfer-gpu.7
dist_man_MANS += man/xfer-verbs.7
dist_man_MANS += man/xfer_perf.1

# The overview pages and the calls.
dist_man_MANS += \
	man/xfer-internals.7 \
	man/xfer-migrating.7 \
	man/xfer-networks.7 \
	man/xfer-settings.7 \
	man/xfer.7 \
	man/xfer_agent_open.3 \
	man/xfer_allreduce.3 \
	man/xfer_atomic.3 \
	man/xfer_collective_start.3 \
	man/xfer_compose.3 \
	man/xfer_connect.3 \
	man/xfer_error.3 \
	man/xfer_list_counters.3 \
	man/xfer_listen.3 \
	man/xfer_peer_close.3 \
	man/xfer_progress.3 \
	man/xfer_put.3 \
	man/xfer_queue_open.3 \
	man/xfer_recv.3 \
	man/xfer_region_find.3 \
	man/xfer_register.3 \
	man/xfer_send.3 \
	man/xfer_set_handler.3 \
	man/xfer_table_create.3 \
	man/xfer_team_open.3 \
	man/xfer_wait.3 \
	man/xfer_window_create.3

# Aliases, each one .so line.
dist_man_MANS += \
	man/xfer_agent_address.3 \
	man/xfer_agent_close.3 \
	man/xfer_agent_query.3 \
	man/xfer_allgather.3 \
	man/xfer_allocate.3 \
	man/xfer_allocation_free.3 \
	man/xfer_allocation_keep.3 \
	man/xfer_alltoall.3 \
	man/xfer_arm.3 \
	man/xfer_barrier.3 \
	man/xfer_batch.3 \
	man/xfer_broadcast.3 \
	man/xfer_cancel.3 \
	man/xfer_connect_address.3 \
	man/xfer_connect_address_start.3 \
	man/xfer_connect_start.3 \
	man/xfer_flush.3 \
	man/xfer_get.3 \
	man/xfer_gpu_flush.3 \
	man/xfer_listener_address.3 \
	man/xfer_listener_close.3 \
	man/xfer_locate.3 \
	man/xfer_peer_close_after.3 \
	man/xfer_peer_find.3 \
	man/xfer_peer_query.3 \
	man/xfer_peer_release.3 \
	man/xfer_peer_set_context.3 \
	man/xfer_poll.3 \
	man/xfer_probe.3 \
	man/xfer_queue_add.3 \
	man/xfer_queue_close.3 \
	man/xfer_queue_take.3 \
	man/xfer_recvv.3 \
	man/xfer_reduce_scatter.3 \
	man/xfer_region_abort.3 \
	man/xfer_region_close.3 \
	man/xfer_region_find_start.3 \
	man/xfer_region_import.3 \
	man/xfer_region_map.3 \
	man/xfer_region_prepare.3 \
	man/xfer_region_query.3 \
	man/xfer_register_many.3 \
	man/xfer_release.3 \
	man/xfer_sendv.3 \
	man/xfer_set_allocator.3 \
	man/xfer_signal_wait.3 \
	man/xfer_signal_wait_start.3 \
	man/xfer_table_batch.3 \
	man/xfer_table_close.3 \
	man/xfer_table_export.3 \
	man/xfer_table_import.3 \
	man/xfer_team_abort.3 \
	man/xfer_team_close.3 \
	man/xfer_team_peer.3 \
	man/xfer_team_query.3 \
	man/xfer_team_split.3 \
	man/xfer_try_send.3 \
	man/xfer_version.3 \
	man/xfer_wait_any.3 \
	man/xfer_window_at.3 \
	man/xfer_window_close.3 \
	man/xfer_window_fence.3
dist_man_MANS += man/xfer-paths.7
dist_man_MANS += man/xfer-performance.7
dist_man_MANS += man/xfer_info.1
dist_man_MANS += man/xfer_list_devices.3
dist_man_MANS += man/xfer_list_facts.3
dist_man_MANS += man/xfer-failures.7
dist_man_MANS += man/xfer-nccl.7
dist_man_MANS += man/xfer-mpi.7
dist_man_MANS += man/xfer-python.7
dist_man_MANS += man/xfer-compat.7
dist_man_MANS += man/xfer-nixl.7
dist_man_MANS += man/xfer-frameworks.7
