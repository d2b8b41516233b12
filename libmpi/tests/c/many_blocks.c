/* What datatypes of very many blocks cost, in bytes that are counted as they are allocated. */
#include "check.h"
#include <malloc.h>

enum { BLOCKS = 1 << 20 };

/* Held now, the most that was held at once, and all that was ever asked for. */
static long long held, peak, total;

void *__libc_malloc(size_t), *__libc_calloc(size_t, size_t), *__libc_realloc(void *, size_t);
void __libc_free(void *);

static void *counted(void *block) {
    total += malloc_usable_size(block), held += malloc_usable_size(block);
    if (held > peak) peak = held;
    return block;
}

void *malloc(size_t size) { return counted(__libc_malloc(size)); }
void *calloc(size_t count, size_t size) { return counted(__libc_calloc(count, size)); }
void free(void *block) { held -= malloc_usable_size(block), __libc_free(block); }

void *realloc(void *block, size_t size) {
    held -= malloc_usable_size(block);
    return counted(__libc_realloc(block, size));
}

static int ones[BLOCKS], lengths[BLOCKS], at[BLOCKS];
static MPI_Aint bytes[BLOCKS];
static MPI_Datatype members[BLOCKS], type;
static long long before;

static void begin(const char *name) { running = name, before = peak = held, total = 0; }

/* The limits are in bytes a block. As the total is bounded too, no table is built again and again. */
static void end(int most_kept, int most_in_all) {
    MPI_Type_commit(&type);
    long long kept = held - before;
    fprintf(stderr, "%s: %lld kept, %lld at once, %lld in all\n", running, kept / BLOCKS,
            (peak - before) / BLOCKS, total / BLOCKS);
    /* It must at least remember its displacements, so the count works. */
    CHECK(kept >= 4 * BLOCKS);
    CHECK(kept / BLOCKS <= most_kept);
    CHECK(total / BLOCKS <= most_in_all);
    MPI_Type_free(&type);
    CHECK(held - before < 4096);
}

int main(void) {
    start(MPI_THREAD_SINGLE);
    for (int i = 0; i < BLOCKS; i++) {
        ones[i] = 1, lengths[i] = 1 + random_below(3), at[i] = 8 * i + random_below(4);
        bytes[i] = (MPI_Aint)at[i] * 8;
        members[i] = (MPI_Datatype[]){MPI_INT, MPI_DOUBLE, MPI_SHORT_INT}[random_below(3)];
    }
    begin("equal blocks"), MPI_Type_create_indexed_block(BLOCKS, 2, at, MPI_INT, &type), end(12, 16);
    begin("equal lengths"), MPI_Type_indexed(BLOCKS, ones, at, MPI_INT, &type), end(16, 24);
    begin("runs"), MPI_Type_indexed(BLOCKS, lengths, at, MPI_INT, &type), end(24, 32);
    begin("holes"), MPI_Type_indexed(BLOCKS, lengths, at, MPI_SHORT_INT, &type), end(28, 36);
    begin("bytes"), MPI_Type_create_hindexed(BLOCKS, lengths, bytes, MPI_INT, &type), end(28, 40);
    begin("struct"), MPI_Type_create_struct(BLOCKS, lengths, bytes, members, &type), end(40, 60);
    return MPI_Finalize();
}
