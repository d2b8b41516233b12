program main
  use mpi
  implicit none
  integer :: e
  call MPI_Init(e)
  open (10, file='log')
  write (10, *) 'last words'
  print *, 'last words'
  if (command_argument_count() > 0) write (10, *) abort_job()
  e = abort_job()
contains
  integer function abort_job() result(ierror)
    call MPI_Abort(MPI_COMM_WORLD, 3, ierror)
  end function
end program
