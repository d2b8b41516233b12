/* The bounds of seeded random datatypes, where MPICH's answer is the right one: a program that was
 * built for it lays out its data by them. With an argument it prints each, to compare libraries. */
#include "check.h"
#include <stddef.h>

enum { TYPES = 20000, MOST = 3 };
/* What MPICH 4.0 and 5.0 give on a machine whose pointers and long doubles have 8 and 16 bytes. */
static const unsigned long long MPICH_DIGEST = 6003308089701045726;

static char recipe[1 << 16];
#define NOTE(...) sprintf(recipe + strlen(recipe), __VA_ARGS__)

static void release(MPI_Datatype type) {
    int integers, addresses, types, combiner;
    MPI_Type_get_envelope(type, &integers, &addresses, &types, &combiner);
    if (combiner != MPI_COMBINER_NAMED) MPI_Type_free(&type);
}

static MPI_Datatype random_type(int depth) {
    const MPI_Datatype basics[] = {MPI_CHAR, MPI_SHORT, MPI_INT, MPI_DOUBLE, MPI_LONG_DOUBLE,
                                   MPI_C_FLOAT_COMPLEX, MPI_SHORT_INT, MPI_DOUBLE_INT, MPI_2INT};
    if (!depth) {
        int which = random_below(LENGTH(basics));
        return NOTE("basic%d", which), basics[which];
    }
    int kind = random_below(13), count = random_below(12) ? 1 + random_below(MOST) : 0;
    int lengths[MOST], indices[MOST], types = kind >= 10 ? count : 1;
    MPI_Aint places[MOST];
    MPI_Datatype of[MOST], made;
    NOTE("kind%d(count %d", kind, count);
    for (int i = 0; i < MOST; i++) {
        lengths[i] = random_below(12) ? 1 + random_below(3) : 0;
        places[i] = indices[i] = random_below(60) - 10;
        if (!i || i < count) NOTE(", %d at %d", lengths[i], indices[i]);
    }
    for (int i = 0; i < types; i++) NOTE(", "), of[i] = random_type(random_below(depth));
    int size = 1 + lengths[0] + count, extent = random_below(44) - 4;
    NOTE(kind == 8 || kind == 9 ? ", extent %d)" : ")", extent);
    switch (kind) {
    case 0: MPI_Type_contiguous(count, *of, &made); break;
    case 1: MPI_Type_vector(count, *lengths, *indices, *of, &made); break;
    case 2: MPI_Type_create_hvector(count, *lengths, *places, *of, &made); break;
    case 3: MPI_Type_indexed(count, lengths, indices, *of, &made); break;
    case 4: MPI_Type_create_hindexed(count, lengths, places, *of, &made); break;
    case 5: MPI_Type_create_indexed_block(count, *lengths, indices, *of, &made); break;
    case 6: MPI_Type_create_hindexed_block(count, *lengths, places, *of, &made); break;
    case 7:
        MPI_Type_create_subarray(2, (int[]){size, 3}, (int[]){1 + *lengths, 2}, (int[]){count, 1},
                                 MPI_ORDER_C, *of, &made);
        break;
    case 8:
    case 9: MPI_Type_create_resized(*of, *places, extent, &made); break;
    default: MPI_Type_create_struct(count, lengths, places, of, &made);
    }
    for (int i = 0; i < types; i++) release(of[i]);
    return made;
}

static int is_verbose;

static void random_types_have_the_bounds_of_mpich(void) {
    unsigned long long digest = 0;
    for (int i = 0; i < TYPES; i++) {
        *recipe = 0;
        MPI_Datatype type = random_type(1 + i % 3);
        MPI_Aint lower, extent;
        int size;
        MPI_Type_size(type, &size);
        MPI_Type_get_extent(type, &lower, &extent);
        digest = ((digest * 1000003 + size) * 1000003 + lower) * 1000003 + extent;
        if (is_verbose) printf("%s: %d %ld %ld\n", recipe, size, (long)lower, (long)extent);
        MPI_Type_free(&type);
    }
    if (sizeof(void *) == 8 && sizeof(long double) == 16) EQUAL(digest, MPICH_DIGEST);
}

static void a_resized_member_does_not_hide_the_others(void) {
    struct outer { int id; double inner[2]; double weight; };
    MPI_Datatype inner, outer;
    MPI_Type_create_resized(MPI_DOUBLE, 0, 2 * sizeof(double), &inner);
    MPI_Aint places[] = {0, offsetof(struct outer, inner), offsetof(struct outer, weight)}, low, span;
    MPI_Type_create_struct(3, (int[]){1, 1, 1}, places, (MPI_Datatype[]){MPI_INT, inner, MPI_DOUBLE}, &outer);
    MPI_Type_get_extent(outer, &low, &span);
    EQUAL(low, 0);
    EQUAL(span, sizeof(struct outer));
    MPI_Type_free(&inner), MPI_Type_free(&outer);
}

int main(int argc, char **argv) {
    is_verbose = argc > 1;
    start(MPI_THREAD_SINGLE);
    RUN(a_resized_member_does_not_hide_the_others);
    RUN(random_types_have_the_bounds_of_mpich);
    return MPI_Finalize();
}
