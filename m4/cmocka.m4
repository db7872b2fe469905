AC_DEFUN([XFER_CHECK_CMOCKA], [
XFER_PACKAGE([cmocka], [CMOCKA], [cmocka], [1.1], [cmocka.h], [_cmocka_run_group_tests], [optional],
             [build the test suites (default: if found)])
])
