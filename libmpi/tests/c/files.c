/* Files. The first argument is a directory that all ranks share, and the others choose
 * a scenario: limit, full, sync, failed-sync, kill-in-writes SEED, or kill-in-others SEED. */
#define _GNU_SOURCE
#include "check.h"
#include <dirent.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/time.h>
#include <unistd.h>

#define OK(call) FAILS(call, MPI_SUCCESS)
#define NONE MPI_INFO_NULL
#define SCRATCH (MPI_MODE_CREATE | MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE)

static MPI_File file;
static MPI_Status status;

static void open_file(int amode, const char *buffering, const char *window, const char *nodes) {
    MPI_Info info;
    MPI_Info_create(&info);
    MPI_Info_set(info, "collective_buffering", buffering);
    MPI_Info_set(info, "cb_buffer_size", window), MPI_Info_set(info, "cb_nodes", nodes);
    OK(MPI_File_open(WORLD, "data", amode, info, &file));
    MPI_Info_free(&info);
}

static void open_plainly(int amode) {
    OK(MPI_File_open(WORLD, "data", amode, NONE, &file));
}

static void view(MPI_Offset displacement, MPI_Datatype etype, MPI_Datatype filetype, const char *name) {
    if (filetype != etype) MPI_Type_commit(&filetype);
    OK(MPI_File_set_view(file, displacement, etype, filetype, name, NONE));
    if (filetype != etype) MPI_Type_free(&filetype);
}

static MPI_Datatype spaced(MPI_Datatype type, MPI_Aint extent) {
    MPI_Type_create_resized(type, 0, extent, &type), MPI_Type_commit(&type);
    return type;
}

/* The ranks take turns with one `int` each. */
static void view_in_turns(void) {
    view(4 * rank, MPI_INT, spaced(MPI_INT, 4 * ranks), "native");
}

/* Reads the file without MPI, once all have written. Returns its length, up to `room`. */
static long contents(void *bytes, long room) {
    MPI_Barrier(WORLD);
    FILE *stream = fopen("data", "r");
    long length = fread(bytes, 1, room, stream);
    fclose(stream), MPI_Barrier(WORLD);
    return length;
}

static MPI_Offset asked(int (*ask)(MPI_File, MPI_Offset *)) {
    MPI_Offset answer;
    OK(ask(file, &answer));
    return answer;
}

/* Each kind of call that takes an offset, in the order alone, all, started alone, started all, split. */
static void transfer(int way, int writes, MPI_Offset at, void *data, int count, MPI_Datatype type) {
    MPI_Request request;
#define EITHER(before, after, ...) OK((writes ? before##write##after(__VA_ARGS__) : before##read##after(__VA_ARGS__)))
    if (way == 0) EITHER(MPI_File_, _at, file, at, data, count, type, &status);
    if (way == 1) EITHER(MPI_File_, _at_all, file, at, data, count, type, &status);
    if (way == 2) EITHER(MPI_File_i, _at, file, at, data, count, type, &request);
    if (way == 3) EITHER(MPI_File_i, _at_all, file, at, data, count, type, &request);
    if (way == 2 || way == 3) OK(MPI_Wait(&request, &status));
    if (way == 4) EITHER(MPI_File_, _at_all_begin, file, at, data, count, type);
    if (way == 4) EITHER(MPI_File_, _at_all_end, file, data, &status);
}

