# shellcheck shell=bash
# Open MPI on its own transports, with xfer beside it. For scripts to source.
source_tree=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
# shellcheck source=test/mpi/launch.sh
source "$source_tree/test/mpi/launch.sh"

# use_open_mpi BUILD_FOLDER: the one in MPI_PREFIX, or by default on the PATH. It need not have libfabric.
use_open_mpi() {
    build_tree=$1
    choose_mpi "$1" "${MPI_PREFIX-}" || true
    export OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,vader
    [[ ${mpi-} == openmpi* ]] && "${mpicc[@]}" --showme:version &>/dev/null
}

# build_with_mpi FILE PROGRAM
build_with_mpi() {
    "${mpicc[@]}" -I"$source_tree/include" "$source_tree/$1" -o "$2" \
        -L"$build_tree/.libs" -Wl,-rpath,"$build_tree/.libs" -lxfer
}

open_mpirun() {
    timeout -k 5 120 "${mpirun[@]}" "$@" </dev/null
}
