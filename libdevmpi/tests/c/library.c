/* What libdevmpi adds to the device's contract. The clauses run outside a job, but for those that need
 * a process in which no feed's thread makes descriptors. */
#define _GNU_SOURCE
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <poll.h>
#include <pthread.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/time.h>

#include "harness.h"

static const char *status(void)
{
    static char text[4096];
    int file = open("/dev/devmpi/status", O_RDONLY);
    ssize_t len = read(file, text, sizeof text - 1);
    CHECK(len > 0 && close(file) == 0);
    text[len] = 0;
    return text;
}

static int control(const char *text)
{
    int file = open("/dev/devmpi/ctl", O_WRONLY);
    return write(file, text, strlen(text)) < 0 ? -1 : close(file);
}

static int is_readable(int descriptor, int milliseconds)
{
    return poll(&(struct pollfd){.fd = descriptor, .events = POLLIN}, 1, milliseconds);
}

static void the_programs_own_calls_are_not_replaced(void)
{
    CHECK_FAILS(syscall(SYS_write, device, "g\0\0", 4), EBADF);
    int ends[2];
    char landed = 0;
    CHECK(pipe(ends) == 0 && write(ends[1], "x", 1) == 1);
    CHECK(read(ends[0], &landed, 1) == 1 && landed == 'x' && close(ends[1]) == 0);
    CHECK(read(ends[0], &landed, 1) == 0);
    CHECK_FAILS(write(-1, "x", 1), EBADF);
    CHECK_FAILS(open("/dev/mpi/none", O_RDONLY), ENOENT);
}

static void a_number_that_was_closed_behind_its_back_is_reused_cleanly(void)
{
    CHECK(syscall(SYS_close, device) == 0 && open("/dev/null", O_WRONLY) == device);
    CHECK(command('x') == 0 && strstr(status(), "opens 0\n"));
}

static void ctl_sets_the_next_feed_and_status_counts(void)
{
    CHECK_FAILS(control("size 1 2"), EINVAL);
    CHECK(strstr(devmpi_error(), "ctl: \"size 1 2\""));
    CHECK(control("size 100") == 0);
    open_parked();
    ring[0] = receive(FEED, 0, allocate(MIB), MIB);
    ring[1] = send_to(FEED, 0, "abc", 3);
    CHECK(command('g') == 0 && ended(&ring[0], DEVMPI_OK, 100));
    CHECK(strstr(status(), "opens 1\ncommands 3\nsent 1\nreceived 1\nbytes 103\n"));
    CHECK(strstr(status(), "rank 1\nsize 2\nfeed own\ntransport "));
    CHECK(devmpi_rank() == SELF && devmpi_size() == 2);
    CHECK_FAILS(open("/dev/devmpi/status", O_RDWR), EACCES);
}

static void an_error_has_the_mounted_devices_words(void)
{
    CHECK(strcmp(devmpi_error(), "none") == 0);
    ring[1] = send_to(9, 7, NULL, 0);
    CHECK_FAILS(command('g'), EIO);
    const char *words = "slot 1: bad rank (send to rank 9, tag 7, 0 x 1 bytes at 0x0)";
    CHECK(strcmp(devmpi_error(), words) == 0 && errno == EIO);
}

static void a_bad_pointer_in_a_call_is_efault(void)
{
    int clock = open("/dev/bintime", O_RDONLY), ctl = open("/dev/devmpi/ctl", O_RDWR);
    CHECK_FAILS(open(NULL, O_RDWR), EFAULT);
    CHECK_FAILS(open(memcpy(guarded(4, PROT_NONE), "/dev", 4), O_RDWR), EFAULT);
    CHECK_FAILS(write(device, NULL, 4), EFAULT);
    CHECK_FAILS(write(device, guarded(2, PROT_NONE), 4), EFAULT);
    CHECK_FAILS(read(clock, guarded(4, PROT_READ), 8), EFAULT);
    CHECK_FAILS(read(ctl, NULL, 8), EFAULT);
    CHECK_FAILS(write(ctl, guarded(0, PROT_NONE), 8), EFAULT);
}