/* Random views with gaps that belong to nobody, against a model of the file. */
static void random_views(void) {
    enum { MOST = 100000 };
    const char *bufferings[] = {"true", "automatic", "false"}, *windows[] = {"1001", "4096", "1048576"};
    int *model = numbers(MOST, 0), *found = numbers(MOST, 0), *places = numbers(MOST, 0), *data = numbers(2 * MOST, 0);
    for (int round = 0; round < 40; round++) {
        int tile = 1 + random_below(300), tiles = 1 + random_below(round % 10 ? 30 : 300), total = tile * tiles;
        int longest = 1 + random_below(round % 3 ? 4 : 100), owners = ranks + random_below(2), is_regular = random_below(2);
        int mine = 0, at[300], step = 1 + random_below(2), skip = random_below(2), old = random_below(total + 1);
        for (int i = 0, turn = 0; i < tile; turn++) {
            int owner = is_regular ? turn % owners : random_below(owners);
            for (int left = is_regular ? longest : 1 + random_below(longest); left-- && i < tile; i++) {
                if (owner == rank) at[mine++] = i;
                for (int place = i; place < total; place += tile)
                    found[place] = owner < ranks && place >= skip * tile;
            }
        }
        int count = mine * (tiles - skip), length = old;
        for (int i = 0; i < total; i++) model[i] = i < old ? -i : 0;
        open_file(SCRATCH, bufferings[random_below(3)], windows[random_below(3)], random_below(2) ? "2" : "99");
        OK(MPI_File_write_all(file, model, rank ? 0 : old, MPI_INT, &status));
        for (int i = 0; i < total; i++)
            if (found[i]) model[i] = i + 1, length = i < length ? length : i + 1;
        for (int i = 0; i < count; i++) places[i] = at[i % mine] + (skip + i / mine) * tile, data[step * i] = places[i] + 1;

        MPI_Datatype blocks, in_memory = spaced(MPI_INT, 4 * step);
        MPI_Type_create_indexed_block(mine, 1, at, MPI_INT, &blocks);
        view(0, MPI_INT, spaced(blocks, 4 * tile), "native");
        OK(MPI_File_set_atomicity(file, random_below(6) == 0));
        transfer(round % 5, 1, skip * mine, data, count, in_memory);
        EQUAL(count_of(&status, MPI_INT), count);
        EQUAL(contents(found, 4 * MOST), 4 * length);
        CHECK(!memcmp(found, model, 4 * length));

        int size = random_below(length + 1), expected = 0;
        while (expected < count && places[expected] < size) expected++;
        OK(MPI_File_set_size(file, 4 * size));
        memset(data, 0, 4 * step * count);
        transfer(random_below(5), 0, skip * mine, data, count, in_memory);
        EQUAL(count_of(&status, MPI_INT), expected);
        for (int i = 0; i < step * count; i++) EQUAL(data[i], i % step || i / step >= expected ? 0 : places[i / step] + 1);
        OK(MPI_File_seek(file, 0, MPI_SEEK_END));
        if (expected) EQUAL(asked(MPI_File_get_position), skip * mine + expected);
        OK(MPI_File_close(&file));
        MPI_Type_free(&blocks), MPI_Type_free(&in_memory);
    }
    free(model), free(found), free(places), free(data);
}

/* As many bytes are written twice as not at all, so their sum hides the gaps. */
static void overlapping_writes(void) {
    int *old = numbers(100, 0), *even = calloc(50, 4);
    open_file(SCRATCH, "true", "4096", "1");
    OK(MPI_File_write_all(file, old, 100, MPI_INT, &status));
    view(0, MPI_INT, spaced(MPI_INT, 8), "native");
    OK(MPI_File_write_all(file, even, 50, MPI_INT, &status));
    EQUAL(contents(old, 400), 400);
    for (int i = 0; i < 100; i++) EQUAL(old[i], i % 2 * i);
    OK(MPI_File_close(&file));
}

/* Through handles that know nothing of each other, rank 0 writes single numbers into the gaps that
 * the others sieve. */
static void sieves_undo_no_write(void) {
    enum { COUNT = 600 };
    OK(MPI_File_open(MPI_COMM_SELF, "data", MPI_MODE_CREATE | MPI_MODE_WRONLY, NONE, &file));
    for (int round = 1; round < 10; round++) {
        int *data = numbers(COUNT * ranks, round);
        if (rank) view_in_turns();
        else view(0, MPI_INT, MPI_INT, "native");
        for (int i = 0; i < COUNT; i++) data[i] = round + rank + i * ranks;
        MPI_Barrier(WORLD);
        for (int i = 0; i < COUNT; i += rank ? 200 : 1)
            OK(rank ? MPI_File_write(file, data, i + 200, MPI_INT, &status) || MPI_File_seek(file, 0, MPI_SEEK_SET)
                    : MPI_File_write_at(file, i * ranks, data + i, 1, MPI_INT, &status));
        EQUAL(contents(data, 4 * COUNT * ranks), 4 * COUNT * ranks);
        CHECK(are_numbers(data, COUNT * ranks, round));
        free(data);
    }
    OK(MPI_File_close(&file));
    if (rank == 0) OK(MPI_File_delete("data", NONE));
}

