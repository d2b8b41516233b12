/* What our server promises beyond the contract. Run it as root under `devmpi exec`. */
#define _GNU_SOURCE
#define _FILE_OFFSET_BITS 64
#include "harness.h"
#include <dirent.h>
#include <linux/aio_abi.h>
#include <linux/userfaultfd.h>
#include <poll.h>
#include <pthread.h>
#include <spawn.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>

enum { MAX_OPENS_PER_USER = 64, NOBODY = 65534 };

static int status_has(const char *words)
{
    char text[4096] = "";
    int status = open("/dev/devmpi/status", O_RDONLY);
    CHECK(read(status, text, sizeof text - 1) > 0 && close(status) == 0);
    return strstr(text, words) != NULL;
}

/* A close reaches the server after it has returned. */
static void await_status(const char *words)
{
    while (!status_has(words))
        usleep(1000);
}

static long copies(const char *path)
{
    char line[256], name[64];
    long count, found = 0;
    FILE *status = fopen("/dev/devmpi/status", "r");
    while (fgets(line, sizeof line, status))
        if (sscanf(line, "path %ld %63[^\n]", &count, name) == 2 && strcmp(name, path) == 0)
            found = count;
    fclose(status);
    return found;
}

static char *window(size_t len, int protection, int sharing, off_t offset)
{
    char *start = mmap(NULL, len, protection, sharing, device, offset);
    CHECK(start != MAP_FAILED);
    return start;
}

static char *shared_window(size_t len)
{
    return window(len, PROT_READ | PROT_WRITE, MAP_SHARED, 0);
}

static void each_fault_has_its_sentence(void)
{
    CHECK(command('x') && status_has("error unknown command 0x78"));
    CHECK(write(device, "g", 1) < 0 && status_has("error bad command of 1 bytes"));
    CHECK(write(device, allocate(MIB), MIB) < 0 && status_has("error bad command of"));
    CHECK(devmpi_register(device, NULL, 1) && status_has("0x0: it is null, unmapped or read-only"));
    CHECK(devmpi_register(device, ring, DEVMPI_MAX_SLOTS + 1) && status_has("has 1 to 1048576"));
    ring[2] = receive(FEED, 0, NULL, 5);
    CHECK(command('g') && status_has("slot 2: bad address (receive from rank 0, tag 0, 5 x 1 by"));
    reopen();
    CHECK(command('g') && status_has("error no ring: write 'r' first"));
}

static void a_truncated_pointer_is_named(void)
{
    struct devmpi_slot slot = {.done = 1};
    uint32_t words[3] = {'r', (uint32_t)(uintptr_t)&slot, 1};
    if (sizeof(void *) == 4) {
        CHECK(write(device, words, sizeof words) == sizeof words);
        return;
    }
    CHECK_FAILS(write(device, words, sizeof words), EFAULT);
    CHECK(status_has("truncates its pointer"));
}

static void a_ring_that_becomes_read_only_loses_no_result(void)
{
    struct devmpi_slot *slot = (struct devmpi_slot *)allocate(page());
    *slot = receive(FEED, 0, allocate(MIB), MIB);
    CHECK(devmpi_register(device, slot, 1) == 0 && mprotect(slot, page(), PROT_READ) == 0);
    CHECK_FAILS(command('g'), EFAULT);
    CHECK(!slot->done && status_has("unmapped or made read-only"));
    CHECK(mprotect(slot, page(), PROT_READ | PROT_WRITE) == 0);
    CHECK(command('g') == 0 && holds_feed(slot, 0));
    CHECK(munmap(slot, page()) == 0);
    CHECK_FAILS(command('g'), EFAULT);
}

static void a_slot_rewritten_in_flight_ends_as_it_started(void)
{
    char landed = 0;
    ring[0] = receive(SELF, 0, &landed, 1);
    CHECK(command('p') == 0);
    ring[0] = send_to(12345, 0, NULL, 0);
    ring[1] = send_to(SELF, 0, "x", 1);
    CHECK(command('g') == 0 && ended(&ring[0], DEVMPI_OK, 1) && landed == 'x');
    CHECK(status_has("rank 1") && still_receives());
}

