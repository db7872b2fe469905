AC_DEFUN([XFER_CHECK_PMIX], [
XFER_PACKAGE([pmix], [PMIX], [pmix], [3.1], [pmix.h], [PMIx_Fence_nb], [optional],
             [build the module that starts teams under mpirun and srun (default: if found)])
])