static void atomic_mode(void) {
    enum { COUNT = 100 };
    int data[COUNT], flag;
    open_plainly(SCRATCH);
    view(0, MPI_INT, spaced(MPI_INT, 10000), "native");
    OK(MPI_File_set_atomicity(file, 1)), OK(MPI_File_get_atomicity(file, &flag)), CHECK(flag);
    for (int round = 0; round < 50; round++) {
        for (int i = 0; i < COUNT; i++) data[i] = round * ranks + rank;
        transfer(0, 1, 0, data, COUNT, MPI_INT), transfer(0, 0, 0, data, COUNT, MPI_INT);
        for (int i = 0; i < COUNT; i++) EQUAL(data[i], data[0]);
    }
    OK(MPI_File_close(&file));
}

static void file_pointers(void) {
    int *data = numbers(100 * ranks, 100 * rank), ordered = ranks * (ranks - 1) / 2, all = 20 * ranks;
    MPI_Offset offset;
    open_plainly(MPI_MODE_CREATE | MPI_MODE_EXCL | MPI_MODE_RDWR);
    view(0, MPI_INT, MPI_INT, "native");
    for (int i = 0; i < 20; i++) OK(MPI_File_write_shared(file, &(int){20 * rank + i}, 1, MPI_INT, &status));
    OK(MPI_File_write_ordered(file, data, rank, MPI_INT, &status));
    EQUAL(asked(MPI_File_get_position_shared), all + ordered), EQUAL(asked(MPI_File_get_position), 0);
    EQUAL(contents(data, 400 * ranks), 4 * (all + ordered));
    CHECK(are_numbers(data + all + rank * (rank - 1) / 2, rank, 100 * rank));
    for (int i = 0, next = 20 * rank; i <= all; i++)
        if (i == all) EQUAL(next, 20 * rank + 20);
        else if (data[i] / 20 == rank) EQUAL(data[i], next++);

    OK(MPI_File_seek_shared(file, -ordered, MPI_SEEK_CUR));
    OK(MPI_File_read_ordered_begin(file, data, rank, MPI_INT)), OK(MPI_File_read_ordered_end(file, data, &status));
    CHECK(are_numbers(data, rank, 100 * rank)), EQUAL(count_of(&status, MPI_INT), rank);
    OK(MPI_File_seek_shared(file, -all - ordered, MPI_SEEK_END));
    int sum = 0, value;
    for (int i = 0; i < 20; i++) OK(MPI_File_read_shared(file, &value, 1, MPI_INT, &status)), sum += value;
    MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_INT, MPI_SUM, WORLD), EQUAL(sum, all * (all - 1) / 2);
    view_in_turns();
    OK(MPI_File_read(file, data, 3, MPI_INT, &status)), OK(MPI_File_seek(file, -1, MPI_SEEK_CUR));
    OK(MPI_File_get_byte_offset(file, asked(MPI_File_get_position), &offset)), EQUAL(offset, 4 * (rank + 2 * ranks));
    OK(MPI_File_close(&file));

    open_plainly(MPI_MODE_WRONLY | MPI_MODE_APPEND | MPI_MODE_SEQUENTIAL | MPI_MODE_DELETE_ON_CLOSE);
    view(MPI_DISPLACEMENT_CURRENT, MPI_INT, MPI_INT, "native");
    FAILS(MPI_File_write(file, data, 1, MPI_INT, &status), MPI_ERR_UNSUPPORTED_OPERATION);
    OK(MPI_File_write_ordered(file, &rank, 1, MPI_INT, &status));
    EQUAL(contents(data, 400 * ranks), 4 * (all + ordered + ranks)), CHECK(are_numbers(data + all + ordered, ranks, 0));
    OK(MPI_File_close(&file));
    MPI_Barrier(WORLD);
    DIR *directory = opendir(".");
    for (struct dirent *entry; (entry = readdir(directory));) CHECK(strlen(entry->d_name) <= 2);
    closedir(directory);
}