static void the_longest_ring_works(void)
{
    struct devmpi_slot *slots = (void *)allocate(DEVMPI_MAX_SLOTS * sizeof *slots);
    for (int i = 0; i < DEVMPI_MAX_SLOTS; i++)
        slots[i] = i % 256 == 255 ? send_to(FEED, 0, "x", 1) : (struct devmpi_slot){.done = 1};
    CHECK(devmpi_register(device, slots, DEVMPI_MAX_SLOTS) == 0 && command('g') == 0);
    for (int i = 255; i < DEVMPI_MAX_SLOTS; i += 256)
        CHECK(ended(&slots[i], DEVMPI_OK, 1));
}

static void opens_past_the_limit_are_emfile(void)
{
    int last = device;
    for (int opens = 1; opens < MAX_OPENS_PER_USER; opens++)
        CHECK((last = open(device_path, O_RDWR)) >= 0);
    CHECK_FAILS(open(device_path, O_RDWR), EMFILE);
    CHECK(status_has("too many: 64 a user") && still_receives());
    CHECK(close(last) == 0 && open(device_path, O_RDWR) >= 0);
}

static void a_client_killed_with_slots_in_flight_is_cleared_away(void)
{
    pid_t child = fork();
    if (child == 0) {
        reopen();
        ring[0] = receive(SELF, 0, NULL, 0);
        CHECK(devmpi_register(device, ring, SLOTS) == 0 && command('p') == 0);
        raise(SIGKILL);
    }
    CHECK(waitpid(child, NULL, 0) == child);
    await_status("closed with slots in flight: 1 abandoned");
    await_status("\nopens 1\n");
    CHECK(still_receives());
}

static void the_program_after_an_exec_gets_eperm(void)
{
    char number[16];
    ring[0] = receive(SELF, 0, NULL, 0);
    CHECK(command('p') == 0 && sprintf(number, "%d", device) > 0);
    CHECK(execl("/proc/self/exe", "again", number, (char *)NULL) == 0);
}

/* The child opens it while it shares our memory, so the image that opened it lives on. */
static void a_spawned_program_gets_eperm_on_what_was_opened_for_it(void)
{
    posix_spawn_file_actions_t actions;
    char *arguments[] = {"again", "100", NULL};
    pid_t child;
    CHECK(posix_spawn_file_actions_init(&actions) == 0);
    CHECK(posix_spawn_file_actions_addopen(&actions, 100, device_path, O_RDWR, 0) == 0);
    CHECK(posix_spawn(&child, "/proc/self/exe", &actions, NULL, arguments, environ) == 0);
    CHECK(succeeded(child));
}

static int after_exec(const char *number)
{
    device = atoi(number);
    CHECK_FAILS(command('c'), EPERM);
    CHECK_FAILS(devmpi_register(device, ring, SLOTS), EPERM);
    CHECK(status_has("is not the program that opened the device"));
    return 0;
}

static void an_opener_that_has_changed_its_user_gets_eperm(void)
{
    CHECK(setgid(NOBODY) == 0 && setuid(NOBODY) == 0);
    CHECK_FAILS(command('g'), EPERM);
}

static void *open_and_register(void *unused)
{
    reopen();
    CHECK(devmpi_register(device, ring, SLOTS) == 0);
    return unused;
}

static void any_thread_of_the_opener_may_write(void)
{
    pthread_t thread;
    CHECK(!pthread_create(&thread, NULL, open_and_register, NULL) && !pthread_join(thread, NULL));
    CHECK(still_receives());
}

static void an_asynchronous_write_is_over_when_it_is_submitted(void)
{
    aio_context_t context = 0;
    uint32_t go = 'g';
    struct iocb write = {.aio_lio_opcode = IOCB_CMD_PWRITE, .aio_fildes = device,
                         .aio_buf = (uintptr_t)&go, .aio_nbytes = sizeof go}, *list = &write;
    ring[0] = receive(FEED, 0, allocate(MIB), MIB);
    CHECK(fcntl(device, F_SETFL, O_DIRECT) == 0 && syscall(SYS_io_setup, 1, &context) == 0);
    CHECK(syscall(SYS_io_submit, context, 1, &list) == 1 && holds_feed(&ring[0], 0));
}

static void *go(void *unused)
{
    CHECK(command('g') == 0);
    return unused;
}

