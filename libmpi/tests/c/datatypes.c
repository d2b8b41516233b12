/* Datatypes. Random ones are compared with a plain list of the places that they cover. */
#include "check.h"
#include <stddef.h>

/* A datatype made of ints, and its type map counted in ints. */
typedef struct {
    MPI_Datatype type;
    int length, *places, lower, upper;
} Model;

static void add_block(Model *to, const Model *of, int length, int at) {
    to->places = realloc(to->places, (to->length + length * of->length) * sizeof(int) + 1);
    for (int i = 0; i < length; i++, at += of->upper - of->lower) {
        if (!to->length || at + of->lower < to->lower) to->lower = at + of->lower;
        if (!to->length || at + of->upper > to->upper) to->upper = at + of->upper;
        for (int j = 0; j < of->length; j++) to->places[to->length++] = at + of->places[j];
    }
}

static Model random_model(int depth) {
    static int origin;
    if (!depth) return (Model){MPI_INT, 1, &origin, 0, 1};
    Model of = random_model(depth - 1), made = {0};
    int extent = of.upper - of.lower, kind = random_below(10), count = 1 + random_below(4);
    int length = 1 + random_below(3),
        stride = (length + random_below(3)) * (random_below(4) ? 1 : -1);
    int lengths[4], at[4], sizes[] = {count + 2, length + 1}, part[] = {count, length},
                           starts[] = {2, 1};
    MPI_Aint bytes[4], size = extent * sizeof(int);
    MPI_Datatype types[4] = {of.type, of.type, of.type, of.type};
    for (int i = 0; i < count; i++) {
        lengths[i] = kind >= 3 && kind <= 5 ? 1 + random_below(length) : length;
        at[i] = kind == 0 ? i * length : kind <= 2 ? i * stride : (i ^ 1) * stride;
        if (kind == 8) at[i] = (i + 2) * sizes[1] + 1;
        bytes[i] = at[i] * size;
        if (kind != 9) add_block(&made, &of, lengths[i], at[i] * extent);
    }
    switch (kind) {
    case 0: MPI_Type_contiguous(count * length, of.type, &made.type); break;
    case 1: MPI_Type_vector(count, length, stride, of.type, &made.type); break;
    case 2: MPI_Type_create_hvector(count, length, stride * size, of.type, &made.type); break;
    case 3: MPI_Type_indexed(count, lengths, at, of.type, &made.type); break;
    case 4: MPI_Type_create_hindexed(count, lengths, bytes, of.type, &made.type); break;
    case 5: MPI_Type_create_struct(count, lengths, bytes, types, &made.type); break;
    case 6: MPI_Type_create_indexed_block(count, length, at, of.type, &made.type); break;
    case 7: MPI_Type_create_hindexed_block(count, length, bytes, of.type, &made.type); break;
    case 8:
        MPI_Type_create_subarray(2, sizes, part, starts, MPI_ORDER_C, of.type, &made.type);
        made.lower = 0, made.upper = sizes[0] * sizes[1] * extent;
        break;
    default:
        add_block(&made, &of, 1, 0);
        made.lower -= count - 1, made.upper += length - 1;
        MPI_Type_create_resized(of.type, made.lower * (int)sizeof(int),
                                (made.upper - made.lower) * sizeof(int), &made.type);
    }
    if (depth > 1) MPI_Type_free(&of.type);
    return made;
}

static void random_datatypes_cover_the_places_of_their_type_maps(void) {
    for (int round = 0; round < 200; round++) {
        Model one = random_model(1 + round % 3), all = {0};
        MPI_Aint lower, extent;
        MPI_Type_commit(&one.type);
        MPI_Type_get_extent(one.type, &lower, &extent);
        EQUAL(lower, one.lower * (int)sizeof(int));
        EQUAL(extent, (one.upper - one.lower) * sizeof(int));
        /* A few are long enough to travel in chunks, and go to another rank. */
        int is_long = round % 25 == 0, count = is_long ? 40000 / one.length : 1 + round % 7;
        int to = is_long ? above : rank, from = is_long ? below : rank, position = 0, first = 0,
            last = 0;
        add_block(&all, &one, count, 0);
        for (int i = 0; i < all.length; i++) {
            if (all.places[i] < first) first = all.places[i];
            if (all.places[i] > last) last = all.places[i];
        }
        int span = last - first + 1, bytes = all.length * sizeof(int);
        int *source = numbers(span, first), *sink = calloc(span, sizeof(int)),
            *packed = malloc(bytes);
        MPI_Pack(source - first, count, one.type, packed, bytes, &position, WORLD);
        CHECK(position == bytes && !memcmp(packed, all.places, bytes));
        for (int unpack = 0; unpack < 2; unpack++) {
            position = 0;
            if (unpack)
                MPI_Unpack(packed, bytes, &position, sink - first, count, one.type, WORLD);
            else
                MPI_Sendrecv(source - first, count, one.type, to, 0, sink - first, count, one.type,
                             from, 0, WORLD, MPI_STATUS_IGNORE);
            for (int i = 0; i < all.length; i++) sink[all.places[i] - first] -= all.places[i];
            for (int i = 0; i < span; i++) EQUAL(sink[i], 0);
        }
        MPI_Type_free(&one.type);
        free(source), free(sink), free(packed), free(all.places);
    }
}

