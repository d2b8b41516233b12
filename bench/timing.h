/* The timing loop of the MPI benchmarks. */
#include <mpi.h>

#ifndef SECONDS
#define SECONDS 0.15
#endif

/* Calls `round` with 0, 1, 2 and so on, on every rank. The batch doubles until it lasts long enough,
 * and the shorter ones are the warm-up. */
static inline double rounds_a_second(void (*round)(long)) {
    double took = 0;
    long rounds = 1;
    while (took < SECONDS || rounds < 4) {
        rounds *= 2;
        MPI_Barrier(MPI_COMM_WORLD);
        double start = MPI_Wtime();
        for (long i = 0; i < rounds; i++) round(i);
        MPI_Barrier(MPI_COMM_WORLD);
        took = MPI_Wtime() - start;
        MPI_Bcast(&took, 1, MPI_DOUBLE, 0, MPI_COMM_WORLD);
    }
    return rounds / took;
}
