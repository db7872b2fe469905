# shellcheck shell=bash
# Open MPI on its own transports, and on loopback alone. For scripts to source.
# MPI_PREFIX holds it; by default it is the one on the PATH.

mpi_bin=${MPI_PREFIX:+$MPI_PREFIX/bin/}
export XFER_DEVICES=lo UCX_NET_DEVICES=lo OMPI_MCA_oob_tcp_if_include=lo
export OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,vader PATH=$PATH:/usr/sbin:/sbin

# From version 5 on, mpirun takes loopback only where there is nothing else.
isolated=()
[[ $("${mpi_bin}mpirun" --version 2>&1) == *') 4.'* ]] ||
    isolated=(unshare --map-root-user --net sh -c 'ip link set lo up && exec "$@"' sh)

has_open_mpi() {
    [[ $("${mpi_bin}mpicc" --showme:version 2>&1) == *'Open MPI'* ]] && command -v "${mpi_bin}mpirun" &&
        "${isolated[@]}" true
}

# build_with_mpi SOURCE_TREE BUILD_TREE FILE PROGRAM
build_with_mpi() {
    # A wrapper from conda-forge would call a compiler that is not part of its package.
    OMPI_CC=cc "${mpi_bin}mpicc" -O2 -I"$1/include" "$1/$3" -o "$4" -L"$2/.libs" -Wl,-rpath,"$2/.libs" -lxfer
}

open_mpirun() {
    timeout -k 5 120 "${isolated[@]}" "${mpi_bin}mpirun" --allow-run-as-root "$@" </dev/null
}
