/* Prints, for each collective, the ranks that sent TCP segments during some calls of it. */
#include <linux/tcp.h>
#include <mpi.h>
#include <netinet/in.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>

#define WORLD MPI_COMM_WORLD
enum { CALLS = 18, MAX_DESCRIPTORS = 1024 };

static int rank, ranks;

/* Those that carried data. */
static long segments_sent(void) {
    long segments = 0;
    for (int descriptor = 0; descriptor < MAX_DESCRIPTORS; descriptor++) {
        struct tcp_info info;
        socklen_t length = sizeof info;
        if (!getsockopt(descriptor, IPPROTO_TCP, TCP_INFO, &info, &length))
            segments += info.tcpi_data_segs_out;
    }
    return segments;
}

/* The barriers keep many calls out of one segment, and the next collective out of this count. */
#define COUNT(Name, ...)                                                                           \
    do {                                                                                           \
        long segments = -segments_sent(), all[ranks];                                              \
        for (int i = 0; i < CALLS; i++) MPI_##Name(__VA_ARGS__), MPI_Barrier(WORLD);               \
        segments += segments_sent();                                                               \
        MPI_Gather(&segments, 1, MPI_LONG, all, 1, MPI_LONG, 0, WORLD);                            \
        MPI_Barrier(WORLD);                                                                        \
        if (rank) break;                                                                           \
        printf(#Name);                                                                             \
        for (int r = 0; r < ranks; r++)                                                            \
            if (all[r]) printf(" %d", r);                                                          \
        puts("");                                                                                  \
    } while (0)

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &ranks);
    int count = atoi(argv[1]);
    int *in = calloc(count * ranks, sizeof *in), *out = calloc(count * ranks, sizeof *out);
    /* In the first collective, the ranks tell each other where they are. */
    MPI_Barrier(WORLD), MPI_Barrier(WORLD);
    COUNT(Barrier, WORLD);
    COUNT(Bcast, in, count, MPI_INT, i % ranks, WORLD);
    COUNT(Reduce, in, out, count, MPI_INT, MPI_SUM, i % ranks, WORLD);
    COUNT(Allreduce, in, out, count, MPI_INT, MPI_SUM, WORLD);
    COUNT(Reduce_scatter_block, in, out, count, MPI_INT, MPI_SUM, WORLD);
    COUNT(Gather, in, count, MPI_INT, out, count, MPI_INT, 0, WORLD);
    COUNT(Scatter, in, count, MPI_INT, out, count, MPI_INT, 0, WORLD);
    COUNT(Allgather, in, count, MPI_INT, out, count, MPI_INT, WORLD);
    COUNT(Scan, in, out, count, MPI_INT, MPI_SUM, WORLD);
    /* Last, since a segment that its ranks send late would count for the next call. */
    COUNT(Alltoall, in, count, MPI_INT, out, count, MPI_INT, WORLD);
    return MPI_Finalize();
}
