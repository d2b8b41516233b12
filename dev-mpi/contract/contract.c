/*
 * The contract of /dev/mpi and /dev/bintime, as a test for people who write their own.
 *
 *     cc -I dev-mpi/include dev-mpi/contract/contract.c -o contract
 *     ./contract [MPI [BINTIME]]
 *
 * Built with DEVMPI_LIBRARY, it tests libdevmpi instead.
 * It is POSIX C99 for either word size and byte order, and prints the Test Anything Protocol.
 * The device must be outside a job: the opener is rank 1, and rank 0 is the default feed.
 * Each clause runs in a process of its own, with a new open, and fails if it hangs.
 */
#define _FILE_OFFSET_BITS 64
#define _XOPEN_SOURCE 700
#include "harness.h"
#include <time.h>

static const char *bintime_path = "/dev/bintime";

static void a_slot_is_64_bytes(void)
{
    size_t wide = sizeof(void *) == 8 ? 8 : 0;
    CHECK(sizeof(struct devmpi_slot) == 64);
    CHECK(offsetof(struct devmpi_slot, count) == 16 + wide);
    CHECK(offsetof(struct devmpi_slot, done) == 44 + wide);
    CHECK(offsetof(struct devmpi_slot, bytes) == 48 + wide);
}

static void a_zeroed_slot_receives_the_feed_and_clearing_done_repeats_it(void)
{
    for (int i = 0; i < SLOTS; i++)
        ring[i] = (struct devmpi_slot){.userdata = allocate(MIB), .count = MIB / 4, .datatype = 4};
    for (int round = 0; round < 3; round++) {
        CHECK(command('g') == 0);
        for (int i = 0; i < SLOTS; i++) {
            CHECK(holds_feed(&ring[i], round * SLOTS + i));
            CHECK(ring[i].tag[0] == 0 && ring[i].tag[1] == 0 && ring[i].tag[2] == FEED);
            ring[i].done = 0;
        }
    }
}

static void the_device_sets_only_tag_status_bytes_and_done(void)
{
    struct devmpi_slot expected[SLOTS];
    char text[] = "hello", landed[] = "........";
    memset(ring, 0xAB, sizeof expected);
    for (int i = 0; i < 2; i++) {
        ring[i].userdata = i ? landed : text;
        ring[i].count = i ? 8 : 5;
        ring[i].datatype = 1;
        ring[i].source = SELF;
        ring[i].xmit = i ? 0 : 0xABABABAB;
        ring[i].done = 0;
    }
    memcpy(expected, ring, sizeof expected);
    for (int i = 0; i < 2; i++) {
        expected[i].tag[2] = SELF;
        expected[i].status = DEVMPI_OK;
        expected[i].bytes = 5;
        expected[i].done = 1;
    }
    CHECK(command('g') == 0);
    CHECK(memcmp(expected, ring, sizeof expected) == 0);
    CHECK(strcmp(landed, "hello...") == 0);
}

static void a_ring_needs_only_8_byte_alignment(void)
{
    struct devmpi_slot *slot = (struct devmpi_slot *)(allocate(page()) + 8);
    *slot = receive(FEED, 0, allocate(MIB), MIB);
    CHECK(devmpi_register(device, slot, 1) == 0);
    CHECK(command('g') == 0 && holds_feed(slot, 0));
    CHECK_FAILS(devmpi_register(device, (void *)((uintptr_t)slot + 4), 1), EINVAL);
}

static void the_length_of_a_write_tells_its_word_size(void)
{
    uint64_t wide[3] = {'r', (uintptr_t)ring, SLOTS}, wide_go = 'g';
    uint32_t narrow_go = 'g';
    CHECK(write(device, wide, sizeof wide) == sizeof wide);
    ring[0] = receive(FEED, 0, allocate(MIB), MIB);
    CHECK(write(device, &narrow_go, 4) == 4 && holds_feed(&ring[0], 0));
    ring[0].done = 0;
    CHECK(write(device, &wide_go, 8) == 8 && holds_feed(&ring[0], 1));
}