static void a_buffer_that_was_bad_is_good_once_it_is_mapped(void)
{
    void *buffer = guarded(0, PROT_NONE);
    ring[0] = receive(FEED, 0, buffer, MIB);
    CHECK_FAILS(command('g'), EIO);
    CHECK(mprotect(buffer, MIB, PROT_READ | PROT_WRITE) == 0);
    ring[0].done = 0;
    CHECK(command('g') == 0 && holds_feed(&ring[0], 1));
}

static void a_good_buffer_vouches_for_no_other_use_length_or_neighbour(void)
{
    char *constant = guarded(0, PROT_READ), *pages = allocate(2 * page());
    ring[0] = send_to(SELF, 0, constant, 8);
    ring[1] = receive(SELF, 0, pages, 8);
    CHECK(command('g') == 0 && mprotect(pages + page(), page(), PROT_NONE) == 0);
    ring[0] = receive(FEED, 0, constant, 8);
    ring[1] = receive(FEED, 0, pages, 2 * page());
    ring[2] = receive(FEED, 0, pages + page(), 8);
    CHECK_FAILS(command('g'), EIO);
    for (int i = 0; i < 3; i++)
        CHECK(ended(&ring[i], DEVMPI_BAD_ADDRESS, 0));
}

static void a_short_message_fits_the_good_start_of_a_bad_buffer(void)
{
    char *buffer = guarded(4, PROT_NONE);
    ring[0] = send_to(SELF, 0, "abc", 4);
    ring[1] = receive(SELF, 0, buffer, MIB);
    CHECK(command('g') == 0 && strcmp(buffer, "abc") == 0);
}

static void a_buffer_is_good_when_no_descriptor_is_left_to_check_it(void)
{
    ring[0] = send_to(0, 0, "abc", 4);
    ring[1] = receive(0, 0, allocate(4), 4);
    CHECK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){3, 3}) == 0);
    CHECK(command('g') == 0 && strcmp(ring[1].userdata, "abc") == 0);
}

static void a_buffer_is_checked_only_when_it_is_first_seen(void)
{
    /* A check begins by opening a file. From here on that ends the process. */
    struct sock_filter no_opens[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_openat, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    char *pages = allocate(8 * page());
    for (int i = 0; i < 1000; i++) {
        if (i == 4) {
            CHECK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
            CHECK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){4, no_opens}) == 0);
        }
        ring[0] = send_to(0, 0, "abc", 4);
        ring[1] = receive(0, 0, pages + i % 4 * 2 * page() + i, 4);
        CHECK(devmpi_register(device, ring, 2) == 0 && command('g') == 0);
        CHECK(strcmp(ring[1].userdata, "abc") == 0);
    }
}

static void device_memory_is_zeroed_and_takes_one_copy(void)
{
    devmpi_free(memset(devmpi_alloc(MIB), 0xFF, MIB));
    char *buffer = devmpi_alloc(MIB);
    CHECK(buffer[0] == 0 && memcmp(buffer, buffer + 1, MIB - 1) == 0);
    ring[0] = receive(FEED, 0, buffer, MIB);
    CHECK(command('g') == 0 && holds_feed(&ring[0], 0));
    CHECK(strstr(status(), "path 1 split copy\n"));
    CHECK(devmpi_alloc(SIZE_MAX) == NULL);
}

static void realloc_keeps_the_bytes_between_both_kinds_of_memory(void)
{
    char *block = strcpy(devmpi_realloc(NULL, 4), "abc");
    size_t lens[] = {100, MIB, 9 * MIB, 4, MIB};
    for (size_t i = 0; i < sizeof lens / sizeof *lens; i++) {
        CHECK((block = devmpi_realloc(block, lens[i])) && strcmp(block, "abc") == 0);
        block[lens[i] - 1] = 0;
    }
    CHECK(devmpi_realloc(block, SIZE_MAX) == NULL && strcmp(block, "abc") == 0);
    ring[0] = receive(FEED, 0, block, MIB);
    CHECK(command('g') == 0 && strstr(status(), "path 1 split copy\n"));
    devmpi_free(block);
    devmpi_free(malloc(MIB));
    devmpi_free(NULL);
}