/* Every element of a 7 by 10 by 3 array is dealt to the rank that the standard's formulas name. */
static void distributed_arrays(void) {
    int sizes[] = {7, 10, 3}, grid[] = {0, 0, 1}, data[210];
    MPI_Dims_create(ranks, 3, grid);
    for (int round = 0; round < 8; round++) {
        int ways[] = {round & 1 ? MPI_DISTRIBUTE_CYCLIC : MPI_DISTRIBUTE_BLOCK, MPI_DISTRIBUTE_CYCLIC, MPI_DISTRIBUTE_NONE};
        int lens[] = {MPI_DISTRIBUTE_DFLT_DARG, round & 2 ? 3 : 20, MPI_DISTRIBUTE_DFLT_DARG}, is_c = round & 4, count = 0;
        MPI_Datatype mine;
        OK(MPI_Type_create_darray(ranks, rank, 3, sizes, ways, lens, grid, is_c ? MPI_ORDER_C : MPI_ORDER_FORTRAN, MPI_INT, &mine));
        for (int i = 0; i < 210; i++) {
            int x = is_c ? i / 30 : i % 7, y = is_c ? i / 3 % 10 : i / 7 % 10;
            int row = round & 1 ? x % grid[0] : x / ((7 + grid[0] - 1) / grid[0]);
            if (row * grid[1] + y / lens[1] % grid[1] == rank) data[count++] = i;
        }
        open_plainly(SCRATCH), view(0, MPI_INT, mine, "native");
        OK(MPI_File_write_all(file, data, count, MPI_INT, &status));
        EQUAL(contents(data, 999), 840), CHECK(are_numbers(data, 210, 0));
        OK(MPI_File_close(&file));
    }
    /* A dimension that is not distributed is one block, which the first rank gets. */
    MPI_Datatype whole;
    int way = MPI_DISTRIBUTE_NONE, len = MPI_DISTRIBUTE_DFLT_DARG, size;
    OK(MPI_Type_create_darray(ranks, rank, 1, sizes, &way, &len, &ranks, MPI_ORDER_C, MPI_INT, &whole));
    OK(MPI_Type_size(whole, &size)), EQUAL(size, rank ? 0 : 28);
}

static void external32(void) {
    struct record { short a; long b; long double c; double d; } in[2] = {{1, -2, 1.5, -2}, {1, -2, 1.5, -2}}, out[2] = {0};
    const char stored[30] = {0, 1, -1, -1, -1, -2, 0x3f, -1, -128, [22] = -64};
    MPI_Aint at[] = {0, (char *)&in->b - (char *)in, (char *)&in->c - (char *)in, (char *)&in->d - (char *)in}, position = 0, size;
    MPI_Datatype record, longs;
    char bytes[1000];
    MPI_Type_create_struct(4, (int[]){1, 1, 1, 1}, at, (MPI_Datatype[]){MPI_SHORT, MPI_LONG, MPI_LONG_DOUBLE, MPI_DOUBLE}, &record);
    record = spaced(record, sizeof *in);
    OK(MPI_Pack_external_size("external32", 2, record, &size)), EQUAL(size, 60);
    OK(MPI_Pack_external("external32", in, 2, record, bytes, 60, &position)), EQUAL(position, 60);
    CHECK(!memcmp(bytes, stored, 30) && !memcmp(bytes + 30, stored, 30));
    OK(MPI_Unpack_external("external32", bytes, 60, &(MPI_Aint){0}, out, 2, record));
    CHECK(out[1].a == 1 && out[1].b == -2 && out[1].c == 1.5 && out[1].d == -2);

    /* The filetype's stride shrinks with its elements. */
    long data[] = {rank, -1, 7};
    open_plainly(SCRATCH), MPI_Type_vector(2, 1, ranks, MPI_LONG, &longs), view(4 * rank, MPI_LONG, longs, "external32");
    OK(MPI_File_get_type_extent(file, MPI_LONG, &size)), EQUAL(size, 4);
    transfer(1, 1, 0, data, 2, MPI_LONG), EQUAL(count_of(&status, MPI_LONG), 2);
    EQUAL(contents(bytes, 1000), 8 * ranks), EQUAL(bytes[4 * above + 3], (char)above), EQUAL(bytes[4 * ranks], (char)-1);
    data[0] = data[1] = 0, transfer(3, 0, 0, data, rank == ranks - 1 ? 3 : 2, MPI_LONG);
    CHECK(data[0] == rank && data[1] == -1 && data[2] == 7), EQUAL(count_of(&status, MPI_LONG), 2);
    data[0] = rank ? 0 : -1UL >> 1;
    if (sizeof(long) > 4) FAILS(MPI_File_write_all(file, data, 1, MPI_LONG, &status), MPI_ERR_CONVERSION);
    OK(MPI_File_close(&file));
}

