AC_DEFUN([XFER_CHECK_EXPAT], [
XFER_PACKAGE([expat], [EXPAT], [expat], [2.1], [expat.h], [XML_ParserCreate], [optional],
             [build the module that reads NCCL's topology files (default: if found)])
])