/* Runs 'g' on a thread. Slot 0's page never comes until the descriptor that this returns is closed,
 * so the command stays blocked in the server. */
static int block_in_go(struct devmpi_slot *slots, pthread_t *thread)
{
    int faults = syscall(SYS_userfaultfd, 0);
    struct uffdio_api api = {.api = UFFD_API};
    char *slow = mmap(NULL, MIB, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    struct uffdio_register range = {{(uintptr_t)slow, MIB}, UFFDIO_REGISTER_MODE_MISSING, 0};
    struct uffd_msg fault;
    CHECK(ioctl(faults, UFFDIO_API, &api) == 0 && ioctl(faults, UFFDIO_REGISTER, &range) == 0);
    slots[0] = receive(FEED, 0, slow, MIB);
    CHECK(!pthread_create(thread, NULL, go, NULL) && read(faults, &fault, sizeof fault) > 0);
    return faults;
}

static void a_blocked_client_delays_no_other(void)
{
    pthread_t thread;
    int faults = block_in_go(ring, &thread);
    CHECK(close(dup(device)) == 0);
    int other = open(device_path, O_RDWR);
    struct devmpi_slot slot = receive(FEED, 0, allocate(MIB), MIB);
    CHECK(devmpi_register(other, &slot, 1) == 0 && devmpi_command(other, 'g') == 0);
    CHECK(holds_feed(&slot, 0) && status_has("rank 1") && !ring[0].done);
    CHECK(close(faults) == 0 && !pthread_join(thread, NULL) && holds_feed(&ring[0], 0));
}

static void buffers_in_the_window_take_the_split_copy(void)
{
    long before = copies("split copy");
    char *memory = window(2 * MIB, PROT_READ | PROT_WRITE, MAP_SHARED, 3 * MIB);
    ring[0] = receive(FEED, 0, memory + 17, MIB);
    ring[1] = receive(FEED, 0, allocate(MIB), MIB);
    CHECK(command('g') == 0 && holds_feed(&ring[0], 0) && holds_feed(&ring[1], 1));
    ring[0] = send_to(FEED, 0, memory, MIB);
    CHECK(command('g') == 0 && copies("split copy") == before + 2);
}

static void each_open_has_its_own_window_which_outlives_it(void)
{
    char *first = shared_window(MIB);
    ring[0] = receive(FEED, 0, first, MIB);
    CHECK(command('g') == 0);
    reopen();
    await_status("\nopens 1\n");
    CHECK(memcmp(shared_window(MIB), allocate(MIB), MIB) == 0);
    struct devmpi_slot again = receive(FEED, 0, first, MIB);
    CHECK(holds_feed(&ring[0], 0) && memset(first, 0, MIB));
    CHECK(devmpi_register(device, &again, 1) == 0 && command('g') == 0 && holds_feed(&again, 0));
}

static void what_replaces_the_window_is_ordinary_memory(void)
{
    char *memory = shared_window(MIB);
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED;
    ring[0] = receive(FEED, 0, memory, MIB);
    CHECK(command('g') == 0);
    CHECK(mmap(memory + MIB / 2, MIB / 2, PROT_READ | PROT_WRITE, flags, -1, 0) != MAP_FAILED);
    ring[0].done = 0;
    ring[1] = receive(FEED, 0, window(MIB, PROT_READ | PROT_WRITE, MAP_PRIVATE, MIB), MIB);
    CHECK(command('g') == 0 && holds_feed(&ring[0], 1) && holds_feed(&ring[1], 2));
    CHECK(memcmp(shared_window(2 * MIB) + MIB, allocate(MIB), MIB) == 0);
}

static void the_window_keeps_its_protection_and_its_end(void)
{
    ring[0] = receive(FEED, 0, window(MIB, PROT_READ, MAP_SHARED, 0), MIB);
    ring[1] = receive(FEED, 0, window(MIB, PROT_READ | PROT_WRITE, MAP_SHARED, 256 * MIB - page()), MIB);
    CHECK_FAILS(command('g'), EIO);
    CHECK(ended(&ring[0], DEVMPI_BAD_ADDRESS, 0) && ended(&ring[1], DEVMPI_BAD_ADDRESS, 0));
}

static void a_send_to_oneself_may_overlap_its_receive(void)
{
    char *memory = shared_window(MIB);
    strcpy(memory, "abcd");
    ring[0] = receive(SELF, 0, memory + 1, 1000);
    ring[1] = send_to(SELF, 0, memory, 1000);
    CHECK(command('g') == 0 && strcmp(memory, "aabcd") == 0);
}

static void a_ring_in_the_window_keeps_its_protection_and_may_be_replaced(void)
{
    struct devmpi_slot *slot = (void *)shared_window(page()), *alias = (void *)shared_window(page());
    *slot = receive(FEED, 0, allocate(MIB), MIB);
    CHECK(devmpi_register(device, slot, 1) == 0 && command('g') == 0 && holds_feed(slot, 0));
    slot->done = 0;
    CHECK(mprotect(slot, page(), PROT_READ) == 0);
    CHECK_FAILS(command('g'), EFAULT);
    CHECK(!slot->done && mprotect(slot, page(), PROT_READ | PROT_WRITE) == 0);
    CHECK(command('g') == 0 && holds_feed(slot, 1));

    alias->done = 0;
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED;
    CHECK(mmap(slot, page(), PROT_READ | PROT_WRITE, flags, -1, 0) == slot);
    *slot = receive(FEED, 0, allocate(MIB), MIB);
    CHECK(command('g') == 0 && holds_feed(slot, 2) && !alias->done);
    CHECK(munmap(slot, page()) == 0);
    CHECK_FAILS(command('g'), EFAULT);
    char *end = window(2 * page(), PROT_READ | PROT_WRITE, MAP_SHARED, 256 * MIB - page());
    CHECK_FAILS(devmpi_register(device, (void *)(end + page() - 64), 2), EFAULT);
}

static void a_ring_in_the_window_may_be_unmapped_during_a_command(void)
{
    struct devmpi_slot *slot = (void *)shared_window(page()), *alias = (void *)shared_window(page());
    pthread_t thread;
    CHECK(devmpi_register(device, slot, 1) == 0);
    int faults = block_in_go(slot, &thread);
    CHECK(munmap(slot, page()) == 0 && close(faults) == 0 && !pthread_join(thread, NULL));
    CHECK(holds_feed(alias, 0));
}

/* Slots 1 and 2 end with slot 0, and slot 3 is parked. */
static void change_during_a_command(struct devmpi_slot *slots)
{
    struct devmpi_slot expected[SLOTS];
    char landed[] = "...";
    pthread_t thread;
    slots[1] = send_to(SELF, 0, "a", 1);
    slots[2] = receive(SELF, 0, &landed[1], 1);
    slots[3].done = 1;
    CHECK(devmpi_register(device, slots, SLOTS) == 0);
    int faults = block_in_go(slots, &thread);
    for (int i = 0; i < SLOTS; i++) {
        memset(&slots[i].userdata, 7, (char *)&slots[i].status - (char *)&slots[i].userdata);
        slots[i].xmit = 7;
    }
    slots[3].status = slots[3].bytes = slots[3].tag[0] = landed[0] = landed[2] = '7';
    memcpy(expected, slots, sizeof expected);
    for (int i = 0; i < 3; i++) {
        expected[i].tag[2] = i ? SELF : FEED;
        expected[i].bytes = i ? 1 : MIB;
        expected[i].done = 1;
    }
    CHECK(close(faults) == 0 && !pthread_join(thread, NULL));
    CHECK(memcmp(expected, slots, sizeof expected) == 0 && strcmp(landed, "7a7") == 0);
}

static void what_another_thread_writes_during_a_command_stands(void)
{
    change_during_a_command(ring);
    change_during_a_command((void *)shared_window(page()));
}

static void a_poll_does_not_wait_for_another_threads_command(void)
{
    struct pollfd polled = {device, POLLIN | POLLOUT, 0};
    pthread_t thread;
    int faults = block_in_go(ring, &thread);
    CHECK(poll(&polled, 1, 10) == 0 && close(faults) == 0);
    CHECK(poll(&polled, 1, -1) == 1 && polled.revents == POLLOUT && !pthread_join(thread, NULL));
}

static void a_forked_child_polls_an_error_and_the_other_files_are_ready(void)
{
    struct pollfd polled[] = {{open("/dev/bintime", O_RDONLY), POLLIN, 0}, {device, POLLIN, 0}};
    CHECK(poll(polled, 2, 0) == 1 && polled[0].revents == POLLIN);
    pid_t child = fork();
    if (child == 0)
        exit(poll(&polled[1], 1, -1) != 1 || polled[1].revents != POLLERR);
    CHECK(succeeded(child));
}

static pid_t server;

/* How many of the server's threads may run on `cores` and nowhere else, or else anywhere else. */
static int server_threads(const cpu_set_t *cores, int on_them)
{
    char path[64];
    int count = 0;
    sprintf(path, "/proc/%d/task", (int)server);
    DIR *threads = opendir(path);
    for (struct dirent *thread; (thread = readdir(threads));) {
        cpu_set_t its;
        if (atoi(thread->d_name) && sched_getaffinity(atoi(thread->d_name), sizeof its, &its) == 0)
            count += !CPU_EQUAL(&its, cores) == !on_them;
    }
    closedir(threads);
    return count;
}

static void command_until_followed(const cpu_set_t *core)
{
    while (server_threads(core, 1) < 2)
        for (int i = 0; i < 100; i++)
            CHECK(command('g') == 0);
}

static void await_unbound(const cpu_set_t *all)
{
    while (server_threads(all, 0) > 0)
        usleep(1000);
}

static void the_server_follows_a_busy_client_and_no_idle_one(void)
{
    cpu_set_t all, one;
    CHECK(sched_getaffinity(server, sizeof all, &all) == 0);
    await_status("\nopens 1\n");
    for (int core = 0, visited = 0; core < CPU_SETSIZE && visited < 2; core++) {
        if (!CPU_ISSET(core, &all))
            continue;
        CPU_ZERO(&one);
        CPU_SET(core, &one);
        CHECK(sched_setaffinity(0, sizeof one, &one) == 0);
        command_until_followed(&one);
        await_unbound(&all);
        visited++;
    }
    /* A new open's threads must not inherit the binding. */
    command_until_followed(&one);
    CHECK(open(device_path, O_RDWR) >= 0);
    await_unbound(&all);
}

int main(int argc, char **argv)
{
    static const struct clause clauses[] = {
        CLAUSE(each_fault_has_its_sentence),
        CLAUSE(a_truncated_pointer_is_named),
        CLAUSE(a_ring_that_becomes_read_only_loses_no_result),
        CLAUSE(a_slot_rewritten_in_flight_ends_as_it_started),
        CLAUSE(the_longest_ring_works),
        CLAUSE(opens_past_the_limit_are_emfile),
        CLAUSE(a_client_killed_with_slots_in_flight_is_cleared_away),
        CLAUSE(the_program_after_an_exec_gets_eperm),
        CLAUSE(a_spawned_program_gets_eperm_on_what_was_opened_for_it),
        CLAUSE(an_opener_that_has_changed_its_user_gets_eperm),
        CLAUSE(any_thread_of_the_opener_may_write),
        CLAUSE(an_asynchronous_write_is_over_when_it_is_submitted),
        CLAUSE(a_blocked_client_delays_no_other),
        CLAUSE(buffers_in_the_window_take_the_split_copy),
        CLAUSE(each_open_has_its_own_window_which_outlives_it),
        CLAUSE(what_replaces_the_window_is_ordinary_memory),
        CLAUSE(the_window_keeps_its_protection_and_its_end),
        CLAUSE(a_send_to_oneself_may_overlap_its_receive),
        CLAUSE(a_ring_in_the_window_keeps_its_protection_and_may_be_replaced),
        CLAUSE(a_ring_in_the_window_may_be_unmapped_during_a_command),
        CLAUSE(what_another_thread_writes_during_a_command_stands),
        CLAUSE(a_poll_does_not_wait_for_another_threads_command),
        CLAUSE(a_forked_child_polls_an_error_and_the_other_files_are_ready),
        CLAUSE(the_server_follows_a_busy_client_and_no_idle_one),
    };
    server = getppid();
    return argc > 1 ? after_exec(argv[1]) : run_clauses(clauses, sizeof clauses / sizeof *clauses);
}