static void a_bad_command_is_einval_and_harms_nothing(void)
{
    uintptr_t words[4] = {'g'}, r[4] = {'r', (uintptr_t)ring, 1};
    CHECK_FAILS(command('x'), EINVAL);
    CHECK_FAILS(write(device, words, 1), EINVAL);
    CHECK_FAILS(write(device, words, 3 * sizeof *words), EINVAL);
    CHECK_FAILS(write(device, r, sizeof *r), EINVAL);
    CHECK_FAILS(write(device, r, 2 * sizeof *r), EINVAL);
    CHECK_FAILS(write(device, r, sizeof r), EINVAL);
    CHECK_FAILS(devmpi_register(device, ring, 0), EINVAL);
    CHECK_FAILS(devmpi_register(device, ring, SIZE_MAX), EINVAL);
    CHECK(still_receives());
}

static void a_command_before_r_is_einval(void)
{
    reopen();
    for (const char *verb = "gpwc"; *verb; verb++)
        CHECK_FAILS(command(*verb), EINVAL);
}

static void a_bad_ring_is_efault_and_the_earlier_ring_stands(void)
{
    CHECK_FAILS(devmpi_register(device, NULL, 1), EFAULT);
    CHECK_FAILS(devmpi_register(device, guarded(0, PROT_NONE), 1), EFAULT);
    CHECK_FAILS(devmpi_register(device, guarded(0, PROT_READ), 1), EFAULT);
    CHECK_FAILS(devmpi_register(device, guarded(64, PROT_READ), 2), EFAULT);
    CHECK(still_receives());
}

static void r_replaces_the_ring_unless_slots_are_in_flight(void)
{
    struct devmpi_slot other = receive(FEED, 0, allocate(MIB), MIB);
    ring[0] = receive(SELF, 0, NULL, 0);
    CHECK(command('p') == 0);
    CHECK_FAILS(devmpi_register(device, &other, 1), EBUSY);
    CHECK(command('c') == 0 && devmpi_register(device, &other, 1) == 0);
    ring[0].done = 0;
    CHECK(command('g') == 0 && holds_feed(&other, 0) && !ring[0].done);
}

static void a_bad_buffer_fails_only_its_own_slot(void)
{
    struct devmpi_slot bad[] = {
        receive(FEED, 0, NULL, MIB),
        receive(FEED, 0, guarded(0, PROT_NONE), MIB),
        receive(FEED, 0, guarded(0, PROT_READ), MIB),
        receive(FEED, 0, guarded(MIB - 1, PROT_READ), MIB),
        send_to(FEED, 0, guarded(0, PROT_NONE), 8),
        send_to(FEED, 0, guarded(MIB - 1, PROT_NONE), MIB),
    };
    for (size_t i = 0; i < sizeof bad / sizeof *bad; i++) {
        ring[0] = bad[i];
        ring[1] = send_to(FEED, 0, "fine", 4);
        CHECK_FAILS(command('g'), EIO);
        CHECK(ended(&ring[0], DEVMPI_BAD_ADDRESS, 0) && ended(&ring[1], DEVMPI_OK, 4));
    }
}

static void a_length_is_count_times_datatype_in_64_bits(void)
{
    /* In 32 bits this would be 1. */
    ring[0] = send_to(FEED, 0, guarded(1, PROT_NONE), UINT32_MAX);
    ring[0].datatype = UINT32_MAX;
    ring[1] = send_to(FEED, 0, NULL, UINT32_MAX);
    ring[1].datatype = 0;
    CHECK_FAILS(command('g'), EIO);
    CHECK(ended(&ring[0], DEVMPI_BAD_ADDRESS, 0) && ended(&ring[1], DEVMPI_OK, 0));
}

static void a_rank_outside_the_job_is_a_bad_rank(void)
{
    ring[0] = receive(2, 0, NULL, 0);
    ring[1] = send_to(2, 0, NULL, 0);
    ring[2] = send_to(DEVMPI_ANY, 0, NULL, 0);
    CHECK_FAILS(command('g'), EIO);
    for (int i = 0; i < 3; i++)
        CHECK(ended(&ring[i], DEVMPI_BAD_RANK, 0));
}

static void what_could_never_match_fails_instead_of_hanging(void)
{
    ring[0] = receive(SELF, 0, NULL, 0);
    ring[1] = receive(FEED, 7, NULL, 0);
    ring[2] = send_to(SELF, DEVMPI_ANY, NULL, 0);
    CHECK_FAILS(command('g'), EIO);
    for (int i = 0; i < 3; i++)
        CHECK(ended(&ring[i], DEVMPI_INVALID, 0));
}