/* A representation that stores an `int` in one byte. */
static int widen(void *data, MPI_Datatype type, int count, void *stored, MPI_Offset position, void *state) {
    for (int i = 0; i < count; i++) ((int *)data)[position + i] = ((char *)stored)[i];
    return type != MPI_INT || state != &file;
}

static int narrow(void *data, MPI_Datatype type, int count, void *stored, MPI_Offset position, void *state) {
    for (int i = 0; i < count; i++) ((char *)stored)[i] = ((int *)data)[position + i];
    return type != MPI_INT || state != &file;
}

static int one_byte(MPI_Datatype type, MPI_Aint *extent, void *state) {
    return *extent = 1, MPI_SUCCESS;
}

static void own_representation(void) {
    int *data = numbers(3, 3 * rank), back[3];
    char bytes[100];
    OK(MPI_Register_datarep("bytes", widen, narrow, one_byte, &file));
    FAILS(MPI_Register_datarep("bytes", widen, narrow, one_byte, &file), MPI_ERR_DUP_DATAREP);
    open_plainly(SCRATCH), view(0, MPI_INT, MPI_INT, "bytes");
    transfer(1, 1, 3 * rank, data, 3, MPI_INT), transfer(0, 0, 3 * rank, back, 3, MPI_INT);
    CHECK(are_numbers(back, 3, 3 * rank)), EQUAL(contents(bytes, 100), 3 * ranks), EQUAL(bytes[3 * above], 3 * above);
    FAILS(MPI_File_write(file, data, 1, MPI_FLOAT, &status), MPI_ERR_CONVERSION);
    OK(MPI_File_close(&file));
}

static int heard;
static void hear(MPI_File *where, int *code, ...) {
    CHECK(*where == file), heard = class_of(*code);
}

static void mistakes(void) {
    MPI_Errhandler handler;
    MPI_Request request;
    FAILS(MPI_File_open(WORLD, "data", MPI_MODE_RDONLY, NONE, &file), MPI_ERR_NO_SUCH_FILE);
    FAILS(MPI_File_open(WORLD, ".", MPI_MODE_RDONLY, NONE, &file), MPI_ERR_BAD_FILE);
    FAILS(MPI_File_open(WORLD, "data", MPI_MODE_RDONLY | MPI_MODE_CREATE, NONE, &file), MPI_ERR_AMODE);
    if (ranks > 1) FAILS(MPI_File_open(WORLD, rank ? "elsewhere" : "data", SCRATCH, NONE, &file), MPI_ERR_NO_SUCH_FILE);
    open_plainly(SCRATCH);
    MPI_File other;
    FAILS(MPI_File_open(WORLD, "data", SCRATCH | MPI_MODE_EXCL, NONE, &other), MPI_ERR_FILE_EXISTS);
    OK(MPI_File_open(WORLD, "data", MPI_MODE_RDONLY, NONE, &other));
    FAILS(MPI_File_write(other, "", 1, MPI_CHAR, &status), MPI_ERR_READ_ONLY), OK(MPI_File_close(&other));
    FAILS(MPI_File_sync(other), MPI_ERR_FILE);
    FAILS(MPI_File_set_view(file, 0, MPI_INT, MPI_INT, rank ? "native" : "odd", NONE), MPI_ERR_UNSUPPORTED_DATAREP);
    MPI_Datatype backwards;
    MPI_Type_vector(2, 1, -1, MPI_INT, &backwards), MPI_Type_commit(&backwards);
    FAILS(MPI_File_set_view(file, 8, MPI_INT, backwards, "native", NONE), MPI_ERR_IO);
    FAILS(MPI_File_set_size(file, rank), ranks > 1 ? MPI_ERR_NOT_SAME : MPI_SUCCESS);
    FAILS(MPI_File_write_at_all(file, rank - 1, "", 1, MPI_CHAR, &status), MPI_ERR_ARG);
    FAILS(MPI_File_write_at(file, INT64_MAX, "a", 2, MPI_CHAR, &status), MPI_ERR_ARG);
    FAILS(MPI_File_read_all_end(file, NULL, &status), MPI_ERR_IO);
    OK(MPI_File_preallocate(file, 100)), OK(MPI_File_preallocate(file, 10)), EQUAL(asked(MPI_File_get_size), 100);
    MPI_File_create_errhandler(hear, &handler), MPI_File_set_errhandler(file, handler);
    OK(MPI_File_iwrite_at_all(file, rank - 1, "", 1, MPI_CHAR, &request));
    FAILS(MPI_Wait(&request, &status), MPI_ERR_ARG), EQUAL(heard, MPI_ERR_ARG);
    OK(MPI_File_close(&file));
}

