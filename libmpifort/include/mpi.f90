! The module mpi. Each compiler has its own format for modules, so devmpi fc compiles this for the
! one that is in use. It holds only declarations, and there is no object file to link.
module mpi
use, intrinsic :: iso_c_binding, only: c_int, c_ptr
implicit none
private :: c_int, c_ptr

@HEADER@

@HANDLES@

type, bind(c) :: MPI_Status
  integer(c_int) :: private_length(2), MPI_SOURCE, MPI_TAG, MPI_ERROR
end type

interface MPI_Sizeof
@SIZEOF@
end interface

interface
  subroutine MPI_F_sync_reg(buf)
    !GCC$ ATTRIBUTES NO_ARG_CHECK :: buf
    !DEC$ ATTRIBUTES NO_ARG_CHECK :: buf
    !DIR$ IGNORE_TKR buf
    integer :: buf(*)
  end subroutine
  subroutine MPI_Pcontrol(level)
    integer :: level
  end subroutine
  subroutine PMPI_Pcontrol(level)
    integer :: level
  end subroutine
end interface

@INTERFACES@
end module