static void the_descriptor_is_readable_only_with_slots_in_flight(void)
{
    int ready = devmpi_descriptor(device);
    CHECK(ready >= 0 && devmpi_descriptor(device) == ready && !is_readable(ready, 20));
    for (int number = 0; number < 20; number++) {
        ring[0] = receive(FEED, 0, allocate(MIB), MIB);
        while (command('p') == 0 && !ring[0].done)
            CHECK(is_readable(ready, -1));
        CHECK(holds_feed(&ring[0], number) && !is_readable(ready, 0));
    }
}

static void *give_commands(void *unused)
{
    for (int i = 0; i < 2000; i++)
        CHECK(command('g') == 0 && devmpi_register(device, ring, SLOTS) == 0);
    return unused;
}

static void threads_take_turns(void)
{
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, give_commands, NULL) == 0);
    give_commands(NULL);
    CHECK(pthread_join(thread, NULL) == 0 && strstr(status(), "commands 8001\n"));
}

static void the_feed_takes_none_of_the_programs_signals(void)
{
    sigset_t set;
    int number;
    CHECK(sigemptyset(&set) == 0 && sigaddset(&set, SIGTERM) == 0);
    CHECK(pthread_sigmask(SIG_BLOCK, &set, NULL) == 0 && kill(getpid(), SIGTERM) == 0);
    CHECK(still_receives() && sigwait(&set, &number) == 0 && number == SIGTERM);
}

static void a_forked_child_keeps_the_clock_and_opens_a_device_of_its_own(void)
{
    int clock = open("/dev/bintime", O_RDONLY);
    char field[8];
    pid_t child = fork();
    if (child == 0) {
        open_parked();
        CHECK(read(clock, field, 8) == 8 && still_receives() && strstr(status(), "opens 1\n"));
        exit(0);
    }
    CHECK(succeeded(child) && still_receives());
}

static void a_forked_child_has_its_own_copy_of_device_memory(void)
{
    char *block = strcpy(devmpi_alloc(MIB), "parent");
    pid_t child = fork();
    if (child == 0) {
        CHECK(strcmp(block, "parent") == 0);
        strcpy(block, "child");
        exit(0);
    }
    CHECK(succeeded(child) && strcmp(block, "parent") == 0);
}

static void a_close_ends_the_feeds_thread(void)
{
    CHECK(close(device) == 0);
    for (int number = 3; number < 64; number++) {
        char path[32], target[32] = "";
        sprintf(path, "/proc/self/fd/%d", number);
        CHECK(readlink(path, target, sizeof target - 1) < 0 || !strstr(target, "devmpi-outbox"));
    }
}

static void receive_at_exit(void)
{
    _exit(still_receives() ? 7 : 1);
}

static void the_end_of_the_last_thread_is_an_exit(void)
{
    int status;
    pid_t child = fork();
    if (child == 0) {
        open_parked();
        CHECK(atexit(receive_at_exit) == 0);
        pthread_exit(NULL);
    }
    CHECK(waitpid(child, &status, 0) == child && WIFEXITED(status) && WEXITSTATUS(status) == 7);
}

static void too_many_files_are_emfile(void)
{
    int last = -1;
    CHECK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){100, 100}) == 0);
    for (int file; (file = open("/dev/bintime", O_RDONLY)) >= 0;)
        last = file;
    CHECK(errno == EMFILE);
    CHECK(close(last) == 0 && open("/dev/bintime", O_RDONLY) == last);
}

static void do_nothing(int number)
{
    (void)number;
}

