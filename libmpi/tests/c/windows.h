/* Windows of each kind, for the tests of one-sided calls. */
#include "check.h"

/* Device memory begins at 32 KiB. */
enum { INTS = 1 << 17 };
enum { MALLOC, ALLOC_MEM, MIXED, ALLOCATE, SHARED, DYNAMIC, KINDS };

static int kind, *memory;
static MPI_Win window;
static MPI_Aint bases[64];

/* The displacement of a number in a rank's memory. */
static inline MPI_Aint at(int target, int index) { return bases[target] + index * sizeof(int); }

static inline int is_malloc(void) { return kind == MALLOC || kind == DYNAMIC || (kind == MIXED && rank % 2); }

static inline void open_window(void) {
    MPI_Aint size = INTS * sizeof(int), base = 0;
    if (kind == ALLOCATE) MPI_Win_allocate(size, 1, MPI_INFO_NULL, WORLD, &memory, &window);
    else if (kind == SHARED) MPI_Win_allocate_shared(size, 1, MPI_INFO_NULL, WORLD, &memory, &window);
    else if (is_malloc()) memory = malloc(size);
    else MPI_Alloc_mem(size, MPI_INFO_NULL, &memory);
    if (kind < ALLOCATE) MPI_Win_create(memory, size, 1, MPI_INFO_NULL, WORLD, &window);
    if (kind == DYNAMIC) {
        MPI_Win_create_dynamic(MPI_INFO_NULL, WORLD, &window);
        MPI_Win_attach(window, memory, size);
        MPI_Get_address(memory, &base);
    }
    memset(memory, 0, size);
    MPI_Allgather(&base, 1, MPI_AINT, bases, 1, MPI_AINT, WORLD);
}

static inline void close_window(void) {
    MPI_Win_free(&window);
    CHECK(window == MPI_WIN_NULL);
    if (is_malloc()) free(memory);
    else if (kind < ALLOCATE) MPI_Free_mem(memory);
}

static inline MPI_Group group_of(int member) {
    MPI_Group world, group;
    MPI_Comm_group(WORLD, &world);
    MPI_Group_incl(world, 1, &member, &group);
    MPI_Group_free(&world);
    return group;
}