static void blocks_of_every_length_are_copied_exactly(void) {
    enum { BLOCKS = 19, LONGEST = 130 };
    unsigned char source[2 * BLOCKS * LONGEST], sink[sizeof source], packed[sizeof source];
    for (int i = 0; i < LENGTH(source); i++) source[i] = 1 + i % 251;
    for (int way = 0; way < 2 * LONGEST; way++) {
        int length = 1 + way / 2, at[BLOCKS], bytes = 0, position = 0;
        MPI_Datatype type;
        for (int i = 0; i < BLOCKS; i++) at[i] = 2 * i * length;
        if (way % 2) MPI_Type_vector(BLOCKS, length, 2 * length, MPI_BYTE, &type);
        else MPI_Type_create_indexed_block(BLOCKS, length, at, MPI_BYTE, &type);
        MPI_Type_commit(&type);
        memset(sink, 0, sizeof sink);
        MPI_Pack(source, 1, type, packed, sizeof packed, &bytes, WORLD);
        MPI_Unpack(packed, bytes, &position, sink, 1, type, WORLD);
        for (int i = 0; i < 2 * BLOCKS * length; i++) EQUAL(sink[i], i / length % 2 ? 0 : source[i]);
        MPI_Type_free(&type);
    }
}

typedef struct {
    char tag;
    double weight;
    short pair[2];
} Record;

static MPI_Datatype record_type(MPI_Aint base) {
    MPI_Aint at[] = {base, base + offsetof(Record, weight), base + offsetof(Record, pair)};
    MPI_Datatype type, parts[] = {MPI_CHAR, MPI_DOUBLE, MPI_SHORT};
    MPI_Type_create_struct(3, (int[]){1, 1, 2}, at, parts, &type);
    MPI_Type_commit(&type);
    return type;
}

static void a_struct_is_padded_as_in_c_and_travels_from_the_bottom(void) {
    enum { MANY = 9000 };
    static Record out[MANY], in[MANY];
    MPI_Aint base, lower, extent;
    MPI_Get_address(out, &base);
    MPI_Datatype relative = record_type(0), absolute = record_type(base);
    MPI_Type_get_extent(relative, &lower, &extent);
    EQUAL(extent, sizeof(Record));
    MPI_Type_get_true_extent(absolute, &lower, &extent);
    CHECK(lower == base && extent == offsetof(Record, pair[2]));
    for (int i = 0; i < MANY; i++) out[i] = (Record){i % 100, rank + i / 2.0, {i, -i}};
    MPI_Sendrecv(MPI_BOTTOM, MANY, absolute, above, 0, in, MANY, relative, below, 0, WORLD,
                 MPI_STATUS_IGNORE);
    for (int i = 0; i < MANY; i++)
        CHECK(in[i].tag == i % 100 && in[i].weight == below + i / 2.0 && in[i].pair[1] == -i);
    MPI_Type_free(&relative), MPI_Type_free(&absolute);
}

static void a_partial_element_is_counted_by_its_parts(void) {
    MPI_Datatype type = record_type(0);
    MPI_Status status;
    char packed[22] = {0};
    Record in[2];
    int elements;
    MPI_Sendrecv(packed, 13 + 9, MPI_PACKED, 0, 0, in, 2, type, 0, 0, MPI_COMM_SELF, &status);
    MPI_Get_elements(&status, type, &elements);
    CHECK(elements == 4 + 2 && count_of(&status, type) == MPI_UNDEFINED);
    /* The count goes through every kind of constructor, and into a predefined pair. MPICH 4.0's
     * MPI_Status_set_elements counts whole items, and not elements as the standard says. */
#ifndef MPICH_VERSION
    MPI_Datatype pairs, both, all;
    MPI_Type_vector(2, 1, 3, MPI_SHORT_INT, &pairs);
    MPI_Type_create_struct(3, (int[]){1, 0, 1}, (MPI_Aint[]){0, 0, 64},
                           (MPI_Datatype[]){type, MPI_INT, pairs}, &both);
    MPI_Type_indexed(2, (int[]){1, 2}, (int[]){0, 2}, both, &all);
    MPI_Type_commit(&all);
    int sizes[] = {1, 8, 2, 2, 2, 4, 2, 4};
    for (int count = 0, bytes = 0; count < 60; bytes += sizes[count++ % LENGTH(sizes)]) {
        MPI_Status_set_elements(&status, all, count);
        EQUAL(count_of(&status, MPI_BYTE), bytes);
        MPI_Get_elements(&status, all, &elements);
        EQUAL(elements, count);
        MPI_Status_set_elements(&status, MPI_BYTE, bytes + 1);
        MPI_Get_elements(&status, all, &elements);
        EQUAL(elements, sizes[count % LENGTH(sizes)] == 1 ? count + 1 : MPI_UNDEFINED);
    }
    MPI_Type_free(&pairs), MPI_Type_free(&both), MPI_Type_free(&all);
#endif
    MPI_Count many;
    MPI_Status_set_elements_x(&status, MPI_INT, 3LL << 31);
    MPI_Get_elements_x(&status, MPI_INT, &many);
    CHECK(many == 3LL << 31 && count_of(&status, MPI_INT) == MPI_UNDEFINED);
    MPI_Type_free(&type);
}

