! xfer for Fortran 2018: the calls, structs and constants of xfer.h, under the same names. xfer-fortran(7) says
! how they differ from C. Compile this file with your program, and link with -lxfer.
module xfer
    use, intrinsic :: iso_c_binding
    implicit none

    integer(c_int), parameter :: XFER_FOREVER = -1
    integer(c_int64_t), parameter :: XFER_EXACT_TAG = -1
    integer(c_int), parameter :: XFER_ADDRESS_SIZE = 64
    integer(c_int), parameter :: XFER_REGION_KEY_SIZE = 48
    integer(c_int), parameter :: XFER_MAX_NAME = 255
    integer(c_int), parameter :: XFER_MAX_NOTICE = 1048576
    integer(c_int), parameter :: XFER_MAX_PARTS = 1024
    integer(c_int), parameter :: XFER_MAX_PIECES = 16777216
    integer(c_int), parameter :: XFER_TEAM_CHANNEL = 1952801133
    integer(c_int), parameter :: XFER_NO_TEAM = -1
    integer(c_int), parameter :: XFER_BY_HOST = -2

    ! Flags
    integer(c_int), parameter :: XFER_MANUAL = 2**0
    integer(c_int), parameter :: XFER_SINGLE_THREAD = 2**1
    integer(c_int), parameter :: XFER_FORCE = 2**2
    integer(c_int), parameter :: XFER_ABORT = 2**3
    integer(c_int), parameter :: XFER_FROM_START = 2**4
    integer(c_int), parameter :: XFER_SYNC = 2**5
    integer(c_int), parameter :: XFER_EXACT_LENGTH = 2**6
    integer(c_int), parameter :: XFER_ANY_LENGTH = 2**7
    integer(c_int), parameter :: XFER_CLAIM = 2**8
    integer(c_int), parameter :: XFER_UNCANCELLABLE = 2**9
    integer(c_int), parameter :: XFER_READ = 2**10
    integer(c_int), parameter :: XFER_WRITE = 2**11
    integer(c_int), parameter :: XFER_LOCAL = 2**12
    integer(c_int), parameter :: XFER_BY_ADDRESS = 2**13
    integer(c_int), parameter :: XFER_DMABUF = 2**14
    integer(c_int), parameter :: XFER_MORE = 2**15
    integer(c_int), parameter :: XFER_SIGNAL_ADD = 2**16
    integer(c_int), parameter :: XFER_KEEP_MATCH = 2**17
    integer(c_int), parameter :: XFER_KEEP_PEERS = 2**18
    integer(c_int), parameter :: XFER_NIC_ONLY = 2**24
    integer(c_int), parameter :: XFER_HOST_MEMORY = 2**25
    integer(c_int), parameter :: XFER_RMA_ONLY = 2**28

    ! xfer_memory
    integer(c_int), parameter :: XFER_MEMORY_HOST = 0
    integer(c_int), parameter :: XFER_MEMORY_CUDA = 1
    integer(c_int), parameter :: XFER_MEMORY_ROCM = 2

    ! xfer_event_type
    integer(c_int), parameter :: XFER_EVENT_CONNECTED = 0
    integer(c_int), parameter :: XFER_EVENT_CLOSED = 1
    integer(c_int), parameter :: XFER_EVENT_REFUSED = 2
    integer(c_int), parameter :: XFER_EVENT_LINK_DOWN = 3
    integer(c_int), parameter :: XFER_EVENT_LINK_UP = 4

    ! xfer_log_level
    integer(c_int), parameter :: XFER_LOG_ERROR = 1
    integer(c_int), parameter :: XFER_LOG_WARN = 2
    integer(c_int), parameter :: XFER_LOG_INFO = 3
    integer(c_int), parameter :: XFER_LOG_DEBUG = 4

    ! xfer_op
    integer(c_int), parameter :: XFER_SUM = 1
    integer(c_int), parameter :: XFER_MIN = 2
    integer(c_int), parameter :: XFER_MAX = 3
    integer(c_int), parameter :: XFER_AND = 4
    integer(c_int), parameter :: XFER_OR = 5
    integer(c_int), parameter :: XFER_XOR = 6
    integer(c_int), parameter :: XFER_SWAP = 7
    integer(c_int), parameter :: XFER_COMPARE_SWAP = 8
    integer(c_int), parameter :: XFER_PRODUCT = 9

    ! xfer_type
    integer(c_int), parameter :: XFER_INT8 = 1
    integer(c_int), parameter :: XFER_UINT8 = 2
    integer(c_int), parameter :: XFER_INT16 = 3
    integer(c_int), parameter :: XFER_UINT16 = 4
    integer(c_int), parameter :: XFER_INT32 = 5
    integer(c_int), parameter :: XFER_UINT32 = 6
    integer(c_int), parameter :: XFER_INT64 = 7
    integer(c_int), parameter :: XFER_UINT64 = 8
    integer(c_int), parameter :: XFER_FLOAT = 9
    integer(c_int), parameter :: XFER_DOUBLE = 10
    integer(c_int), parameter :: XFER_FLOAT16 = 11
    integer(c_int), parameter :: XFER_BFLOAT16 = 12

    ! xfer_collective_kind. Without KIND, some would have the names of calls.
    integer(c_int), parameter :: XFER_KIND_BARRIER = 1
    integer(c_int), parameter :: XFER_KIND_BROADCAST = 2
    integer(c_int), parameter :: XFER_KIND_GATHER = 3
    integer(c_int), parameter :: XFER_KIND_GATHERV = 4
    integer(c_int), parameter :: XFER_KIND_SCATTER = 5
    integer(c_int), parameter :: XFER_KIND_SCATTERV = 6
    integer(c_int), parameter :: XFER_KIND_ALLGATHER = 7
    integer(c_int), parameter :: XFER_KIND_ALLGATHERV = 8
    integer(c_int), parameter :: XFER_KIND_ALLTOALL = 9
    integer(c_int), parameter :: XFER_KIND_ALLTOALLV = 10
    integer(c_int), parameter :: XFER_KIND_REDUCE = 11
    integer(c_int), parameter :: XFER_KIND_REDUCE_SCATTER = 12
    integer(c_int), parameter :: XFER_KIND_REDUCE_SCATTERV = 13
    integer(c_int), parameter :: XFER_KIND_ALLREDUCE = 14

    ! Statuses, which are Linux's errno values, negated.
    integer(c_int), parameter :: XFER_EACCES = -13
    integer(c_int), parameter :: XFER_EADDRINUSE = -98
    integer(c_int), parameter :: XFER_EADDRNOTAVAIL = -99
    integer(c_int), parameter :: XFER_EAGAIN = -11
    integer(c_int), parameter :: XFER_EALREADY = -114
    integer(c_int), parameter :: XFER_EBADF = -9
    integer(c_int), parameter :: XFER_EBUSY = -16
    integer(c_int), parameter :: XFER_ECANCELED = -125
    integer(c_int), parameter :: XFER_ECHILD = -10
    integer(c_int), parameter :: XFER_ECOMM = -70
    integer(c_int), parameter :: XFER_ECONNABORTED = -103
    integer(c_int), parameter :: XFER_ECONNREFUSED = -111
    integer(c_int), parameter :: XFER_ECONNRESET = -104
    integer(c_int), parameter :: XFER_EDEADLK = -35
    integer(c_int), parameter :: XFER_EEXIST = -17
    integer(c_int), parameter :: XFER_EHOSTUNREACH = -113
    integer(c_int), parameter :: XFER_EINPROGRESS = -115
    integer(c_int), parameter :: XFER_EINVAL = -22
    integer(c_int), parameter :: XFER_EIO = -5
    integer(c_int), parameter :: XFER_EMFILE = -24
    integer(c_int), parameter :: XFER_EMSGSIZE = -90
    integer(c_int), parameter :: XFER_ENOBUFS = -105
    integer(c_int), parameter :: XFER_ENODEV = -19
    integer(c_int), parameter :: XFER_ENOENT = -2
    integer(c_int), parameter :: XFER_ENOMEM = -12
    integer(c_int), parameter :: XFER_ENOMSG = -42
    integer(c_int), parameter :: XFER_ENOTCONN = -107
    integer(c_int), parameter :: XFER_ENOTSUP = -95
    integer(c_int), parameter :: XFER_EPERM = -1
    integer(c_int), parameter :: XFER_EPROTO = -71
    integer(c_int), parameter :: XFER_ERANGE = -34
    integer(c_int), parameter :: XFER_EREMOTEIO = -121
    integer(c_int), parameter :: XFER_ESHUTDOWN = -108
    integer(c_int), parameter :: XFER_ESTALE = -116
    integer(c_int), parameter :: XFER_ETIMEDOUT = -110

    ! Handles. A struct of one pointer is passed just as that pointer is.
    type, bind(c) :: xfer_agent
        type(c_ptr) :: handle = c_null_ptr
    end type
    type, bind(c) :: xfer_listener
        type(c_ptr) :: handle = c_null_ptr
    end type
    type, bind(c) :: xfer_peer
        type(c_ptr) :: handle = c_null_ptr
    end type
    type, bind(c) :: xfer_region
        type(c_ptr) :: handle = c_null_ptr
    end type
    type, bind(c) :: xfer_table
        type(c_ptr) :: handle = c_null_ptr
    end type
    type, bind(c) :: xfer_request
        type(c_ptr) :: handle = c_null_ptr
    end type
    type, bind(c) :: xfer_message
        type(c_ptr) :: handle = c_null_ptr
    end type
    type, bind(c) :: xfer_queue
        type(c_ptr) :: handle = c_null_ptr
    end type
    type, bind(c) :: xfer_allocation
        type(c_ptr) :: handle = c_null_ptr
    end type
    type, bind(c) :: xfer_team
        type(c_ptr) :: handle = c_null_ptr
    end type
    type, bind(c) :: xfer_window
        type(c_ptr) :: handle = c_null_ptr
    end type

    ! Structs. The default of `size` is the size of the struct.
    type, bind(c) :: xfer_event
        integer(c_size_t) :: size = 40
        integer(c_int) :: type = 0, status = 0
        type(xfer_peer) :: peer = xfer_peer()
        type(xfer_listener) :: listener = xfer_listener()
        type(c_ptr) :: text = c_null_ptr
    end type

    type, bind(c) :: xfer_config
        integer(c_size_t) :: size = 160
        type(c_ptr) :: name = c_null_ptr
        integer(c_int) :: flags = 0, peer_timeout_ms = 0
        type(c_ptr) :: providers = c_null_ptr, devices = c_null_ptr, rma = c_null_ptr, key = c_null_ptr
        type(c_ptr) :: log = c_null_ptr, directory = c_null_ptr, provider_options = c_null_ptr
        integer(c_int64_t) :: rendezvous_threshold = 0, unexpected_limit = 0
        type(c_funptr) :: on_event = c_null_funptr, on_log = c_null_funptr
        type(c_ptr) :: context = c_null_ptr, require = c_null_ptr, ports = c_null_ptr
        type(c_ptr) :: advertise = c_null_ptr, topology = c_null_ptr, workers = c_null_ptr
    end type

    type, bind(c) :: xfer_agent_info
        integer(c_size_t) :: size = 48
        type(c_ptr) :: name = c_null_ptr, host = c_null_ptr
        integer(c_size_t) :: peers = 0, regions = 0, requests = 0
    end type

    type, bind(c) :: xfer_part
        type(c_ptr) :: data = c_null_ptr
        integer(c_int64_t) :: length = 0
    end type

    type, bind(c) :: xfer_result
        integer(c_size_t) :: size = 120
        integer(c_int) :: status = 0
        integer(c_int32_t) :: channel = 0
        type(xfer_peer) :: peer = xfer_peer()
        integer(c_int64_t) :: tag = 0, immediate = 0, length = 0, sent_length = 0
        type(c_ptr) :: data = c_null_ptr, parts = c_null_ptr
        integer(c_size_t) :: part_count = 0
        type(xfer_message) :: message = xfer_message()
        integer(c_size_t) :: entry = 0
        integer(c_int64_t) :: nanoseconds = 0
        type(c_ptr) :: method = c_null_ptr
        integer(c_int64_t) :: previous = 0
    end type

    type, bind(c) :: xfer_options
        integer(c_size_t) :: size = 144
        integer(c_int) :: flags = 0, deadline_ms = 0
        type(c_funptr) :: on_end = c_null_funptr
        type(c_ptr) :: context = c_null_ptr
        integer(c_int32_t) :: channel = 0
        integer(c_int64_t) :: immediate = 0
        type(xfer_message) :: message = xfer_message()
        type(c_ptr) :: notice = c_null_ptr
        integer(c_size_t) :: notice_length = 0
        integer(c_int64_t) :: notice_tag = 0
        type(xfer_region) :: signal = xfer_region()
        integer(c_int64_t) :: signal_offset = 0, signal_value = 0, repeat = 0, local_stride = 0
        integer(c_int64_t) :: remote_stride = 0
        type(c_ptr) :: statuses = c_null_ptr, cuda_event = c_null_ptr
    end type

    type, bind(c) :: xfer_peer_info
        integer(c_size_t) :: size = 136
        integer(c_int) :: status = 0
        type(c_ptr) :: name = c_null_ptr, provider = c_null_ptr, devices = c_null_ptr
        type(c_ptr) :: method = c_null_ptr, native_handle = c_null_ptr, context = c_null_ptr
        integer(c_int64_t) :: messages_sent = 0, messages_received = 0, bytes_sent = 0
        integer(c_int64_t) :: bytes_received = 0, bytes_read = 0, bytes_written = 0
        type(c_ptr) :: waiting = c_null_ptr
        integer(c_int64_t) :: bytes_read_by_peer = 0, bytes_written_by_peer = 0
    end type

    type, bind(c) :: xfer_access
        integer(c_size_t) :: size = 40
        integer(c_int) :: flags = 0, memory = 0
        type(c_ptr) :: name = c_null_ptr
        integer(c_int) :: dmabuf_fd = 0
        integer(c_int64_t) :: dmabuf_offset = 0
    end type

    type, bind(c) :: xfer_region_info
        integer(c_size_t) :: size = 88
        type(c_ptr) :: address = c_null_ptr
        integer(c_int64_t) :: length = 0
        integer(c_int) :: flags = 0, memory = 0
        type(xfer_peer) :: owner = xfer_peer()
        integer(c_int8_t) :: key(XFER_REGION_KEY_SIZE) = 0
    end type

    type, bind(c) :: xfer_entry
        type(xfer_region) :: local = xfer_region()
        integer(c_int64_t) :: local_offset = 0
        type(xfer_region) :: remote = xfer_region()
        integer(c_int64_t) :: remote_offset = 0, length = 0
    end type

    type, bind(c) :: xfer_span
        type(xfer_region) :: region = xfer_region()
        integer(c_int64_t) :: offset = 0, length = 0, count = 0, stride = 0
    end type

    type, bind(c) :: xfer_team_config
        integer(c_size_t) :: size = 48
        type(c_ptr) :: agent_config = c_null_ptr
        integer(c_int) :: rank = 0, ranks = 0
        type(c_ptr) :: meet_at = c_null_ptr
        type(c_funptr) :: allgather = c_null_funptr
        type(c_ptr) :: context = c_null_ptr
    end type

    type, bind(c) :: xfer_team_info
        integer(c_size_t) :: size = 32
        integer(c_int) :: rank = 0, ranks = 0
        type(xfer_agent) :: agent = xfer_agent()
        integer(c_int) :: status = 0
    end type

    type, bind(c) :: xfer_collective
        integer(c_size_t) :: size = 80
        integer(c_int) :: kind = 0, root = 0
        type(c_ptr) :: in = c_null_ptr, out = c_null_ptr
        integer(c_int64_t) :: count = 0
        integer(c_int) :: type = 0, op = 0
        type(c_ptr) :: in_counts = c_null_ptr, in_offsets = c_null_ptr, out_counts = c_null_ptr
        type(c_ptr) :: out_offsets = c_null_ptr
    end type

    type, bind(c) :: xfer_counter
        integer(c_size_t) :: size = 96
        type(c_ptr) :: name = c_null_ptr
        integer(c_int64_t) :: value = 0, peer_id = 0
        type(c_ptr) :: peer = c_null_ptr
        integer(c_int64_t) :: link = 0
        type(c_ptr) :: device = c_null_ptr, operation = c_null_ptr, role = c_null_ptr
        type(c_ptr) :: method = c_null_ptr, cause = c_null_ptr
        integer(c_int64_t) :: below_ns = 0
    end type

    type, bind(c) :: xfer_device
        integer(c_size_t) :: size = 96
        type(c_ptr) :: name = c_null_ptr, fabric = c_null_ptr, provider = c_null_ptr, pci = c_null_ptr
        type(c_ptr) :: sysfs_path = c_null_ptr
        integer(c_int64_t) :: speed_mbps = 0, guid = 0
        integer(c_int) :: rdma = 0, gpu_direct = 0
        type(c_ptr) :: near = c_null_ptr, distance = c_null_ptr
        integer(c_int) :: tier = 0
    end type

    type, bind(c) :: xfer_fact
        integer(c_size_t) :: size = 40
        type(c_ptr) :: kind = c_null_ptr, name = c_null_ptr, value = c_null_ptr, note = c_null_ptr
    end type

    ! A struct that is intent(in) is also a target. Otherwise gfortran assumes that the call changes nothing which
    ! the struct points to. The calls named xfer_c_ have C strings, and each has a wrapper below.
    interface
        type(c_ptr) function xfer_c_version() bind(c, name='xfer_version')
            import
        end function

        type(c_ptr) function xfer_c_error() bind(c, name='xfer_error')
            import
        end function

        integer(c_int) function xfer_agent_open(config, agent) bind(c)
            import
            type(xfer_config), intent(in), target, optional :: config
            type(xfer_agent), intent(inout) :: agent
        end function

        integer(c_int) function xfer_agent_close(agent, flags, timeout_ms) bind(c)
            import
            type(xfer_agent), value :: agent
            integer(c_int), value :: flags, timeout_ms
        end function

        integer(c_int) function xfer_agent_query(agent, info) bind(c)
            import
            type(xfer_agent), value :: agent
            type(xfer_agent_info), intent(inout) :: info
        end function

        integer(c_int) function xfer_agent_address(agent, address) bind(c)
            import
            type(xfer_agent), value :: agent
            type(c_ptr), value :: address
        end function

        integer(c_int) function xfer_progress(agent, timeout_ms) bind(c)
            import
            type(xfer_agent), value :: agent
            integer(c_int), value :: timeout_ms
        end function

        integer(c_int) function xfer_arm(agent) bind(c)
            import
            type(xfer_agent), value :: agent
        end function

        integer(c_int) function xfer_wait(request, timeout_ms, result) bind(c)
            import
            type(xfer_request), value :: request
            integer(c_int), value :: timeout_ms
            type(xfer_result), intent(inout), optional :: result
        end function

        integer(c_int) function xfer_wait_any(requests, count, timeout_ms, index, result) bind(c)
            import
            type(xfer_request), intent(inout) :: requests(*)
            integer(c_size_t), value :: count
            integer(c_int), value :: timeout_ms
            integer(c_size_t), intent(inout) :: index
            type(xfer_result), intent(inout), optional :: result
        end function

        integer(c_int) function xfer_poll(request, timeout_ms) bind(c)
            import
            type(xfer_request), value :: request
            integer(c_int), value :: timeout_ms
        end function

        integer(c_int) function xfer_cancel(request) bind(c)
            import
            type(xfer_request), value :: request
        end function

        integer(c_int) function xfer_release(request) bind(c)
            import
            type(xfer_request), value :: request
        end function

        integer(c_int) function xfer_compose(agent, parts, count, step, state, options, request) bind(c)
            import
            type(xfer_agent), value :: agent
            type(xfer_request), intent(inout) :: parts(*)
            integer(c_size_t), value :: count
            type(c_funptr), value :: step
            type(c_ptr), value :: state
            type(xfer_options), intent(in), target, optional :: options
            type(xfer_request), intent(inout), optional :: request
        end function

        integer(c_int) function xfer_queue_open(agent, fd, queue) bind(c)
            import
            type(xfer_agent), value :: agent
            integer(c_int), intent(inout), optional :: fd
            type(xfer_queue), intent(inout) :: queue
        end function

        integer(c_int) function xfer_queue_add(queue, request, context) bind(c)
            import
            type(xfer_queue), value :: queue
            type(xfer_request), value :: request
            type(c_ptr), value :: context
        end function

        integer(c_int) function xfer_queue_take(queue, timeout_ms, contexts, room) bind(c)
            import
            type(xfer_queue), value :: queue
            integer(c_int), value :: timeout_ms
            type(c_ptr), intent(inout) :: contexts(*)
            integer(c_int), value :: room
        end function

        integer(c_int) function xfer_queue_close(queue) bind(c)
            import
            type(xfer_queue), value :: queue
        end function

        integer(c_int) function xfer_c_listen(agent, host_and_port, listener) bind(c, name='xfer_listen')
            import
            type(xfer_agent), value :: agent
            character(kind=c_char), intent(in) :: host_and_port(*)
            type(xfer_listener), intent(inout) :: listener
        end function

        type(c_ptr) function xfer_c_listener_address(listener) bind(c, name='xfer_listener_address')
            import
            type(xfer_listener), value :: listener
        end function

        integer(c_int) function xfer_listener_close(listener) bind(c)
            import
            type(xfer_listener), value :: listener
        end function

        integer(c_int) function xfer_c_connect(agent, where, timeout_ms, peer) bind(c, name='xfer_connect')
            import
            type(xfer_agent), value :: agent
            character(kind=c_char), intent(in) :: where(*)
            integer(c_int), value :: timeout_ms
            type(xfer_peer), intent(inout) :: peer
        end function

        integer(c_int) function xfer_c_connect_start(agent, where, options, request) &
                bind(c, name='xfer_connect_start')
            import
            type(xfer_agent), value :: agent
            character(kind=c_char), intent(in) :: where(*)
            type(xfer_options), intent(in), target, optional :: options
            type(xfer_request), intent(inout), optional :: request
        end function

        integer(c_int) function xfer_connect_address(agent, address, length, timeout_ms, peer) bind(c)
            import
            type(xfer_agent), value :: agent
            type(c_ptr), value :: address
            integer(c_size_t), value :: length
            integer(c_int), value :: timeout_ms
            type(xfer_peer), intent(inout) :: peer
        end function

        integer(c_int) function xfer_connect_address_start(agent, address, length, options, request) bind(c)
            import
            type(xfer_agent), value :: agent
            type(c_ptr), value :: address
            integer(c_size_t), value :: length
            type(xfer_options), intent(in), target, optional :: options
            type(xfer_request), intent(inout), optional :: request
        end function

        integer(c_int) function xfer_c_peer_find(agent, name, timeout_ms, peer) &
                bind(c, name='xfer_peer_find')
            import
            type(xfer_agent), value :: agent
            character(kind=c_char), intent(in), optional :: name(*)
            integer(c_int), value :: timeout_ms
            type(xfer_peer), intent(inout) :: peer
        end function

        integer(c_int) function xfer_peer_query(peer, info) bind(c)
            import
            type(xfer_peer), value :: peer
            type(xfer_peer_info), intent(inout) :: info
        end function

        integer(c_int) function xfer_peer_set_context(peer, context) bind(c)
            import
            type(xfer_peer), value :: peer
            type(c_ptr), value :: context
        end function

        integer(c_int) function xfer_peer_close_after(peer, receives, flags) bind(c)
            import
            type(xfer_peer), value :: peer
            integer(c_int64_t), value :: receives
            integer(c_int), value :: flags
        end function

        integer(c_int) function xfer_peer_close(peer, flags, timeout_ms) bind(c)
            import
            type(xfer_peer), value :: peer
            integer(c_int), value :: flags, timeout_ms
        end function

        integer(c_int) function xfer_peer_release(peer, flags) bind(c)
            import
            type(xfer_peer), value :: peer
            integer(c_int), value :: flags
        end function

        integer(c_int) function xfer_send(peer, tag, data, length, options, request) bind(c)
            import
            type(xfer_peer), value :: peer
            integer(c_int64_t), value :: tag
            type(c_ptr), value :: data
            integer(c_int64_t), value :: length
            type(xfer_options), intent(in), target, optional :: options
            type(xfer_request), intent(inout), optional :: request
        end function

        integer(c_int) function xfer_try_send(peer, tag, data, length, options) bind(c)
            import
            type(xfer_peer), value :: peer
            integer(c_int64_t), value :: tag
            type(c_ptr), value :: data
            integer(c_int64_t), value :: length
            type(xfer_options), intent(in), target, optional :: options
        end function

        integer(c_int) function xfer_sendv(peer, tag, parts, count, options, request) bind(c)
            import
            type(xfer_peer), value :: peer
            integer(c_int64_t), value :: tag
            type(xfer_part), intent(in), target :: parts(*)
            integer(c_size_t), value :: count
            type(xfer_options), intent(in), target, optional :: options
            type(xfer_request), intent(inout), optional :: request
        end function

        integer(c_int) function xfer_recv(agent, from, tag, mask, data, length, options, request) bind(c)
            import
            type(xfer_agent), value :: agent
            type(xfer_peer), value :: from
            integer(c_int64_t), value :: tag, mask
            type(c_ptr), value :: data
            integer(c_int64_t), value :: length
            type(xfer_options), intent(in), target, optional :: options
            type(xfer_request), intent(inout), optional :: request
        end function

        integer(c_int) function xfer_recvv(agent, from, tag, mask, parts, count, options, request) bind(c)
            import
            type(xfer_agent), value :: agent
            type(xfer_peer), value :: from
            integer(c_int64_t), value :: tag, mask
            type(xfer_part), intent(in), target :: parts(*)
            integer(c_size_t), value :: count
            type(xfer_options), intent(in), target, optional :: options
            type(xfer_request), intent(inout), optional :: request
        end function

        integer(c_int) function xfer_probe(agent, from, tag, mask, options, timeout_ms, result) bind(c)
            import
            type(xfer_agent), value :: agent
            type(xfer_peer), value :: from
            integer(c_int64_t), value :: tag, mask
            type(xfer_options), intent(in), target, optional :: options
            integer(c_int), value :: timeout_ms
            type(xfer_result), intent(inout), optional :: result
        end function

        integer(c_int) function xfer_set_handler(agent, channel, handler, context) bind(c)
            import
            type(xfer_agent), value :: agent
            integer(c_int32_t), value :: channel
            type(c_funptr), value :: handler
            type(c_ptr), value :: context
        end function

        integer(c_int) function xfer_set_allocator(agent, memory, allocator, context) bind(c)
            import
            type(xfer_agent), value :: agent
            integer(c_int), value :: memory
            type(c_funptr), value :: allocator
            type(c_ptr), value :: context
        end function

        integer(c_int) function xfer_register(agent, address, length, access, region) bind(c)
            import
            type(xfer_agent), value :: agent
            type(c_ptr), value :: address
            integer(c_int64_t), value :: length
            type(xfer_access), intent(in), target, optional :: access
            type(xfer_region), intent(inout) :: region
        end function

        integer(c_int) function xfer_register_many(agent, buffers, count, access, regions) bind(c)
            import
            type(xfer_agent), value :: agent
            type(xfer_part), intent(in), target :: buffers(*)
            integer(c_size_t), value :: count
            type(xfer_access), intent(in), target, optional :: access
            type(xfer_region), intent(inout) :: regions(*)
        end function

        integer(c_int) function xfer_allocate(agent, length, access, address, region) bind(c)
            import
            type(xfer_agent), value :: agent
            integer(c_int64_t), value :: length
            type(xfer_access), intent(in), target, optional :: access
            type(c_ptr), intent(inout) :: address
            type(xfer_region), intent(inout) :: region
        end function

        integer(c_int) function xfer_allocation_keep(region, allocation) bind(c)
            import
            type(xfer_region), value :: region
            type(xfer_allocation), intent(inout) :: allocation
        end function

        integer(c_int) function xfer_allocation_free(allocation) bind(c)
            import
            type(xfer_allocation), value :: allocation
        end function

        integer(c_int) function xfer_c_region_find(peer, name, timeout_ms, region) &
                bind(c, name='xfer_region_find')
            import
            type(xfer_peer), value :: peer
            character(kind=c_char), intent(in), optional :: name(*)
            integer(c_int), value :: timeout_ms
            type(xfer_region), intent(inout) :: region
        end function

        integer(c_int) function xfer_c_region_find_start(peer, name, region, options, request) &
                bind(c, name='xfer_region_find_start')
            import
            type(xfer_peer), value :: peer
            character(kind=c_char), intent(in), optional :: name(*)
            type(xfer_region), intent(inout) :: region
            type(xfer_options), intent(in), target, optional :: options
            type(xfer_request), intent(inout), optional :: request
        end function

        integer(c_int) function xfer_region_import(peer, key, length, region) bind(c)
            import
            type(xfer_peer), value :: peer
            type(c_ptr), value :: key
            integer(c_size_t), value :: length
            type(xfer_region), intent(inout) :: region
        end function

        integer(c_int) function xfer_region_query(region, info) bind(c)
            import
            type(xfer_region), value :: region
            type(xfer_region_info), intent(inout) :: info
        end function

        integer(c_int) function xfer_region_map(remote, timeout_ms, address) bind(c)
            import
            type(xfer_region), value :: remote
            integer(c_int), value :: timeout_ms
            type(c_ptr), intent(inout) :: address
        end function

        integer(c_int) function xfer_locate(agent, address, length, memory) bind(c)
            import
            type(xfer_agent), value :: agent
            type(c_ptr), value :: address
            integer(c_int64_t), value :: length
            integer(c_int), intent(inout) :: memory
        end function

        integer(c_int) function xfer_region_prepare(region, peer, timeout_ms) bind(c)
            import
            type(xfer_region), value :: region
            type(xfer_peer), value :: peer
            integer(c_int), value :: timeout_ms
        end function

        integer(c_int) function xfer_gpu_flush(region) bind(c)
            import
            type(xfer_region), value :: region
        end function

        integer(c_int) function xfer_region_close(region, timeout_ms) bind(c)
            import
            type(xfer_region), value :: region
            integer(c_int), value :: timeout_ms
        end function

        integer(c_int) function xfer_region_abort(region) bind(c)
            import
            type(xfer_region), value :: region
        end function

        integer(c_int) function xfer_put(local, local_offset, remote, remote_offset, length, options, &
                request) bind(c)
            import
            type(xfer_region), value :: local
            integer(c_int64_t), value :: local_offset
            type(xfer_region), value :: remote
            integer(c_int64_t), value :: remote_offset, length
            type(xfer_options), intent(in), target, optional :: options
            type(xfer_request), intent(inout), optional :: request
        end function

        integer(c_int) function xfer_get(local, local_offset, remote, remote_offset, length, options, &
                request) bind(c)
            import
            type(xfer_region), value :: local
            integer(c_int64_t), value :: local_offset
            type(xfer_region), value :: remote
            integer(c_int64_t), value :: remote_offset, length
            type(xfer_options), intent(in), target, optional :: options
            type(xfer_request), intent(inout), optional :: request
        end function

        integer(c_int) function xfer_batch(direction, entries, count, options, request) bind(c)
            import
            integer(c_int), value :: direction
            type(xfer_entry), intent(in), target :: entries(*)
            integer(c_size_t), value :: count
            type(xfer_options), intent(in), target, optional :: options
            type(xfer_request), intent(inout), optional :: request
        end function

        integer(c_int) function xfer_table_create(spans, count, table) bind(c)
            import
            type(xfer_span), intent(in), target :: spans(*)
            integer(c_size_t), value :: count
            type(xfer_table), intent(inout) :: table
        end function

        integer(c_int) function xfer_table_export(table, bytes, length) bind(c)
            import
            type(xfer_table), value :: table
            type(c_ptr), intent(inout) :: bytes
            integer(c_size_t), intent(inout) :: length
        end function

        integer(c_int) function xfer_table_import(peer, bytes, length, table) bind(c)
            import
            type(xfer_peer), value :: peer
            type(c_ptr), value :: bytes
            integer(c_size_t), value :: length
            type(xfer_table), intent(inout) :: table
        end function

        integer(c_int) function xfer_table_batch(direction, local, local_indices, remote, remote_indices, &
                count, options, request) bind(c)
            import
            integer(c_int), value :: direction
            type(xfer_table), value :: local
            integer(c_int32_t), intent(in), optional :: local_indices(*)
            type(xfer_table), value :: remote
            integer(c_int32_t), intent(in), optional :: remote_indices(*)
            integer(c_size_t), value :: count
            type(xfer_options), intent(in), target, optional :: options
            type(xfer_request), intent(inout), optional :: request
        end function

        integer(c_int) function xfer_table_close(table) bind(c)
            import
            type(xfer_table), value :: table
        end function

        integer(c_int) function xfer_atomic(remote, offset, type, op, operand, expected, options, request) &
                bind(c)
            import
            type(xfer_region), value :: remote
            integer(c_int64_t), value :: offset
            integer(c_int), value :: type, op
            integer(c_int64_t), value :: operand, expected
            type(xfer_options), intent(in), target, optional :: options
            type(xfer_request), intent(inout), optional :: request
        end function

        integer(c_int) function xfer_signal_wait(region, offset, value, from, timeout_ms, seen) bind(c)
            import
            type(xfer_region), value :: region
            integer(c_int64_t), value :: offset, value
            type(xfer_peer), value :: from
            integer(c_int), value :: timeout_ms
            integer(c_int64_t), intent(inout), optional :: seen
        end function

        integer(c_int) function xfer_signal_wait_start(region, offset, value, from, options, request) &
                bind(c)
            import
            type(xfer_region), value :: region
            integer(c_int64_t), value :: offset, value
            type(xfer_peer), value :: from
            type(xfer_options), intent(in), target, optional :: options
            type(xfer_request), intent(inout), optional :: request
        end function

        integer(c_int) function xfer_flush(agent, peer, timeout_ms) bind(c)
            import
            type(xfer_agent), value :: agent
            type(xfer_peer), value :: peer
            integer(c_int), value :: timeout_ms
        end function

        integer(c_int) function xfer_team_open(config, timeout_ms, team) bind(c)
            import
            type(xfer_team_config), intent(in), target, optional :: config
            integer(c_int), value :: timeout_ms
            type(xfer_team), intent(inout) :: team
        end function

        integer(c_int) function xfer_team_query(team, info) bind(c)
            import
            type(xfer_team), value :: team
            type(xfer_team_info), intent(inout) :: info
        end function

        integer(c_int) function xfer_team_peer(team, rank, peer) bind(c)
            import
            type(xfer_team), value :: team
            integer(c_int), value :: rank
            type(xfer_peer), intent(inout) :: peer
        end function

        integer(c_int) function xfer_team_split(team, color, key, timeout_ms, subteam) bind(c)
            import
            type(xfer_team), value :: team
            integer(c_int), value :: color, key, timeout_ms
            type(xfer_team), intent(inout) :: subteam
        end function

        integer(c_int) function xfer_team_abort(team) bind(c)
            import
            type(xfer_team), value :: team
        end function

        integer(c_int) function xfer_team_close(team, flags, timeout_ms) bind(c)
            import
            type(xfer_team), value :: team
            integer(c_int), value :: flags, timeout_ms
        end function

        integer(c_int) function xfer_window_create(team, mine, timeout_ms, window) bind(c)
            import
            type(xfer_team), value :: team
            type(xfer_region), value :: mine
            integer(c_int), value :: timeout_ms
            type(xfer_window), intent(inout) :: window
        end function

        integer(c_int) function xfer_window_at(window, rank, remote) bind(c)
            import
            type(xfer_window), value :: window
            integer(c_int), value :: rank
            type(xfer_region), intent(inout) :: remote
        end function

        integer(c_int) function xfer_window_fence(window, timeout_ms) bind(c)
            import
            type(xfer_window), value :: window
            integer(c_int), value :: timeout_ms
        end function

        integer(c_int) function xfer_window_close(window, timeout_ms) bind(c)
            import
            type(xfer_window), value :: window
            integer(c_int), value :: timeout_ms
        end function

        integer(c_int) function xfer_collective_start(team, collective, options, request) bind(c)
            import
            type(xfer_team), value :: team
            type(xfer_collective), intent(in), target :: collective
            type(xfer_options), intent(in), target, optional :: options
            type(xfer_request), intent(inout), optional :: request
        end function

        integer(c_int) function xfer_barrier(team, timeout_ms) bind(c)
            import
            type(xfer_team), value :: team
            integer(c_int), value :: timeout_ms
        end function

        integer(c_int) function xfer_broadcast(team, data, length, root, timeout_ms) bind(c)
            import
            type(xfer_team), value :: team
            type(c_ptr), value :: data
            integer(c_int64_t), value :: length
            integer(c_int), value :: root, timeout_ms
        end function

        integer(c_int) function xfer_allgather(team, in, out, length, timeout_ms) bind(c)
            import
            type(xfer_team), value :: team
            type(c_ptr), value :: in, out
            integer(c_int64_t), value :: length
            integer(c_int), value :: timeout_ms
        end function

        integer(c_int) function xfer_alltoall(team, in, out, length, timeout_ms) bind(c)
            import
            type(xfer_team), value :: team
            type(c_ptr), value :: in, out
            integer(c_int64_t), value :: length
            integer(c_int), value :: timeout_ms
        end function

        integer(c_int) function xfer_reduce_scatter(team, in, out, count, type, op, timeout_ms) bind(c)
            import
            type(xfer_team), value :: team
            type(c_ptr), value :: in, out
            integer(c_int64_t), value :: count
            integer(c_int), value :: type, op, timeout_ms
        end function

        integer(c_int) function xfer_allreduce(team, in, out, count, type, op, timeout_ms) bind(c)
            import
            type(xfer_team), value :: team
            type(c_ptr), value :: in, out
            integer(c_int64_t), value :: count
            integer(c_int), value :: type, op, timeout_ms
        end function

        integer(c_int) function xfer_list_counters(agent, peer, visit, context) bind(c)
            import
            type(xfer_agent), value :: agent
            type(xfer_peer), value :: peer
            type(c_funptr), value :: visit
            type(c_ptr), value :: context
        end function

        integer(c_int) function xfer_c_list_devices(config, topology, visit, context) &
                bind(c, name='xfer_list_devices')
            import
            type(xfer_config), intent(in), target, optional :: config
            character(kind=c_char), intent(in), optional :: topology(*)
            type(c_funptr), value :: visit
            type(c_ptr), value :: context
        end function

        integer(c_int) function xfer_c_list_facts(config, topology, visit, context) &
                bind(c, name='xfer_list_facts')
            import
            type(xfer_config), intent(in), target, optional :: config
            character(kind=c_char), intent(in), optional :: topology(*)
            type(c_funptr), value :: visit
            type(c_ptr), value :: context
        end function
    end interface