static void truncation_fills_the_buffer_and_consumes_the_message(void)
{
    char landed[] = "....";
    ring[0] = send_to(SELF, 0, "abcd", 4);
    ring[1] = receive(SELF, 0, landed, 2);
    ring[2] = receive(FEED, 0, guarded(100, PROT_NONE), 100);
    ring[3] = receive(FEED, 0, allocate(MIB), MIB);
    CHECK_FAILS(command('g'), EIO);
    CHECK(ended(&ring[0], DEVMPI_OK, 4) && ended(&ring[1], DEVMPI_TRUNCATED, 2));
    CHECK(strcmp(landed, "ab..") == 0);
    CHECK(ended(&ring[2], DEVMPI_TRUNCATED, 100) && holds_feed(&ring[3], 1));
}

static void unexpected_messages_match_by_tag_and_communicator_in_order(void)
{
    char landed[] = "....";
    for (int i = 0; i < 4; i++) {
        ring[i] = send_to(SELF, i == 1 ? 6 : 5, &"abcd"[i], 1);
        ring[i].comm = i == 0 ? 9 : 8;
    }
    CHECK(command('g') == 0);
    ring[0] = receive(SELF, 5, &landed[0], 1);
    ring[1] = receive(DEVMPI_ANY, DEVMPI_ANY, &landed[1], 1);
    ring[2] = receive(SELF, DEVMPI_ANY, &landed[2], 1);
    ring[3] = receive(DEVMPI_ANY, 5, &landed[3], 1);
    for (int i = 0; i < 4; i++)
        ring[i].comm = i == 3 ? 9 : 8;
    CHECK(command('g') == 0 && strcmp(landed, "cbda") == 0);
    CHECK(ring[1].tag[0] == 8 && ring[1].tag[1] == 6 && ring[1].tag[2] == SELF);
}

static void the_communicator_is_never_a_wildcard(void)
{
    ring[0] = send_to(SELF, 0, NULL, 0);
    ring[1] = receive(SELF, 0, NULL, 0);
    ring[1].comm = DEVMPI_ANY;
    CHECK_FAILS(command('g'), EIO);
    CHECK(ended(&ring[1], DEVMPI_INVALID, 0));
}

static void slots_match_in_the_order_started_and_are_read_once(void)
{
    char landed[] = "...";
    ring[1] = receive(SELF, 0, &landed[0], 1);
    CHECK(command('p') == 0 && !ring[1].done);
    ring[1].userdata = &landed[2];
    ring[1].itag = 3;
    ring[0] = receive(SELF, 0, &landed[1], 1);
    ring[2] = send_to(SELF, 0, "a", 1);
    ring[3] = send_to(SELF, 0, "b", 1);
    CHECK(command('g') == 0 && strcmp(landed, "ab.") == 0);
}

static void a_long_message_reaches_oneself_and_the_feed_swallows_one(void)
{
    ring[0] = receive(FEED, 0, allocate(MIB), MIB);
    CHECK(command('g') == 0);
    ring[1] = send_to(SELF, 0, ring[0].userdata, MIB);
    ring[2] = receive(SELF, 0, allocate(MIB), MIB);
    ring[3] = send_to(FEED, 12, ring[0].userdata, MIB);
    CHECK(command('g') == 0 && holds_feed(&ring[2], 0) && ended(&ring[3], DEVMPI_OK, MIB));
}

static void p_makes_progress_and_returns(void)
{
    /* Otherwise a file that does nothing would be polled until the alarm. */
    CHECK(still_receives());
    ring[0] = receive(SELF, 0, NULL, 0);
    ring[1] = receive(FEED, 0, allocate(MIB), MIB);
    while (!ring[1].done)
        CHECK(command('p') == 0);
    CHECK(holds_feed(&ring[1], 1) && !ring[0].done);
}

static void w_returns_when_one_more_slot_is_done_or_none_is_in_flight(void)
{
    CHECK(command('w') == 0);
    ring[0] = receive(SELF, 0, NULL, 0);
    ring[1] = receive(FEED, 0, allocate(MIB), MIB);
    CHECK(command('w') == 0 && holds_feed(&ring[1], 0) && !ring[0].done);
}

