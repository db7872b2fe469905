AC_DEFUN([XFER_CHECK_CURL], [
XFER_PACKAGE([curl], [CURL], [libcurl], [7.87], [curl/curl.h], [curl_easy_init], [optional],
             [build the etcd directory (default: if found)])
])
