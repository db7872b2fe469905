# Every page and alias is in dist_man_MANS.
dist_man_MANS += man/xfer-etcd.7
dist_man_MANS += man/xfer_perf.1
