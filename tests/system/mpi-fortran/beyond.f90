! What Debian's MPICH cannot confirm: conversions for files, sessions, and calls that we refuse.
module conversions
  use mpi
  implicit none
contains
  subroutine add_state(user, datatype, count, file, position, state, ierror)
    integer :: user(*), datatype, count, file(count), ierror
    integer(MPI_OFFSET_KIND) :: position
    integer(MPI_ADDRESS_KIND) :: state
    file = user(position + 1:position + count) + int(state)
    ierror = merge(MPI_SUCCESS, MPI_ERR_TYPE, datatype == MPI_INTEGER)
  end subroutine

  subroutine four_bytes(datatype, extent, state, ierror)
    integer :: datatype, ierror
    integer(MPI_ADDRESS_KIND) :: extent, state
    extent = 4
    ierror = merge(MPI_SUCCESS, MPI_ERR_TYPE, datatype == MPI_INTEGER .and. state == 100)
  end subroutine
end module

program main
  use conversions
  implicit none
  integer, parameter :: mode = MPI_MODE_CREATE + MPI_MODE_RDWR + MPI_MODE_DELETE_ON_CLOSE
  integer(MPI_OFFSET_KIND), parameter :: start = 0
  integer :: e, file, rank, got(2), session, length, comm, class, halved
  character(len=20) :: name
  call MPI_Init(e)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, e)
  call MPI_Register_datarep('more', MPI_CONVERSION_FN_NULL, add_state, four_bytes, 100_MPI_ADDRESS_KIND, e)
  call MPI_File_open(MPI_COMM_SELF, 'more' // achar(48 + rank), mode, MPI_INFO_NULL, file, e)
  call MPI_File_set_view(file, start, MPI_INTEGER, MPI_INTEGER, 'more', MPI_INFO_NULL, e)
  call MPI_File_write_at(file, start, [1, 2], 2, MPI_INTEGER, MPI_STATUS_IGNORE, e)
  call MPI_File_read_at(file, start, got, 2, MPI_INTEGER, MPI_STATUS_IGNORE, e)
  call MPI_File_close(file, e)
  call expect('converted', all(got == [101, 102]))

  call MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, session, e)
  name = 'kept'
  length = 0
  call MPI_Session_get_nth_pset(session, MPI_INFO_NULL, 0, length, name, e)
  call expect('only the length', length == 11 .and. name == 'kept')
  call MPI_Session_get_nth_pset(session, MPI_INFO_NULL, 0, length, name, e)
  call expect('process set', name == 'mpi://WORLD')
  call MPI_Session_finalize(session, e)

  call MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN, e)
  call MPI_Comm_spawn('true', MPI_ARGV_NULL, 1, MPI_INFO_NULL, 0, MPI_COMM_WORLD, comm, MPI_ERRCODES_IGNORE, e)
  call MPI_Error_class(e, class, length)
  call expect('no spawning', class == MPI_ERR_UNSUPPORTED_OPERATION)

  call MPI_Address(got, length, e)
  call MPI_Type_hindexed(1, [2], [length], MPI_INTEGER, halved, e)
  call MPI_Type_commit(halved, e)
  call MPI_Bcast(MPI_BOTTOM, 1, halved, 0, MPI_COMM_WORLD, e)
  call MPI_Error_class(e, class, length)
  call expect('half an address', class == MPI_ERR_BUFFER)
  call finish()
end program
