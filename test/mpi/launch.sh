# shellcheck shell=bash disable=SC2034 # the variables are for the script that sources this
# How each MPI is built against, and launched over xfer as xfer-mpi(7) says.
export PATH=$PATH:/usr/sbin:/sbin

# choose_mpi BUILD_FOLDER [PREFIX]: with no prefix, the MPI on the PATH. Sets `mpi` to openmpi4, openmpi5 or mpich,
# the arrays `mpicc` and `mpirun`, and these arrays of options for mpirun:
#     over_xfer        xfer carries everything
#     between_hosts    the MPI keeps its own shared memory
#     over_libfabric   libfabric may be used, but the job does not ask for xfer
choose_mpi() {
    local bin=${2:+$2/bin/}
    mpirun=("${bin}mpirun")
    # A wrapper from conda-forge would call a compiler that is not part of its package.
    mpicc=(env OMPI_CC=cc MPICH_CC=cc "${bin}mpicc" -O2 -pthread ${2:+"-Wl,-rpath,$2/lib"})
    case $("${mpirun[@]}" --version 2>&1) in
    *HYDRA*) mpi=mpich ;;
    *Open*') 4.'*) mpi=openmpi4 ;;
    *Open*') '[5-9].*) mpi=openmpi5 ;;
    *) return 1 ;;
    esac
    if [[ $mpi == mpich ]]; then
        over_libfabric=(-genv MPIR_CVAR_CH4_NETMOD ofi -genv MPIR_CVAR_NOLOCAL 1)
        over_xfer=("${over_libfabric[@]}" -genv FI_PROVIDER xfer)
        between_hosts=(-genv MPIR_CVAR_CH4_NETMOD ofi -genv FI_PROVIDER xfer)
        [[ $("${bin}mpichversion") == *Device:*ofi* ]] || return
    else
        mpirun+=(--allow-run-as-root --oversubscribe)
        # Debian turns the two components off.
        over_libfabric=(-x FI_PROVIDER_PATH --mca mtl ofi --mca btl 'self,vader,ofi' --mca pml ^ucx)
        over_xfer=(-x FI_PROVIDER_PATH --mca opal_common_ofi_provider_include xfer)
        between_hosts=("${over_xfer[@]}" --mca pml ob1 --mca btl_ofi_mode 2)
        over_xfer+=(--mca pml cm --mca mtl ofi)
        if [[ $mpi == openmpi4 ]]; then
            over_xfer+=(--mca btl self --mca osc 'sm,pt2pt')
            between_hosts+=(--mca btl 'self,vader,ofi' --mca osc 'sm,pt2pt')
        else
            over_xfer+=(--mca btl 'self,ofi' --mca osc 'sm,rdma' --mca osc_rdma_acc_use_amo 0)
            between_hosts+=(--mca btl 'self,sm,ofi' --mca osc 'sm,rdma' --mca osc_rdma_acc_use_amo 0)
        fi
        [[ $("${bin}ompi_info" --parsable) == *mca:mtl:ofi:* ]] || return
    fi
    export FI_PROVIDER_PATH=$1/.libs XFER_MODULE_PATH=$1/.libs
}

# isolate ARGUMENT...: restarts the script with these, on a host of its own that has only loopback. Open MPI 5's
# launcher cannot be kept off a real interface in any other way. UCX finds interfaces in /sys.
isolate() {
    local namespaces=(unshare --map-root-user --net --mount --uts)
    if [[ ! ${MPI_ISOLATED-} ]]; then
        "${namespaces[@]}" sh -c 'mount -t sysfs sysfs /sys && ip link add type veth' 2>/dev/null || return
        MPI_ISOLATED=yes exec "${namespaces[@]}" bash "$0" "$@"
    fi
    export XFER_DEVICES=lo UCX_NET_DEVICES=lo
    mount -t sysfs sysfs /sys && ip link set lo up && hostname localhost
}
