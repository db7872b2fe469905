AC_DEFUN([XFER_CHECK_JANSSON], [
XFER_PACKAGE([jansson], [JANSSON], [jansson], [2.11], [jansson.h], [json_pack], [required],
             [Jansson, for the tools and the etcd directory (required)])
])