/* The file cannot grow to a MiB, at least for the last rank. */
static void run_out_of_room(int class) {
    enum { COUNT = 1 << 18 };
    int *data = numbers(COUNT, 0);
    for (int gathers = 0; gathers < 2; gathers++) {
        open_file(SCRATCH, gathers ? "true" : "false", "65536", "99");
        /* Only the last rank writes much, and the others must hear of its failure. */
        FAILS(MPI_File_write_at_all(file, 4 * rank, data, rank == ranks - 1 ? COUNT : 1, MPI_INT, &status), class);
        EQUAL(count_of(&status, MPI_INT), 0);
        view_in_turns();
        FAILS(MPI_File_write_at_all(file, 0, data, COUNT, MPI_INT, &status), class);
        if (rank == ranks - 1) FAILS(MPI_File_write_at(file, 0, data, COUNT, MPI_INT, &status), class);
        OK(MPI_File_set_size(file, 0));
        OK(MPI_File_write_at_all(file, 0, data, 100, MPI_INT, &status));
        OK(MPI_File_close(&file));
    }
}

/* Rank 0 writes nothing, and must hear all the same if the disk has not taken the others' writes.
 * The file stays open, since closing it would also sync it. */
static void sync_to_disk(int fails) {
    enum { COUNT = 1 << 19 };
    int *data = numbers(COUNT, rank * COUNT);
    open_plainly(MPI_MODE_CREATE | MPI_MODE_WRONLY);
    if (rank) OK(MPI_File_write_at(file, 4L * COUNT * rank, data, COUNT, MPI_INT, &status));
    /* The kernel tells of lost data only once. */
    for (int i = 0; i < 2; i++) EQUAL(MPI_File_sync(file) != MPI_SUCCESS, fails);
    if (fails) CHECK(MPI_File_close(&file));
}

static void die(int signal) { _exit(0); }

#define DRAW(limit) (rand_r(&seed) / 256 % (limit))

/* A change of the view or the hints may then have succeeded on only some ranks. */
static void change_and_use_settings(unsigned seed, int *data) {
    MPI_Datatype turns = spaced(MPI_INT, 4 * ranks);
    MPI_Request request;
    MPI_Info info;
    MPI_Info_create(&info);
    for (int i = 0; i < 30; i++) {
        int change = DRAW(8), use = DRAW(8);
        MPI_Info_set(info, "collective_buffering", (const char *[]){"true", "automatic", "false"}[DRAW(3)]);
        if (change < 4) MPI_File_set_view(file, 4 * rank, MPI_INT, change % 2 ? turns : MPI_INT, "native", info);
        else if (change < 6) MPI_File_set_info(file, info);
        else if (change < 7) MPI_File_set_atomicity(file, DRAW(2));
        else MPI_File_seek_shared(file, 0, MPI_SEEK_END);
        if (use < 3) MPI_File_read_all(file, data, 4, MPI_INT, &status);
        else if (use < 6) MPI_File_iread_all(file, data, 4, MPI_INT, &request) ?: MPI_Wait(&request, &status);
        else if (use < 7) MPI_File_write_ordered(file, data, 4, MPI_INT, &status);
        else MPI_File_set_size(file, 100);
    }
    MPI_Info_free(&info), MPI_Type_free(&turns);
}