/* Rank 0 waits for rank 1, which first waits for it. */
static void wait_in_a_job(void)
{
    char landed = 0;
    if (devmpi_rank() == 1) {
        ring[0] = receive(0, 0, NULL, 0);
        CHECK(command('g') == 0 && usleep(20000) == 0);
        ring[0] = send_to(0, 0, "a", 1);
        /* It exits without a close, and the message is still delivered. */
        CHECK(command('g') == 0);
        return;
    }
    CHECK_FAILS(open(device_path, O_RDWR), EBUSY);
    CHECK(strstr(devmpi_error(), "only one"));
    open_parked();
    pid_t child = fork();
    if (child == 0) {
        CHECK_FAILS(open(device_path, O_RDWR), EPERM);
        exit(!strstr(devmpi_error(), "forked child"));
    }
    CHECK(succeeded(child));

    CHECK(sigaction(SIGALRM, &(struct sigaction){.sa_handler = do_nothing}, NULL) == 0);
    CHECK(setitimer(ITIMER_REAL, &(struct itimerval){{0, 20000}, {0, 20000}}, NULL) == 0);
    ring[0] = receive(1, 0, &landed, 1);
    CHECK_FAILS(command('g'), EINTR);
    CHECK(setitimer(ITIMER_REAL, &(struct itimerval){{0, 0}, {0, 0}}, NULL) == 0);

    /* With nothing to do, the descriptor comes to rest. A message then wakes it. */
    int ready = devmpi_descriptor(device);
    for (int wakings = 0; is_readable(ready, 2); wakings++)
        CHECK(wakings < 1000 && command('p') == 0);
    ring[1] = send_to(1, 0, NULL, 0);
    while (command('p') == 0 && !ring[0].done)
        CHECK(is_readable(ready, -1));
    CHECK(landed == 'a' && strstr(status(), "feed none\ntransport "));
}

static void answer_at_the_third(int number)
{
    static int signals;
    if (++signals == 3)
        kill(*(pid_t *)ring[0].userdata, number);
}

/* Rank 1 sends its process id, and then answers only when rank 0's handler has run three times. */
static void restart_in_a_job(void)
{
    pid_t process = getpid();
    if (devmpi_rank() == 1) {
        sigset_t set;
        CHECK(sigemptyset(&set) == 0 && sigaddset(&set, SIGALRM) == 0 && sigprocmask(SIG_BLOCK, &set, NULL) == 0);
        ring[0] = send_to(0, 0, &process, sizeof process);
        CHECK(command('g') == 0 && sigwaitinfo(&set, NULL) == SIGALRM);
        ring[0] = send_to(0, 0, NULL, 0);
        CHECK(command('g') == 0);
        return;
    }
    ring[0] = receive(1, 0, &process, sizeof process);
    CHECK(command('g') == 0 && signal(SIGALRM, answer_at_the_third) != SIG_ERR);
    ualarm(20000, 20000);
    ring[1] = receive(1, 0, NULL, 0);
    CHECK(command('g') == 0 && signal(SIGALRM, SIG_IGN) != SIG_ERR);
}

/* Rank 1 is killed while rank 0 sleeps on the descriptor. */
static void lose_a_peer(void)
{
    if (devmpi_rank() == 1) {
        ring[0] = receive(0, 0, NULL, 0);
        CHECK(command('g') == 0);
        raise(SIGKILL);
    }
    int ready = devmpi_descriptor(device);
    ring[0] = send_to(1, 0, NULL, 0);
    ring[1] = receive(1, 0, devmpi_alloc(MIB), MIB);
    while (command('p') == 0)
        CHECK(is_readable(ready, -1));
    CHECK(errno == EIO && ended(&ring[1], DEVMPI_PEER_LOST, 0));
    puts(devmpi_error());
}

/* Sends more than the peer's kernel takes, unless a slot fails or the `verb` leaves it in flight. */
static void flood(char verb)
{
    static char bytes[16000];
    alarm(SECONDS_PER_CLAUSE);
    for (int i = 0; i < 100 && ring[0].done; i++) {
        ring[0] = send_to(!devmpi_rank(), 0, bytes, sizeof bytes);
        if (command(verb) < 0)
            break;
    }
}

/* Gives the process id of the other rank, which is then connected. */
static pid_t greet(void)
{
    pid_t ours = getpid(), theirs;
    ring[0] = send_to(!devmpi_rank(), 0, &ours, sizeof ours);
    ring[1] = receive(!devmpi_rank(), 0, &theirs, sizeof theirs);
    CHECK(command('g') == 0);
    return theirs;
}

