/* Datatypes with large counts, Fortran's kinds, and MPI-1's names. */
#include "check.h"

static void large_counts_come_back_as_such(void) {
    MPI_Datatype array, outer, part;
    MPI_Count lens[4], counts[1];
    int integers[7], combiner;
    MPI_Type_create_darray_c(2, 1, 1, (MPI_Count[]){9}, (int[]){MPI_DISTRIBUTE_CYCLIC}, (int[]){2}, (int[]){2},
                             MPI_ORDER_C, MPI_INT, &array);
    MPI_Type_dup(array, &outer), MPI_Type_free(&array);
    MPI_Type_get_contents(outer, 0, 0, 1, NULL, NULL, &array);
    MPI_Type_get_envelope_c(array, lens, lens + 1, lens + 2, lens + 3, &combiner);
    CHECK(lens[0] == 7 && lens[1] == 0 && lens[2] == 1 && lens[3] == 1 && combiner == MPI_COMBINER_DARRAY);
    MPI_Type_get_contents_c(array, 7, 0, 1, 1, integers, NULL, counts, &part);
    CHECK(!memcmp(integers, (int[]){2, 1, 1, MPI_DISTRIBUTE_CYCLIC, 2, 2, MPI_ORDER_C}, sizeof integers));
    CHECK(counts[0] == 9 && part == MPI_INT);
    FAILS(MPI_Type_get_envelope(array, integers, integers, integers, &combiner), MPI_ERR_TYPE);
    MPI_Type_size_c(array, counts), EQUAL(counts[0], 4 * sizeof(int));
}

static void kinds_are_predefined(void) {
    MPI_Datatype real, again;
    double sum = 1.5;
    int size, integers[2];
    MPI_Type_create_f90_real(10, MPI_UNDEFINED, &real), MPI_Type_create_f90_real(10, MPI_UNDEFINED, &again);
    EQUAL(real, again), FAILS(MPI_Type_free(&again), MPI_ERR_TYPE);
    MPI_Reduce_local(&(double){2}, &sum, 1, real, MPI_SUM), CHECK(sum == 3.5);
    MPI_Type_get_contents(real, 2, 0, 0, integers, NULL, NULL), CHECK(integers[0] == 10 && integers[1] == MPI_UNDEFINED);
    MPI_Type_create_f90_integer(3, &again), MPI_Type_size(again, &size), EQUAL(size, 2);
    FAILS(MPI_Type_create_f90_complex(99, 1, &again), MPI_ERR_ARG);
    MPI_Type_get_value_index(MPI_DOUBLE, MPI_INT, &again), EQUAL(again, MPI_DOUBLE_INT);
}

static void sized_kinds_have_operations(void) {
    uint64_t wide[2] = {-1, -1};
    uint16_t brain = 0x3f80, truth = 0x100;
    MPI_Reduce_local((uint64_t[]){-1, -1}, wide, 1, MPI_INTEGER16, MPI_PROD), EQUAL(wide[0] + wide[1], 1);
    MPI_Reduce_local(&(uint16_t){0x3f80}, &brain, 1, MPIX_BFLOAT16, MPI_SUM), EQUAL(brain, 0x4000);
    MPI_Reduce_local(&(uint16_t){1}, &truth, 1, MPI_LOGICAL2, MPI_LAND), EQUAL(truth, 1);
}

static void markers_set_the_bounds(void) {
    MPI_Datatype marked;
    MPI_Aint lower, upper;
    MPI_Type_struct(3, (int[]){1, 3, 1}, (MPI_Aint[]){-3, 0, 6}, (MPI_Datatype[]){MPI_LB, MPI_INT, MPI_UB}, &marked);
    MPI_Type_lb(marked, &lower), MPI_Type_ub(marked, &upper), CHECK(lower == -3 && upper == 6);
}

int main(void) {
    start(MPI_THREAD_SINGLE);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    RUN(large_counts_come_back_as_such), RUN(kinds_are_predefined), RUN(sized_kinds_have_operations);
    RUN(markers_set_the_bounds);
    return MPI_Finalize();
}
