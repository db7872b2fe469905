AC_DEFUN([XFER_CHECK_UCX], [
XFER_PACKAGE([ucx], [UCX], [ucx], [1.13], [ucp/api/ucp.h], [ucp_am_send_nbx], [optional],
             [build the ucx provider (default: if found)])
])
