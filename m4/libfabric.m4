AC_DEFUN([XFER_CHECK_LIBFABRIC], [
XFER_PACKAGE([libfabric], [LIBFABRIC], [libfabric], [1.17], [rdma/fabric.h], [fi_getinfo], [optional],
             [build the ofi provider (default: if found)])
])
