subroutine in_fortran(from_c, from_fortran, address)
  use mpi
  implicit none
  interface
    integer function is_ignored(status) bind(c)
      integer :: status(*)
    end function
  end interface
  integer :: from_c, from_fortran, total, n, e, status(MPI_STATUS_SIZE)
  integer(MPI_ADDRESS_KIND) :: address, value
  logical :: found
  total = 1
  call MPI_Allreduce(MPI_IN_PLACE, total, 1, MPI_INTEGER, MPI_SUM, MPI_COMM_WORLD, e)
  call MPI_Comm_size(MPI_COMM_WORLD, n, e)
  call expect('in place', total == n)
  call expect('ignored', is_ignored(MPI_STATUS_IGNORE) == 1 .and. is_ignored(status) == 0)
  call MPI_Comm_get_attr(MPI_COMM_WORLD, from_c, value, found, e)
  call expect('pointer', found .and. value == address)
  call MPI_Comm_create_keyval(MPI_COMM_DUP_FN, MPI_COMM_NULL_DELETE_FN, from_fortran, value, e)
  call MPI_Comm_set_attr(MPI_COMM_WORLD, from_fortran, -42_MPI_ADDRESS_KIND, e)
end subroutine
