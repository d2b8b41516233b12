/* Rank 0 finalizes before the others begin their first collective, which reads from its store.
 * It runs no exit handlers. With an argument, a rank never finalizes. */
#include <mpi.h>
#include <unistd.h>

int main(int argc, char **argv)
{
    int rank, value;

    MPI_Init(&argc, &argv);
    if (argc > 1)
        pause();
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    value = rank == 0 ? 42 : 0;
    if (rank > 0)
        sleep(1);
    MPI_Bcast(&value, 1, MPI_INT, 0, MPI_COMM_WORLD);
    MPI_Finalize();
    _exit(value != 42);
}
