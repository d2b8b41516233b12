/* C starts MPI, and shares attributes and statuses with the Fortran of mixed.f90. */
#include <assert.h>
#include <mpi.h>

void in_fortran_(int *from_c, int *from_fortran, MPI_Aint *address), finish_(void);

int is_ignored(MPI_Fint *status) { return status == MPI_F_STATUS_IGNORE; }

int main(void) {
    int from_c, from_fortran, found;
    MPI_Aint address = (MPI_Aint)&found, *value;
    MPI_Init(0, 0);
    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, MPI_COMM_NULL_DELETE_FN, &from_c, 0);
    MPI_Comm_set_attr(MPI_COMM_WORLD, from_c, &found);
    in_fortran_(&from_c, &from_fortran, &address);
    MPI_Comm_get_attr(MPI_COMM_WORLD, from_fortran, &value, &found);
    assert(found && *value == -42);
    /* Fortran's MPI_COMM_DUP_FN copies a pointer of C's as it is. */
    MPI_Comm copy;
    MPI_Comm_set_attr(MPI_COMM_WORLD, from_fortran, &address);
    MPI_Comm_dup(MPI_COMM_WORLD, &copy);
    MPI_Comm_get_attr(copy, from_fortran, &value, &found);
    assert(found && value == &address);
    finish_();
}
