! use mpi: each kind of argument that differs between Fortran and C.
module cases
  use mpi
  implicit none
  integer, parameter :: wide = MPI_ADDRESS_KIND, world = MPI_COMM_WORLD
  integer(wide), parameter :: large = 2_wide**40
  integer :: e, rank, n, heard
  integer(wide) :: deleted
contains
  subroutine strings()
    character(len=MPI_MAX_OBJECT_NAME) :: name
    character(len=8) :: short
    integer :: length, info
    logical :: found
    call MPI_Comm_set_name(world, ' all of us  ', e)
    name = repeat('x', len(name))
    call MPI_Comm_get_name(world, name, length, e)
    call expect('name', adjustl(name) == 'all of us' .and. length == len_trim(name))
    call MPI_Info_create(info, e)
    call MPI_Info_set(info, '  key ', ' two words ', e)
    call MPI_Info_get_nthkey(info, 0, name, e)
    call expect('key', name == 'key')
    call MPI_Info_get(info, 'key', len(name), name, found, e)
    call expect('value', found .and. name == 'two words')
    short = 'kept'
    call MPI_Info_get(info, 'other', len(short), short, found, e)
    call expect('no value', .not. found)
    length = len(short)
    call MPI_Info_get_string(info, 'key', length, short, found, e)
    call expect('part of a value', found .and. short == 'two word')
  end subroutine

  subroutine requests()
    integer :: r(3), status(MPI_STATUS_SIZE), statuses(MPI_STATUS_SIZE, 3), at(3), which, count
    integer, volatile :: got(2)
    character(len=MPI_MAX_LIBRARY_VERSION_STRING) :: version
    r = MPI_REQUEST_NULL
    call MPI_Waitany(3, r, which, status, e)
    ! MPICH 4.0 adds 1 to it.
    call MPI_Get_library_version(version, count, e)
    call expect('no index', which == MPI_UNDEFINED .or. version(:5) == 'MPICH')
    call MPI_Irecv(got, 2, MPI_INTEGER, rank, MPI_ANY_TAG, world, r(3), e)
    call MPI_Send([4, 5], 2, MPI_INTEGER, rank, 6, world, e)
    call MPI_Waitany(3, r, which, status, e)
    call MPI_Get_count(status, MPI_INTEGER, count, e)
    call expect('index', which == 3 .and. all(got == [4, 5]))
    call expect('status', status(MPI_SOURCE) == rank .and. status(MPI_TAG) == 6 .and. count == 2)
    call MPI_Irecv(got, 2, MPI_INTEGER, rank, 9, world, r(2), e)
    call MPI_Send(rank, 1, MPI_INTEGER, rank, 9, world, e)
    call MPI_Waitsome(3, r, count, at, statuses, e)
    call expect('indices', count == 1 .and. at(1) == 2 .and. statuses(MPI_TAG, 1) == 9)
  end subroutine

  subroutine topologies()
    integer :: comm, lengths(2), place(2), in, out
    logical :: periodic(2), weighted
    call MPI_Cart_create(world, 2, [n, 1], [.true., .false.], .false., comm, e)
    call MPI_Cart_get(comm, 2, lengths, periodic, place, e)
    call expect('logicals', all(periodic .eqv. [.true., .false.]))
    call MPI_Dist_graph_create_adjacent(world, 1, [rank], MPI_UNWEIGHTED, 1, [rank], MPI_UNWEIGHTED, &
                                        MPI_INFO_NULL, .false., comm, e)
    call MPI_Dist_graph_neighbors_count(comm, in, out, weighted, e)
    call expect('unweighted', .not. weighted)
  end subroutine

  subroutine add_state(comm, key, state, value, copy, keep, ierror)
    integer :: comm, key, ierror
    integer(wide) :: state, value, copy
    logical :: keep
    copy = value + state
    keep = comm == world .and. key /= MPI_KEYVAL_INVALID
    ierror = MPI_SUCCESS
  end subroutine

  subroutine note_deletion(comm, key, value, state, ierror)
    integer :: comm, key, ierror
    integer(wide) :: value, state
    deleted = value - state
    ierror = MPI_SUCCESS
  end subroutine

  subroutine attributes()
    integer :: key, comm
    integer(wide) :: value
    logical :: found
    call MPI_Comm_create_keyval(add_state, note_deletion, key, large, e)
    call MPI_Comm_set_attr(world, key, -3_wide, e)
    call MPI_Comm_dup(world, comm, e)
    call MPI_Comm_get_attr(comm, key, value, found, e)
    call expect('copied', found .and. value == large - 3)
    call MPI_Comm_free(comm, e)
    call expect('deleted', deleted == -3)
    call MPI_Comm_get_attr(world, MPI_IO, value, found, e)
    call expect('predefined', found .and. value == MPI_ANY_SOURCE)
  end subroutine

  subroutine bitwise_or(left, right, count, datatype)
    integer :: count, datatype, left(count), right(count)
    if (datatype == MPI_INTEGER) right = ior(left, right)
  end subroutine

  subroutine hear(object, code)
    integer :: object, code, ierror
    call MPI_Error_class(code, heard, ierror)
    if (object /= world) heard = -1
  end subroutine

  subroutine query(state, status, ierror)
    integer(wide) :: state
    integer :: status(MPI_STATUS_SIZE), ierror
    status(MPI_TAG) = int(state - large)
    call MPI_Status_set_cancelled(status, .false., ierror)
  end subroutine

  subroutine release(state, ierror)
    integer(wide) :: state
    integer :: ierror
    deleted = state
    ierror = MPI_SUCCESS
  end subroutine

  subroutine cancel(state, is_complete, ierror)
    integer(wide) :: state
    logical :: is_complete
    integer :: ierror
    ierror = merge(MPI_SUCCESS, MPI_ERR_OTHER, is_complete)
  end subroutine

  subroutine callbacks()
    integer :: op, bits, handler, request, status(MPI_STATUS_SIZE)
    integer(wide), save :: state = large + 12
    call MPI_Op_create(bitwise_or, .true., op, e)
    call MPI_Allreduce(2**rank, bits, 1, MPI_INTEGER, op, world, e)
    call expect('operation', bits == 2**n - 1)
    call MPI_Comm_create_errhandler(hear, handler, e)
    call MPI_Comm_set_errhandler(world, handler, e)
    call MPI_Send(bits, 1, MPI_INTEGER, n, 0, world, e)
    call expect('handler', heard == MPI_ERR_RANK .and. e /= MPI_SUCCESS)
    call MPI_Comm_set_errhandler(world, MPI_ERRORS_ARE_FATAL, e)
    call MPI_Grequest_start(query, release, cancel, state, request, e)
    call MPI_Grequest_complete(request, e)
    call MPI_Wait(request, status, e)
    call expect('generalized', status(MPI_TAG) == 12 .and. deleted == state)
  end subroutine

  subroutine windows()
    use, intrinsic :: iso_c_binding
    integer :: win, bytes
    integer(wide) :: address, value
    integer, pointer, volatile :: cells(:)
    type(c_ptr) :: base
    logical :: found
    call MPI_Sizeof(1d0, bytes, e)
    call expect('sizeof', bytes == 8)
    call expect('handle types', MPI_Comm(world) == MPI_Comm(world) .and. MPI_Op(MPI_SUM) /= MPI_Op(MPI_MAX) &
                .and. .not. MPI_Win(1) == MPI_Win(2))
    call MPI_Win_allocate(64_wide, 4, MPI_INFO_NULL, world, address, win, e)
    call c_f_pointer(transfer(address, base), cells, [2])
    call MPI_Win_get_attr(win, MPI_WIN_BASE, value, found, e)
    call expect('base', found .and. value == address)
    call MPI_Win_get_attr(win, MPI_WIN_SIZE, value, found, e)
    call expect('size', found .and. value == 64)
    call MPI_Win_get_attr(win, MPI_WIN_DISP_UNIT, value, found, e)
    call expect('unit', found .and. value == 4)
    call MPI_Win_fence(0, win, e)
    call MPI_Put(rank, 1, MPI_INTEGER, mod(rank + 1, n), 1_wide, 1, MPI_INTEGER, win, e)
    call MPI_Win_fence(0, win, e)
    call expect('put', cells(2) == mod(rank + n - 1, n))
    call MPI_Win_free(win, e)
  end subroutine

  subroutine files()
    integer, parameter :: mode = MPI_MODE_CREATE + MPI_MODE_RDWR + MPI_MODE_DELETE_ON_CLOSE
    integer(MPI_OFFSET_KIND) :: start
    integer :: file, etype, filetype, got
    character(len=MPI_MAX_DATAREP_STRING) :: representation
    logical :: exists
    call MPI_File_open(world, 'numbers   ', mode, MPI_INFO_NULL, file, e)
    inquire (file='numbers', exist=exists)
    call expect('file name', e == MPI_SUCCESS .and. exists)
    start = 16
    call MPI_File_set_view(file, start, MPI_INTEGER, MPI_INTEGER, 'native ', MPI_INFO_NULL, e)
    call MPI_File_get_view(file, start, etype, filetype, representation, e)
    call expect('view', start == 16 .and. representation == 'native')
    start = rank
    call MPI_File_write_at_all(file, start, rank + 70, 1, MPI_INTEGER, MPI_STATUS_IGNORE, e)
    call MPI_File_read_at_all(file, start, got, 1, MPI_INTEGER, MPI_STATUS_IGNORE, e)
    call MPI_File_close(file, e)
    call expect('file', got == rank + 70 .and. file == MPI_FILE_NULL)
  end subroutine
end module

program main
  use cases
  implicit none
  integer :: provided
  call MPI_Init_thread(MPI_THREAD_FUNNELED, provided, e)
  call expect('threads', provided >= MPI_THREAD_FUNNELED)
  call MPI_Comm_rank(world, rank, e)
  call MPI_Comm_size(world, n, e)
  call strings()
  call requests()
  call topologies()
  call attributes()
  call callbacks()
  call windows()
  call files()
  call finish()
end program
