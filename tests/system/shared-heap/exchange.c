/* Prints how many ranks mapped the malloc block that their neighbour sent. */
#include "maps.h"
#include <mpi.h>

int main(void) {
    char *early = memset(malloc(MIB), 7, MIB), *late, *special;
    int rank, ranks, mapped;
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    int above = (rank + 1) % ranks, below = (rank + ranks - 1) % ranks;
    unsigned long inode = find_segment(early, 0);
    /* With one allocator in the process, they come from one segment. */
    MPI_Alloc_mem(MIB, MPI_INFO_NULL, &special);
    CHECK(!inode || find_segment(special, 0) == inode);
    MPI_Free_mem(special);

    late = calloc(1, MIB);
    MPI_Sendrecv(early, MIB, MPI_BYTE, above, 0, late, MIB, MPI_BYTE, below, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Sendrecv_replace(&inode, 1, MPI_UNSIGNED_LONG, above, 0, below, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    mapped = inode && find_segment(NULL, inode);
    MPI_Allreduce(MPI_IN_PLACE, &mapped, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    MPI_Finalize();

    late = realloc(late, 3 * MIB);
    CHECK(!memcmp(early, late, MIB) && is_device(late) == is_device(early));
    free(early), free(late);
    if (rank == 0) printf("%d mapped\n", mapped);
}
