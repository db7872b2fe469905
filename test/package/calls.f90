! What is particular to the Fortran module: defaults, absent arguments, strings, arrays and callbacks.
module callbacks
    use xfer
    implicit none
contains
    subroutine note_tag(context, result) bind(c)
        type(c_ptr), value :: context
        type(xfer_result), intent(in) :: result
        integer(c_int64_t), pointer :: tag
        call c_f_pointer(context, tag)
        tag = result%tag
    end subroutine

    subroutine count_settings(context, fact) bind(c)
        type(c_ptr), value :: context
        type(xfer_fact), intent(in) :: fact
        integer, pointer :: count
        call c_f_pointer(context, count)
        if (xfer_string(fact%name) == 'XFER_DEVICES') count = count + 1
    end subroutine
end module

program calls
    use callbacks
    implicit none
    integer(c_int), parameter :: TIMEOUT_MS = 30000
    type(xfer_agent) :: agent
    type(xfer_peer) :: self

    call connect_by_padded_strings()
    call fail_with_a_status_and_a_text()
    call receive_into_the_parts_of_a_struct()
    call call_back()
    call move_a_batch()
    call start_a_collective()
    call check(xfer_agent_close(agent, XFER_FORCE, TIMEOUT_MS))
    print '(a)', 'the calls work, in version ' // xfer_version()

contains

    subroutine check(status)
        integer(c_int), intent(in) :: status
        if (status < 0) error stop xfer_error()
    end subroutine

    subroutine expect(holds, what)
        logical, intent(in) :: holds
        character(*), intent(in) :: what
        if (.not. holds) error stop 'wrong: ' // what
    end subroutine

    subroutine connect_by_padded_strings()
        character(8, c_char), target :: name = 'fortran' // c_null_char
        character(80) :: where
        type(xfer_listener) :: listener
        type(xfer_agent_info) :: info
        type(xfer_peer) :: found
        call check(xfer_agent_open(xfer_config(name=c_loc(name), flags=XFER_MANUAL), agent))
        call check(xfer_agent_query(agent, info))
        call expect(xfer_string(info%name) // '.' == 'fortran.', 'the name')
        where = '127.0.0.1:0'
        call check(xfer_listen(agent, where, listener))
        where = xfer_listener_address(listener)
        call check(xfer_connect(agent, where, TIMEOUT_MS, self))
        where = 'fortran'
        call check(xfer_peer_find(agent, where, TIMEOUT_MS, found))
        call expect(c_associated(found%handle, self%handle), 'the peer of that name')
        call check(xfer_listener_close(listener))
        call expect(len(xfer_listener_address(listener)) == 0, 'the address of a closed listener')
    end subroutine

    subroutine fail_with_a_status_and_a_text()
        type(xfer_region) :: region
        type(xfer_request) :: request
        call expect(xfer_region_find(self, 'unknown', 100, region) < 0, 'the status of a failure')
        call expect(index(xfer_error(), 'unknown') > 0, 'the text of a failure')
        call check(xfer_recv(agent, xfer_peer(), 1_c_int64_t, XFER_EXACT_TAG, c_null_ptr, 0_c_int64_t, &
                             request=request))
        call expect(xfer_wait(request, 0) == XFER_EINPROGRESS, 'a pending status')
        call check(xfer_cancel(request))
        call expect(xfer_wait(request, XFER_FOREVER) == XFER_ECANCELED, 'a cancelled status')
    end subroutine

    ! The compiler must see that the call can reach these variables through the array, even if a program
    ! has not made them asynchronous.
    subroutine receive_into_the_parts_of_a_struct()
        integer(c_int32_t), target :: sent(2), first, second
        type(xfer_request) :: requests(2)
        type(xfer_result) :: result
        integer(c_size_t) :: place
        sent = [11, 12]
        first = 0
        second = 0
        call check(xfer_recvv(agent, self, -2_c_int64_t, XFER_EXACT_TAG, &
                              [xfer_part(c_loc(first), 4), xfer_part(c_loc(second), 4)], 2_c_size_t, &
                              request=requests(2)))
        call check(xfer_send(self, -2_c_int64_t, c_loc(sent), c_sizeof(sent), xfer_options(immediate=7)))
        call check(xfer_wait_any(requests, 2_c_size_t, TIMEOUT_MS, place, result))
        call expect(first == 11 .and. second == 12, 'the parts')
        call expect(place == 1 .and. result%tag == -2 .and. result%immediate == 7, 'the result')
    end subroutine

    subroutine call_back()
        integer(c_int64_t), target, asynchronous :: tag
        integer, target :: count
        integer :: pass
        tag = 0
        call check(xfer_recv(agent, self, 0_c_int64_t, 0_c_int64_t, c_null_ptr, 0_c_int64_t, &
                             xfer_options(on_end=c_funloc(note_tag), context=c_loc(tag))))
        call check(xfer_send(self, 5_c_int64_t, c_null_ptr, 0_c_int64_t))
        do pass = 1, TIMEOUT_MS / 100
            if (tag == 0) call check(xfer_progress(agent, 100))
        end do
        call expect(tag == 5, 'the tag in a callback')
        count = 0
        call check(xfer_list_facts(xfer_config(), visit=c_funloc(count_settings), context=c_loc(count)))
        call expect(count == 1, 'the facts')
    end subroutine

    ! Without a name, the peer's region is all that it registered by address.
    subroutine move_a_batch()
        integer(c_int64_t), target, asynchronous :: words(4)
        integer(c_int64_t) :: start
        type(xfer_region) :: mine, theirs
        type(xfer_request) :: request
        words = [1, 2, 0, 0]
        start = transfer(c_loc(words), start)
        call check(xfer_register(agent, c_loc(words), c_sizeof(words), xfer_access(flags=XFER_BY_ADDRESS), mine))
        call check(xfer_region_find(self, timeout_ms=TIMEOUT_MS, region=theirs))
        call check(xfer_batch(XFER_WRITE, [xfer_entry(mine, 0, theirs, start + 24, 8), &
                                           xfer_entry(mine, 8, theirs, start + 16, 8)], 2_c_size_t, request=request))
        call check(xfer_wait(request, TIMEOUT_MS))
        call expect(all(words == [1, 2, 2, 1]), 'the batch')
        call check(xfer_region_close(mine, TIMEOUT_MS))
    end subroutine

    subroutine start_a_collective()
        real(c_double), target :: mine, total
        type(xfer_team) :: team
        type(xfer_request) :: request
        mine = 2.5
        total = 0
        call check(xfer_team_open(timeout_ms=TIMEOUT_MS, team=team))
        call check(xfer_collective_start(team, xfer_collective(kind=XFER_KIND_ALLREDUCE, in=c_loc(mine), &
            out=c_loc(total), count=1, type=XFER_DOUBLE, op=XFER_SUM), request=request))
        call check(xfer_wait(request, TIMEOUT_MS))
        call expect(total == mine, 'the sum of a team of one')
        call check(xfer_team_close(team, 0, TIMEOUT_MS))
    end subroutine
end program