/* A timer ends one rank anywhere in random collective calls. The others' calls may then fail, but
 * none may hang, and a write that succeeds has every rank's data in the file. */
static void lose_a_rank(unsigned seed, int is_in_writes) {
    enum { COUNT = 4096, ROUNDS = 12 };
    const char *bufferings[] = {"true", "automatic", "false"}, *windows[] = {"256", "4096", "1048576"};
    int victim = DRAW(ranks), last = DRAW(ROUNDS - 2), delay = 1 + DRAW(3000), piece = 1 << DRAW(13), all = COUNT * ranks;
    int *data = numbers(COUNT, 0), *found = numbers(all, 0), buffering = DRAW(3), window = DRAW(3);
    MPI_Datatype pieces;
    MPI_Request request;
    open_file(MPI_MODE_CREATE | MPI_MODE_RDWR, bufferings[buffering], windows[window], DRAW(2) ? "2" : "99");
    MPI_Type_contiguous(piece, MPI_INT, &pieces), view(4 * piece * rank, MPI_INT, spaced(pieces, 4 * piece * ranks), "native");
    OK(MPI_File_set_size(file, 0)), OK(MPI_File_set_atomicity(file, DRAW(4) == 0));
    int descriptor = open("data", O_RDONLY);
    /* A rank may fail in a call that the victim has already left, so they all say when they are out. */
    MPI_Gather(&rank, 1, MPI_INT, found, 1, MPI_INT, victim, WORLD), signal(SIGALRM, die);
    for (int round = 0; round < ROUNDS; round++) {
        if (rank == victim && round == last) setitimer(ITIMER_REAL, &(struct itimerval){.it_value.tv_usec = delay}, NULL);
        if (!is_in_writes) {
            change_and_use_settings(rand_r(&seed), data);
            continue;
        }
        for (int i = 0; i < COUNT; i++) data[i] = round * all + (i / piece * ranks + rank) * piece + i % piece;
        int way = DRAW(2), at = round * COUNT;
        int code = way ? MPI_File_write_at_all(file, at, data, COUNT, MPI_INT, &status)
                       : MPI_File_iwrite_at_all(file, at, data, COUNT, MPI_INT, &request) ?: MPI_Wait(&request, &status);
        if (!code) EQUAL(pread(descriptor, found, 4 * all, 4 * round * all), 4 * all), CHECK(are_numbers(found, all, round * all));
        if (DRAW(2) && !MPI_File_read_at_all(file, at, found, COUNT, MPI_INT, &status) && !code) CHECK(!memcmp(found, data, 4 * COUNT));
    }
    if (rank == victim) die(0);
    CHECK(MPI_File_write_all(file, data, COUNT, MPI_INT, &status));
    CHECK(MPI_File_set_size(file, 0)), CHECK(MPI_File_close(&file)), CHECK(file == MPI_FILE_NULL);
    /* A rank that left now would free one that waits for it in vain. */
    for (int other = 0; other < ranks; other++)
        if (other != victim) MPI_Sendrecv(NULL, 0, MPI_INT, other, 0, NULL, 0, MPI_INT, other, 0, WORLD, &status);
    puts("survived"), exit(0);
}

