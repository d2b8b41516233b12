/* What a program's own loops get from its heap. Prints one rate; higher is better.
 *
 *   compute triad  SIZE   GB/s of a[i] = b[i] + k * c[i], on three arrays of SIZE bytes
 *   compute random SIZE   million updates/s at random places of an array
 *   compute chase  SIZE   million loads/s, each at a random place that the last one gave
 *   compute first  SIZE   GB/s of filling a block once
 *   compute refill SIZE   GB/s of a loop of malloc, filling and free
 *   compute malloc SIZE   million pairs of malloc and free a second
 *
 * Like a solver, it calls MPI between rounds. A third argument gives seconds of warming up.
 */
#include <mpi.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { STEPS = 1 << 20 };
static const double SECONDS = 0.2;

static size_t size;
static double *a, *b, *c;
static uint64_t state = 1;
static void *volatile block;

static uint64_t next(void) { return (state = state * 6364136223846793005u + 1) >> 32; }
static void *filled(void) { return block = memset(malloc(size), 0x3f, size); }

static double triad(void) {
    if (!a) a = filled(), b = filled(), c = filled();
    for (size_t i = 0; i < size / 8; i++) a[i] = b[i] + 3 * c[i];
    return 3e-9 * size;
}

static double random_updates(void) {
    if (!a) a = filled();
    for (int i = 0; i < STEPS; i++) a[next() * (size / 8) >> 32] += 1;
    return 1e-6 * STEPS;
}

static double chase(void) {
    if (!a) a = filled();
    for (int i = 0; i < STEPS / 16; i++) state += ((uint64_t *)a)[next() * (size / 8) >> 32];
    return 1e-6 * STEPS / 16;
}

static double first(void) { return filled(), 1e-9 * size; }
static double refill(void) { return free(filled()), 1e-9 * size; }

static double pairs(void) {
    for (int i = 0; i < STEPS / 16; i++) free(block = malloc(size));
    return 1e-6 * STEPS / 16;
}

static const struct { const char *name; double (*round)(void); } JOBS[] = {
    {"triad", triad}, {"random", random_updates}, {"chase", chase},
    {"first", first}, {"refill", refill},         {"malloc", pairs},
};

static double rate(double (*round)(void), double seconds) {
    double start = MPI_Wtime(), work = 0;
    do {
        int has_message;
        work += round();
        MPI_Iprobe(MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, &has_message, MPI_STATUS_IGNORE);
    } while (MPI_Wtime() < start + seconds);
    return work / (MPI_Wtime() - start);
}

int main(int argc, char **argv) {
    size_t job = 0, jobs = sizeof JOBS / sizeof *JOBS;
    while (argc > 2 && job < jobs && strcmp(JOBS[job].name, argv[1])) job++;
    if (argc < 3 || job == jobs) return fputs("usage: compute JOB SIZE [SECONDS]\n", stderr), 2;
    size = strtoul(argv[2], NULL, 0);
    MPI_Init(&argc, &argv);
    rate(JOBS[job].round, argc > 3 ? atof(argv[3]) : 0);
    printf("%.6g\n", rate(JOBS[job].round, SECONDS));
    return MPI_Finalize();
}
