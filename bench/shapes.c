/* Ping-pong of derived datatypes. For each SHAPE and packed SIZE it prints million messages a second.
 *
 *   a number    a vector of blocks of that many bytes, with gaps of the same length
 *   rows        the face of a cube of doubles that is made of rows, with a layer of ghost cells
 *   column      the face that is made of single doubles
 *   picked      single doubles, a random third of an array
 *   indexed     blocks of 1 to 8 doubles, with gaps of 1 to 8
 *   structs     an array of small structs with padding
 *   particles   three members of each of an array of large structs
 */
#include "timing.h"
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static MPI_Datatype face(int size, int thin_axis) {
    int side = 1;
    while (8 * (side + 1) * (side + 1) <= size) side++;
    int sizes[] = {side + 2, side + 2, side + 2}, part[] = {side, side, side};
    part[thin_axis] = 1;
    MPI_Datatype type;
    MPI_Type_create_subarray(3, sizes, part, (int[]){1, 1, 1}, MPI_ORDER_C, MPI_DOUBLE, &type);
    return type;
}

static MPI_Datatype indexed(int size, int longest, int widest_gap) {
    int *lengths = malloc(size), *at = malloc(size), count = 0, end = 0;
    srand(1);
    for (int doubles = 0; doubles < size / 8; doubles += lengths[count++]) {
        lengths[count] = 1 + rand() % longest;
        at[count] = end + 1 + rand() % widest_gap;
        end = at[count] + lengths[count];
    }
    MPI_Datatype type;
    MPI_Type_indexed(count, lengths, at, MPI_DOUBLE, &type);
    free(lengths), free(at);
    return type;
}

static MPI_Datatype structs(int size, int *lengths, MPI_Aint *at, MPI_Aint extent) {
    MPI_Datatype members[] = {MPI_INT, MPI_DOUBLE, MPI_FLOAT}, bare, one, type;
    int bytes;
    MPI_Type_create_struct(3, lengths, at, members, &bare);
    MPI_Type_create_resized(bare, 0, extent, &one);
    MPI_Type_size(one, &bytes);
    MPI_Type_contiguous(size / bytes, one, &type);
    MPI_Type_free(&bare), MPI_Type_free(&one);
    return type;
}

static MPI_Datatype make(const char *shape, int size) {
    if (!strcmp(shape, "rows")) return face(size, 1);
    if (!strcmp(shape, "column")) return face(size, 2);
    if (!strcmp(shape, "picked")) return indexed(size, 1, 3);
    if (!strcmp(shape, "indexed")) return indexed(size, 8, 8);
    if (!strcmp(shape, "structs")) return structs(size, (int[]){1, 1, 1}, (MPI_Aint[]){0, 8, 16}, 24);
    if (!strcmp(shape, "particles"))
        return structs(size, (int[]){1, 3, 3}, (MPI_Aint[]){0, 8, 80}, 120);
    int block = atoi(shape);
    if (block < 1) fprintf(stderr, "shapes: no shape named %s\n", shape), MPI_Abort(MPI_COMM_WORLD, 2);
    MPI_Datatype type;
    MPI_Type_vector(size / block, block, 2 * block, MPI_BYTE, &type);
    return type;
}

static int rank;
static MPI_Datatype timed;
static char *out, *in;

static void one_way(long round) {
    if (rank == round % 2) MPI_Send(out, 1, timed, !rank, 0, MPI_COMM_WORLD);
    else MPI_Recv(in, 1, timed, !rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

static double messages_a_second(void) {
    MPI_Aint lower, extent;
    MPI_Type_get_extent(timed, &lower, &extent);
    size_t room = lower + extent;
    out = memset(malloc(room), 0x3f, room), in = memset(malloc(room), 0x40, room);
    double rate = rounds_a_second(one_way);
    free(out), free(in);
    return rate;
}

int main(int argc, char **argv) {
    if (argc < 3 || argc % 2 == 0) return fputs("usage: shapes SHAPE SIZE...\n", stderr), 2;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    for (int i = 1; i < argc; i += 2) {
        timed = make(argv[i], atoi(argv[i + 1]));
        MPI_Type_commit(&timed);
        double rate = messages_a_second();
        if (rank == 0) printf("%.6g\n", rate / 1e6);
        MPI_Type_free(&timed);
    }
    return MPI_Finalize();
}
