! Counts the checks of a program, which stops at the first that fails.
subroutine expect(what, holds)
  implicit none
  character(len=*) :: what
  logical :: holds
  integer :: checks
  common /counted/ checks
  if (.not. holds) then
    print *, 'wrong: ', what
    error stop
  end if
  checks = checks + 1
end subroutine

subroutine finish()
  implicit none
  integer :: checks, ierror
  common /counted/ checks
  call MPI_Finalize(ierror)
  print '(i0, a)', checks, ' checks'
end subroutine
