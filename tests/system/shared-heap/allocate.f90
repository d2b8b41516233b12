! Prints whether an allocated array is device memory, and whether it is after it has grown.
program grow
    use iso_c_binding
    implicit none
    interface
        integer(c_int) function is_device(array) bind(c)
            import
            real(c_double) :: array(*)
        end function
    end interface
    real(c_double), allocatable :: array(:)
    integer :: before

    allocate (array(100000), source=2d0)
    before = is_device(array)
    array = [array, array + 1]
    if (sum(array) /= 500000) error stop
    print '(i0, 1x, i0)', before, is_device(array)
    deallocate (array)
end program
