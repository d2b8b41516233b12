/* Parallel I/O on one file in the page cache, which is made in $TMPDIR. Prints GB/s for all ranks.
 *
 *   files SHAPE SIZE write|read [all]     SIZE is a rank's bytes in one call, and `all` is collective
 *
 *   block      each rank's bytes lie side by side, after those of the rank below
 *   a number   the ranks take turns with pieces of that many bytes
 *   cube       a cube of doubles that is cut along its rows. In memory it has a layer of ghost cells
 *
 * Calls go on through the file's first 64 MiB, and then start again.
 */
#define SECONDS 0.05
#include "timing.h"
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define FILE_BYTES (64 << 20)

static int rank, ranks, size, count, writes, is_collective;
static MPI_File file;
static MPI_Datatype in_memory = MPI_BYTE;
static MPI_Offset step;
static long places;
static char *data;

static void call(long round) {
    static long calls;
    MPI_Offset at = calls++ % places * step;
    MPI_Status *none = MPI_STATUS_IGNORE;
    (void)round;
    if (writes && is_collective) MPI_File_write_at_all(file, at, data, count, in_memory, none);
    else if (writes) MPI_File_write_at(file, at, data, count, in_memory, none);
    else if (is_collective) MPI_File_read_at_all(file, at, data, count, in_memory, none);
    else MPI_File_read_at(file, at, data, count, in_memory, none);
}

/* Sets the view, and returns the bytes that one call's data spans in memory. */
static size_t set_view(const char *shape) {
    MPI_Datatype in_file = MPI_BYTE, pieces;
    MPI_Offset displacement = 0;
    size_t room = size;
    int piece = atoi(shape), side = 1;
    step = count = size;
    if (!strcmp(shape, "block")) {
        displacement = (MPI_Offset)rank * size, step *= ranks;
    } else if (!strcmp(shape, "cube")) {
        while (8L * (side + 1) * (side + 1) * (side + 1) <= size) side++;
        int part[] = {side, side, side}, padded[] = {side + 2, side + 2, side + 2};
        MPI_Type_create_subarray(3, (int[]){side, side, side * ranks}, part, (int[]){0, 0, side * rank},
                                 MPI_ORDER_C, MPI_DOUBLE, &in_file);
        MPI_Type_create_subarray(3, padded, part, (int[]){1, 1, 1}, MPI_ORDER_C, MPI_DOUBLE, &in_memory);
        MPI_Type_commit(&in_file), MPI_Type_commit(&in_memory);
        step = size = 8 * side * side * side, count = 1, room = 8L * padded[0] * padded[1] * padded[2];
    } else if (piece > 0 && size % piece == 0) {
        MPI_Type_vector(size / piece, piece, piece * ranks, MPI_BYTE, &pieces);
        MPI_Type_create_resized(pieces, 0, (MPI_Aint)size * ranks, &in_file);
        MPI_Type_commit(&in_file), MPI_Type_free(&pieces);
        displacement = rank * piece;
    } else {
        fprintf(stderr, "files: no shape %s of %d bytes\n", shape, size), MPI_Abort(MPI_COMM_WORLD, 2);
    }
    MPI_File_set_view(file, displacement, MPI_BYTE, in_file, "native", MPI_INFO_NULL);
    if (in_file != MPI_BYTE) MPI_Type_free(&in_file);
    return room;
}

/* Every page exists before the clock starts. Plain writes make them alike for every library. */
static void fill(const char *path, long bytes) {
    static char ones[1 << 20];
    FILE *stream = fopen(path, "wx");
    memset(ones, 1, sizeof ones);
    for (long done = 0; done < bytes; done += sizeof ones)
        if (!stream || fwrite(ones, sizeof ones, 1, stream) != 1) perror(path), MPI_Abort(MPI_COMM_WORLD, 1);
    fclose(stream);
}

int main(int argc, char **argv) {
    if (argc < 4 || (size = atoi(argv[2])) < 8) return fputs("usage: files SHAPE SIZE write|read [all]\n", stderr), 2;
    writes = !strcmp(argv[3], "write"), is_collective = argc > 4;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank), MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    places = FILE_BYTES / size / ranks ?: 1;

    char directory[4096], path[4200];
    snprintf(directory, sizeof directory, "%s/files.XXXXXX", getenv("TMPDIR") ?: "/tmp");
    if (rank == 0 && !mkdtemp(directory)) perror(directory), MPI_Abort(MPI_COMM_WORLD, 1);
    MPI_Bcast(directory, sizeof directory, MPI_CHAR, 0, MPI_COMM_WORLD);
    snprintf(path, sizeof path, "%s/data", directory);
    if (rank == 0) fill(path, places * size * ranks);
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_File_set_errhandler(MPI_FILE_NULL, MPI_ERRORS_ARE_FATAL);
    MPI_File_open(MPI_COMM_WORLD, path, MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE, MPI_INFO_NULL, &file);

    size_t room = set_view(argv[1]);
    data = memset(malloc(room), 0x3f, room);
    double rate = rounds_a_second(call);
    if (rank == 0) printf("%.6g\n", rate * size * ranks / 1e9);
    MPI_File_close(&file);
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 0) remove(directory);
    if (in_memory != MPI_BYTE) MPI_Type_free(&in_memory);
    return MPI_Finalize();
}