contains

    ! Copies a C string, such as a struct's field. A null pointer gives an empty string.
    function xfer_string(pointer) result(text)
        type(c_ptr), value :: pointer
        character(:), allocatable :: text
        character(kind=c_char), pointer :: letters(:)
        interface
            integer(c_size_t) function strlen(pointer) bind(c)
                import
                type(c_ptr), value :: pointer
            end function
        end interface
        text = ''
        if (.not. c_associated(pointer)) return
        call c_f_pointer(pointer, letters, [strlen(pointer)])
        text = transfer(letters, repeat(' ', size(letters)))
    end function

    function xfer_version() result(text)
        character(:), allocatable :: text
        text = xfer_string(xfer_c_version())
    end function

    function xfer_error() result(text)
        character(:), allocatable :: text
        text = xfer_string(xfer_c_error())
    end function

    integer(c_int) function xfer_listen(agent, host_and_port, listener) result(status)
        type(xfer_agent), value :: agent
        character(*), intent(in) :: host_and_port
        type(xfer_listener), intent(inout) :: listener
        status = xfer_c_listen(agent, trim(host_and_port) // c_null_char, listener)
    end function

    function xfer_listener_address(listener) result(text)
        type(xfer_listener), value :: listener
        character(:), allocatable :: text
        text = xfer_string(xfer_c_listener_address(listener))
    end function

    integer(c_int) function xfer_connect(agent, where, timeout_ms, peer) result(status)
        type(xfer_agent), value :: agent
        character(*), intent(in) :: where
        integer(c_int), value :: timeout_ms
        type(xfer_peer), intent(inout) :: peer
        status = xfer_c_connect(agent, trim(where) // c_null_char, timeout_ms, peer)
    end function

    integer(c_int) function xfer_connect_start(agent, where, options, request) result(status)
        type(xfer_agent), value :: agent
        character(*), intent(in) :: where
        type(xfer_options), intent(in), target, optional :: options
        type(xfer_request), intent(inout), optional :: request
        status = xfer_c_connect_start(agent, trim(where) // c_null_char, options, request)
    end function

    integer(c_int) function xfer_peer_find(agent, name, timeout_ms, peer) result(status)
        type(xfer_agent), value :: agent
        character(*), intent(in), optional :: name
        integer(c_int), value :: timeout_ms
        type(xfer_peer), intent(inout) :: peer
        character(:), allocatable :: terminated ! while unallocated, it is passed as absent
        if (present(name)) terminated = trim(name) // c_null_char
        status = xfer_c_peer_find(agent, terminated, timeout_ms, peer)
    end function

    integer(c_int) function xfer_region_find(peer, name, timeout_ms, region) result(status)
        type(xfer_peer), value :: peer
        character(*), intent(in), optional :: name
        integer(c_int), value :: timeout_ms
        type(xfer_region), intent(inout) :: region
        character(:), allocatable :: terminated
        if (present(name)) terminated = trim(name) // c_null_char
        status = xfer_c_region_find(peer, terminated, timeout_ms, region)
    end function

    integer(c_int) function xfer_region_find_start(peer, name, region, options, request) result(status)
        type(xfer_peer), value :: peer
        character(*), intent(in), optional :: name
        type(xfer_region), intent(inout), target, asynchronous :: region
        type(xfer_options), intent(in), target, optional :: options
        type(xfer_request), intent(inout), optional :: request
        character(:), allocatable :: terminated
        if (present(name)) terminated = trim(name) // c_null_char
        status = xfer_c_region_find_start(peer, terminated, region, options, request)
    end function

    integer(c_int) function xfer_list_devices(config, topology, visit, context) result(status)
        type(xfer_config), intent(in), target, optional :: config
        character(*), intent(in), optional :: topology
        type(c_funptr), value :: visit
        type(c_ptr), value :: context
        character(:), allocatable :: terminated
        if (present(topology)) terminated = trim(topology) // c_null_char
        status = xfer_c_list_devices(config, terminated, visit, context)
    end function

    integer(c_int) function xfer_list_facts(config, topology, visit, context) result(status)
        type(xfer_config), intent(in), target, optional :: config
        character(*), intent(in), optional :: topology
        type(c_funptr), value :: visit
        type(c_ptr), value :: context
        character(:), allocatable :: terminated
        if (present(topology)) terminated = trim(topology) // c_null_char
        status = xfer_c_list_facts(config, terminated, visit, context)
    end function
end module