static void flood_and_close(void)
{
    greet();
    flood('g');
    CHECK(close(device) == 0);
}

static void flood_and_fail(void)
{
    greet();
    flood('g');
    exit(3);
}

static void fail_beside_a_peer_that_never_reads(void)
{
    pid_t peer = greet();
    if (devmpi_rank() == 0) {
        flood('p');
        exit(3);
    }
    while (kill(peer, 0) == 0)
        usleep(10000);
}

static int speaks_last;

static void exchange(void)
{
    int peer = !devmpi_rank();
    ring[0] = receive(peer, 0, NULL, 0);
    ring[1] = send_to(peer, 0, NULL, 0);
    puts(command('g') == 0 ? "exchanged" : strerror(errno));
}

__attribute__((destructor)) static void exchange_in_a_destructor(void)
{
    if (speaks_last)
        exchange();
}

static void send_a_million_to_oneself(void)
{
    char landed[4];
    for (int i = 0; i < 1000000; i++) {
        ring[0] = send_to(SELF, 0, "abc", 4);
        ring[1] = receive(SELF, 0, landed, 4);
        CHECK(command('g') == 0);
    }
}

static void speak_last(void)
{
    speaks_last = 1;
}

static void be_fed_by_a_partner(void)
{
    CHECK(devmpi_rank() == SELF && still_receives() && strstr(status(), "feed rank "));
}

static void fail_and_never_ask(void)
{
    command('x');
}

int main(int argc, char **argv)
{
    static const struct clause clauses[] = {
        CLAUSE(the_programs_own_calls_are_not_replaced),
        CLAUSE(ctl_sets_the_next_feed_and_status_counts),
        CLAUSE(an_error_has_the_mounted_devices_words),
        CLAUSE(a_bad_pointer_in_a_call_is_efault),
        CLAUSE(a_buffer_that_was_bad_is_good_once_it_is_mapped),
        CLAUSE(a_good_buffer_vouches_for_no_other_use_length_or_neighbour),
        CLAUSE(a_short_message_fits_the_good_start_of_a_bad_buffer),
        CLAUSE(device_memory_is_zeroed_and_takes_one_copy),
        CLAUSE(realloc_keeps_the_bytes_between_both_kinds_of_memory),
        CLAUSE(the_descriptor_is_readable_only_with_slots_in_flight),
        CLAUSE(threads_take_turns),
        CLAUSE(the_feed_takes_none_of_the_programs_signals),
        CLAUSE(a_forked_child_keeps_the_clock_and_opens_a_device_of_its_own),
        CLAUSE(a_forked_child_has_its_own_copy_of_device_memory),
        CLAUSE(a_close_ends_the_feeds_thread),
        CLAUSE(the_end_of_the_last_thread_is_an_exit),
    };
    static const struct clause scenes[] = {
        CLAUSE(wait_in_a_job),
        CLAUSE(lose_a_peer),
        CLAUSE(restart_in_a_job),
        CLAUSE(a_number_that_was_closed_behind_its_back_is_reused_cleanly),
        CLAUSE(a_buffer_is_good_when_no_descriptor_is_left_to_check_it),
        CLAUSE(a_buffer_is_checked_only_when_it_is_first_seen),
        CLAUSE(too_many_files_are_emfile),
        CLAUSE(flood_and_close),
        CLAUSE(flood_and_fail),
        CLAUSE(fail_beside_a_peer_that_never_reads),
        CLAUSE(send_a_million_to_oneself),
        CLAUSE(be_fed_by_a_partner),
        CLAUSE(fail_and_never_ask),
        CLAUSE(speak_last),
    };
    if (argc < 2)
        return run_clauses(clauses, sizeof clauses / sizeof *clauses);
    /* It is registered before the library's own handler, and so runs after it. */
    if (strcmp(argv[1], "speak_last") == 0)
        CHECK(atexit(exchange) == 0);
    return run_clause(scenes, sizeof scenes / sizeof *scenes, argv[1]);
}