static void c_cancels_the_receives_that_are_not_matched(void)
{
    char landed = '.';
    ring[0] = receive(SELF, 0, &landed, 1);
    CHECK(command('p') == 0 && command('c') == 0 && ended(&ring[0], DEVMPI_CANCELLED, 0));
    ring[1] = send_to(SELF, 0, "a", 1);
    CHECK(command('g') == 0 && landed == '.');
    ring[0].done = 0;
    CHECK(command('g') == 0 && landed == 'a');
}

static void c_sets_every_result_whatever_the_slot_held(void)
{
    ring[0] = receive(SELF, 0, NULL, 0);
    ring[0].status = DEVMPI_CANCELLED;
    CHECK(command('p') == 0);
    ring[0].status = DEVMPI_OK;
    ring[0].bytes = 7;
    CHECK(command('c') == 0 && ended(&ring[0], DEVMPI_CANCELLED, 0));
}

static void a_forked_child_gets_eperm(void)
{
    ring[0] = receive(FEED, 0, allocate(MIB), MIB);
    pid_t child = fork();
    if (child == 0) {
        CHECK_FAILS(command('g'), EPERM);
        exit(0);
    }
    CHECK(succeeded(child) && !ring[0].done && still_receives());
}

static void each_open_has_a_feed_of_its_own(void)
{
    CHECK(still_receives());
    device = open(device_path, O_RDWR);
    CHECK(devmpi_register(device, ring, SLOTS) == 0 && still_receives());
}

static void bintime_gives_whole_big_endian_fields_at_any_offset(void)
{
    unsigned char first[32], second[32];
    int bintime = open(bintime_path, O_RDONLY);
    CHECK(read(bintime, first, sizeof first) == 24);
    CHECK(pread(bintime, second, 20, 12345) == 16);
    uint64_t seconds = devmpi_big_endian(first) / 1000000000, now = (uint64_t)time(NULL);
    CHECK(seconds + 3600 > now && seconds < now + 3600);
    CHECK(devmpi_big_endian(second) >= devmpi_big_endian(first));
    CHECK(devmpi_big_endian(second + 8) >= devmpi_big_endian(first + 8));
    CHECK(devmpi_big_endian(first + 16) > 0);
}

int main(int argc, char **argv)
{
    static const struct clause clauses[] = {
        CLAUSE(a_slot_is_64_bytes),
        CLAUSE(a_zeroed_slot_receives_the_feed_and_clearing_done_repeats_it),
        CLAUSE(the_device_sets_only_tag_status_bytes_and_done),
        CLAUSE(a_ring_needs_only_8_byte_alignment),
        CLAUSE(the_length_of_a_write_tells_its_word_size),
        CLAUSE(a_bad_command_is_einval_and_harms_nothing),
        CLAUSE(a_command_before_r_is_einval),
        CLAUSE(a_bad_ring_is_efault_and_the_earlier_ring_stands),
        CLAUSE(r_replaces_the_ring_unless_slots_are_in_flight),
        CLAUSE(a_bad_buffer_fails_only_its_own_slot),
        CLAUSE(a_length_is_count_times_datatype_in_64_bits),
        CLAUSE(a_rank_outside_the_job_is_a_bad_rank),
        CLAUSE(what_could_never_match_fails_instead_of_hanging),
        CLAUSE(truncation_fills_the_buffer_and_consumes_the_message),
        CLAUSE(unexpected_messages_match_by_tag_and_communicator_in_order),
        CLAUSE(the_communicator_is_never_a_wildcard),
        CLAUSE(slots_match_in_the_order_started_and_are_read_once),
        CLAUSE(a_long_message_reaches_oneself_and_the_feed_swallows_one),
        CLAUSE(p_makes_progress_and_returns),
        CLAUSE(w_returns_when_one_more_slot_is_done_or_none_is_in_flight),
        CLAUSE(c_cancels_the_receives_that_are_not_matched),
        CLAUSE(c_sets_every_result_whatever_the_slot_held),
        CLAUSE(a_forked_child_gets_eperm),
        CLAUSE(each_open_has_a_feed_of_its_own),
        CLAUSE(bintime_gives_whole_big_endian_fields_at_any_offset),
    };
    device_path = argc > 1 ? argv[1] : device_path;
    bintime_path = argc > 2 ? argv[2] : bintime_path;
    return run_clauses(clauses, sizeof clauses / sizeof *clauses);
}