/* The program's own lock, on other bytes, the same or all, holds up no write and waits for none. */
static void own_locks(void) {
    char name[32];
    sprintf(name, "locked-%d", rank);
    for (int mode = 0; mode < 8; mode++) {
        int descriptor = open(name, O_RDWR | O_CREAT, 0600), found = -1, at = mode & 1 ? 4096 : 0;
        OK(MPI_File_open(MPI_COMM_SELF, name, MPI_MODE_RDWR, NONE, &file));
        OK(MPI_File_set_atomicity(file, mode & 2));
        OK(MPI_File_write_at(file, at, &found, 1, MPI_INT, &status));
        CHECK(!lockf(descriptor, F_TLOCK, mode & 4 ? 0 : 2));
        OK(MPI_File_write_at(file, at, &rank, 1, MPI_INT, &status));
        CHECK(pread(descriptor, &found, 4, at) == 4 && found == rank);
        OK(MPI_File_close(&file)), close(descriptor), unlink(name);
    }
}

/* A write that the program's own lock covers in part still waits for a sieve on the other bytes. */
static void own_lock_on_part(void) {
    if (ranks < 2) return;
    int descriptor = open("part", O_RDWR | O_CREAT, 0600), data[3] = {1, 2, 3}, last = 0;
    OK(MPI_File_open(MPI_COMM_SELF, "part", MPI_MODE_RDWR, NONE, &file));
    view(0, MPI_INT, spaced(MPI_INT, 8), "native");
    struct flock lock = {.l_type = F_WRLCK, .l_start = 16 * rank, .l_len = 4};
    if (rank < 2) CHECK(!fcntl(descriptor, rank ? F_OFD_SETLK : F_SETLK, &lock));
    MPI_Barrier(WORLD);
    if (rank == 0) OK(MPI_File_write_at(file, 0, data, 3, MPI_INT, &status));
    /* As a sieve would, this writes the old value back under its lock. */
    if (rank == 1) usleep(50000), CHECK(pwrite(descriptor, &last, 4, 16) == 4);
    close(descriptor), OK(MPI_File_close(&file));
    MPI_Barrier(WORLD);
    if (rank) return;
    descriptor = open("part", O_RDONLY);
    CHECK(pread(descriptor, &last, 4, 16) == 4), EQUAL(last, 3);
    close(descriptor), unlink("part");
}

/* Ranks write under each other's shared locks, but not atomically, since readers could see it torn. */
static void shared_locks(void) {
    int *data = numbers(100 * ranks, 0), *mine = numbers(100, 0);
    for (int i = 0; i < 100; i++) mine[i] = rank + i * ranks;
    open_plainly(SCRATCH), view_in_turns();
    int descriptor = open("data", O_RDONLY);
    CHECK(!fcntl(descriptor, F_SETLK, &(struct flock){.l_type = F_RDLCK}));
    MPI_Barrier(WORLD);
    OK(MPI_File_write(file, mine, 100, MPI_INT, &status));
    OK(MPI_File_set_atomicity(file, 1));
    MPI_Barrier(WORLD);
    if (rank == 0) FAILS(MPI_File_write(file, mine, 100, MPI_INT, &status), MPI_ERR_IO);
    close(descriptor);
    EQUAL(contents(data, 400 * ranks), 400 * ranks), CHECK(are_numbers(data, 100 * ranks, 0));
    OK(MPI_File_close(&file));
    free(data), free(mine);
}

int main(int argc, char **argv) {
    start(MPI_THREAD_SINGLE);
    CHECK(!chdir(argv[1]));
    if (argc == 2) {
        RUN(random_views), RUN(overlapping_writes), RUN(sieves_undo_no_write), RUN(atomic_mode), RUN(file_pointers);
        RUN(distributed_arrays), RUN(external32), RUN(own_representation), RUN(own_locks), RUN(own_lock_on_part);
        RUN(shared_locks), RUN(mistakes);
    } else if (!strcmp(argv[2], "limit")) {
        if (rank == ranks - 1) CHECK(!setrlimit(RLIMIT_FSIZE, &(struct rlimit){100000, 100000}));
        run_out_of_room(MPI_ERR_QUOTA);
    } else if (!strcmp(argv[2], "full")) {
        run_out_of_room(MPI_ERR_NO_SPACE);
    } else if (argc == 4) {
        lose_a_rank(atoi(argv[3]), !strcmp(argv[2], "kill-in-writes"));
    } else {
        sync_to_disk(!strcmp(argv[2], "failed-sync"));
    }
    return MPI_Finalize();
}
