AC_DEFUN([XFER_CHECK_HWLOC], [
XFER_PACKAGE([hwloc], [HWLOC], [hwloc], [2.1], [hwloc.h], [hwloc_topology_init], [required],
             [hwloc, which finds the nearest NIC (required)])
])
