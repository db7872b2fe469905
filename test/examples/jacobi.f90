! Heat on a plate, by Jacobi's method. Each member of a team has a strip of the columns. It puts its edge columns
! into its neighbours' memory with a signal, and an allreduce tells all when the plate has settled.
! At the end each solves the whole plate alone, and compares. Start it with mpirun, srun or torchrun.
program jacobi
    use xfer
    implicit none
    integer, parameter :: ROWS = 24, COLUMNS = 29, STEPS_MAX = 10000, TIMEOUT_MS = 30000
    integer, parameter :: LEFT = 0, RIGHT = 1
    real(c_double), parameter :: SETTLED = 0.05_c_double
    integer(c_int64_t), parameter :: WORD = 8, ONE = 1

    ! A step reads one grid and writes the other. Each has a halo column on either side of the strip.
    type, bind(c) :: plate
        integer(c_int64_t) :: halo_step(LEFT:RIGHT) ! the signal words: the last step whose halo has come
        real(c_double) :: grids(ROWS, 0:COLUMNS + 1, 0:1)
    end type

    type(plate), pointer, asynchronous :: strip
    type(plate) :: whole
    type(xfer_team) :: team
    type(xfer_team_info) :: member
    type(xfer_region) :: region
    type(xfer_window) :: window
    type(c_ptr) :: memory
    integer :: first, width, steps
    integer(c_int32_t), target :: differences

    call check(xfer_team_open(xfer_team_config(), TIMEOUT_MS, team))
    call check(xfer_team_query(team, member))
    if (member%ranks > COLUMNS) error stop 'jacobi: there are more ranks than the plate has columns'
    first = first_column(member%rank)
    width = first_column(member%rank + 1) - first
    call check(xfer_allocate(member%agent, c_sizeof(whole), xfer_access(), memory, region))
    call c_f_pointer(memory, strip)
    call heat(strip, first, width)
    call check(xfer_window_create(team, region, TIMEOUT_MS, window))

    steps = solve_together()

    differences = count_differences()
    call check(xfer_allreduce(team, c_loc(differences), c_loc(differences), ONE, XFER_INT32, XFER_SUM, TIMEOUT_MS))
    if (member%rank == 0) print '(i0, " ranks, ", i0, " steps, ", i0, " differences from the serial solution")', &
        member%ranks, steps, differences
    call check(xfer_team_close(team, 0, TIMEOUT_MS))
    if (differences /= 0) error stop

contains

    subroutine check(status)
        integer(c_int), intent(in) :: status
        if (status < 0) error stop 'jacobi: ' // xfer_error()
    end subroutine

    integer function first_column(rank)
        integer, intent(in) :: rank
        first_column = rank * COLUMNS / member%ranks
    end function

    ! The rim keeps these temperatures.
    subroutine heat(part, first, width)
        type(plate), intent(inout) :: part
        integer, intent(in) :: first, width
        integer :: j
        part%grids = 0
        do j = 0, width + 1
            part%grids(1, j, :) = 3 * (first + j)
        end do
        if (first == 0) part%grids(:, 0, :) = 100
    end subroutine

    ! Returns the largest change.
    real(c_double) function relax(part, width, step)
        type(plate), intent(inout), asynchronous :: part
        integer, intent(in) :: width, step
        integer :: i, j, old, new
        old = mod(step - 1, 2)
        new = mod(step, 2)
        relax = 0
        do j = 1, width
            do i = 2, ROWS - 1
                part%grids(i, j, new) = (((part%grids(i, j - 1, old) + part%grids(i, j + 1, old)) + &
                                          part%grids(i - 1, j, old)) + part%grids(i + 1, j, old)) / 4
                relax = max(relax, abs(part%grids(i, j, new) - part%grids(i, j, old)))
            end do
        end do
    end function

    integer(c_int64_t) function column_offset(step, j)
        integer, intent(in) :: step, j
        column_offset = c_sizeof(whole%halo_step) + (mod(step, 2) * (COLUMNS + 2) + j) * ROWS * WORD
    end function

    subroutine swap_halos(step)
        integer, intent(in) :: step
        integer :: neighbours(LEFT:RIGHT), edges(LEFT:RIGHT), halos(LEFT:RIGHT), side
        type(xfer_region) :: theirs
        type(xfer_peer) :: peer
        neighbours = [member%rank - 1, merge(member%rank + 1, -1, member%rank + 1 < member%ranks)]
        edges = [1, width]
        halos = [first - first_column(member%rank - 1) + 1, 0]
        do side = LEFT, RIGHT
            if (neighbours(side) < 0) cycle
            call check(xfer_window_at(window, neighbours(side), theirs))
            call check(xfer_put(region, column_offset(step, edges(side)), theirs, column_offset(step, halos(side)), &
                                ROWS * WORD, xfer_options(signal=theirs, signal_offset=(1 - side) * WORD, &
                                                          signal_value=step)))
        end do
        do side = LEFT, RIGHT
            if (neighbours(side) < 0) cycle
            call check(xfer_team_peer(team, neighbours(side), peer))
            call check(xfer_signal_wait(region, side * WORD, int(step, c_int64_t), peer, TIMEOUT_MS))
        end do
        ! The edge columns will be written again.
        call check(xfer_flush(member%agent, xfer_peer(), TIMEOUT_MS))
    end subroutine

    integer function solve_together() result(step)
        real(c_double), target :: change
        do step = 1, STEPS_MAX
            change = relax(strip, width, step)
            call swap_halos(step)
            call check(xfer_allreduce(team, c_loc(change), c_loc(change), ONE, XFER_DOUBLE, XFER_MAX, TIMEOUT_MS))
            if (change <= SETTLED) return
        end do
        error stop 'jacobi: the plate has not settled'
    end function

    integer function count_differences()
        integer :: step
        call heat(whole, 0, COLUMNS)
        do step = 1, STEPS_MAX
            if (relax(whole, COLUMNS, step) <= SETTLED) exit
        end do
        count_differences = merge(0, 1, step == steps) + &
            count(strip%grids(:, 1:width, mod(steps, 2)) /= whole%grids(:, first + 1:first + width, mod(step, 2)))
    end function
end program