/* A blocking call packs a short message into the channel, and unpacks it from there. */
static void a_strided_message_may_be_short_long_or_for_another_receive(void) {
    MPI_Datatype every_other;
    MPI_Status status;
    MPI_Type_create_resized(MPI_INT, 0, 2 * sizeof(int), &every_other);
    MPI_Type_commit(&every_other);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    for (int round = 0; round < 300 && (rank ^ 1) < ranks; round++) {
        int count = 1 + random_below(2 << round % 14), room = count + round % 3 - 1;
        int *array = numbers(2 * count + 2, rank == (rank | 1) - round % 2 ? 0 : -100000);
        if (array[0] == 0) {
            if (round % 5 == 0) MPI_Send(array, 1, every_other, rank ^ 1, 1, WORLD);
            MPI_Send(array, count, every_other, rank ^ 1, 0, WORLD);
        } else {
            FAILS(MPI_Recv(array, room, every_other, rank ^ 1, 0, WORLD, &status),
                  room < count ? MPI_ERR_TRUNCATE : MPI_SUCCESS);
            if (room >= count) EQUAL(count_of(&status, every_other), count);
            for (int i = 0; i < 2 * count + 2; i++)
                if (i % 2 || i / 2 >= count || i / 2 >= room) EQUAL(array[i], i - 100000);
                else if (room >= count) EQUAL(array[i], i);
            if (round % 5 == 0) MPI_Recv(array, 1, every_other, rank ^ 1, 1, WORLD, &status);
        }
        free(array);
    }
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_ARE_FATAL);
    MPI_Type_free(&every_other);
}

static void scattering_columns_transposes_a_matrix(void) {
    MPI_Datatype column, next_column;
    MPI_Type_create_subarray(2, (int[]){ranks, 5}, (int[]){1, 5}, (int[]){0, 0}, MPI_ORDER_FORTRAN,
                             MPI_INT, &column);
    MPI_Type_create_resized(column, 0, sizeof(int), &next_column);
    MPI_Type_commit(&next_column);
    int mine[5];
    MPI_Request request;
    MPI_Iscatter(numbers(5 * ranks, 0), 1, next_column, mine, 5, MPI_INT, 0, WORLD, &request);
    MPI_Type_free(&column), MPI_Type_free(&next_column);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    for (int i = 0; i < 5; i++) EQUAL(mine[i], i * ranks + rank);
}

static void a_datatype_tells_how_it_was_made(void) {
    MPI_Datatype vector, copy, part;
    int integers, addresses, parts, combiner, arguments[3], size;
    char name[MPI_MAX_OBJECT_NAME];
    MPI_Type_vector(2, 3, 4, MPI_LONG, &vector);
    MPI_Type_dup(vector, &copy);
    MPI_Type_free(&vector);
    MPI_Type_get_contents(copy, 0, 0, 1, NULL, NULL, &vector);
    MPI_Type_get_envelope(vector, &integers, &addresses, &parts, &combiner);
    CHECK(integers == 3 && addresses == 0 && parts == 1 && combiner == MPI_COMBINER_VECTOR);
    MPI_Type_get_contents(vector, 3, 0, 1, arguments, NULL, &part);
    CHECK(are_numbers(arguments, 3, 2) && part == MPI_LONG);
    MPI_Type_size(copy, &size);
    EQUAL(size, 6 * sizeof(long));
    MPI_Type_get_name(MPI_2INT, name, &size);
    CHECK(!strcmp(name, "MPI_2INT") && size == 8);
    MPI_Type_free(&vector), MPI_Type_free(&copy);
}

int main(void) {
    start(MPI_THREAD_SINGLE);
    RUN(random_datatypes_cover_the_places_of_their_type_maps);
    RUN(blocks_of_every_length_are_copied_exactly);
    RUN(a_struct_is_padded_as_in_c_and_travels_from_the_bottom);
    RUN(a_partial_element_is_counted_by_its_parts);
    RUN(a_strided_message_may_be_short_long_or_for_another_receive);
    RUN(scattering_columns_transposes_a_matrix);
    RUN(a_datatype_tells_how_it_was_made);
    return MPI_Finalize();
}
