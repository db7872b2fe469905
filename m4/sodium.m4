AC_DEFUN([XFER_CHECK_SODIUM], [
XFER_PACKAGE([sodium], [SODIUM], [libsodium], [1.0.16], [sodium.h], [sodium_init], [required],
             [libsodium, for the handshake (required)])
])
