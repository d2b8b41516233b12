/* heap CASE: a program that knows nothing of the shared heap, but for looking at its own maps. */
#define _GNU_SOURCE
#include "maps.h"
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <malloc.h>
#include <pthread.h>
#include <stdint.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <ucontext.h>
#include <unistd.h>

static void *filled(size_t len, int byte) {
    void *block = malloc(len);
    CHECK(block);
    return memset(block, byte, len);
}

static int holds(const void *block, size_t len, int byte) {
    const unsigned char *bytes = block;
    return !len || (bytes[0] == byte && !memcmp(bytes, bytes + 1, len - 1));
}

/* The memory that the segments hold, whether or not it is mapped. */
static size_t held(void) {
    size_t bytes = 0;
    for (int number = 3; number < 400; number++) {
        struct stat file;
        if (fcntl(number, F_GET_SEALS) > 0 && !fstat(number, &file)) bytes += file.st_blocks * 512;
    }
    return bytes;
}

static long faults(void) {
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    return usage.ru_minflt;
}

static size_t proc_bytes(const char *file, const char *name) {
    FILE *status = fopen(file, "r");
    char line[256];
    while (fgets(line, sizeof line, status) && strncmp(line, name, strlen(name))) {}
    fclose(status);
    return atol(line + strlen(name)) * KIB;
}

static size_t ordinary_bytes(void) { return proc_bytes("/proc/self/status", "RssAnon:"); }

static void set_limit(int resource, size_t bytes) {
    CHECK(!setrlimit(resource, &(struct rlimit){bytes, bytes}));
}

/* The child runs `check` after the parent has run `meanwhile`. */
static void in_a_child(void (*check)(void), void (*meanwhile)(void)) {
    int ends[2], status;
    CHECK(!pipe(ends));
    pid_t child = fork();
    if (!child) {
        close(ends[1]);
        CHECK(read(ends[0], &status, 1) == 0);
        check();
        _exit(0);
    }
    if (meanwhile) meanwhile();
    close(ends[0]), close(ends[1]);
    CHECK(waitpid(child, &status, 0) == child && status == 0);
}

/* Whether the kernel shows `access`, such as "rw-", for the page at `address`. */
static int has_access(const void *address, const char *access) {
    FILE *maps = fopen("/proc/self/maps", "r");
    char line[512], its[5];
    unsigned long start, end, has = 0;
    while (fgets(line, sizeof line, maps))
        if (sscanf(line, "%lx-%lx %4s", &start, &end, its) == 3 && (size_t)address - start < end - start)
            has = !strncmp(its, access, 3);
    fclose(maps);
    return has;
}

static void every_function(void) {
    for (size_t len = 32 * KIB - 1; len <= 32 * KIB; len++) {
        void *aligned;
        CHECK(!posix_memalign(&aligned, 64, len));
        void *blocks[] = {malloc(len),       calloc(len, 1),         realloc(NULL, len),
                          memalign(64, len), aligned_alloc(64, len), reallocarray(NULL, 1, len),
                          valloc(len),       pvalloc(len),           aligned};
        for (size_t i = 0; i < sizeof blocks / sizeof *blocks; i++) {
            CHECK(is_device(blocks[i]) == (len == 32 * KIB));
            CHECK(malloc_usable_size(blocks[i]) >= len);
            memset(blocks[i], 1, malloc_usable_size(blocks[i]));
            errno = EDOM;
            free(blocks[i]);
            CHECK(errno == EDOM);
        }
    }
    char *text = filled(MIB, 'x');
    text[MIB - 1] = 0;
    CHECK(is_device(strdup(text)) && !realloc(text, 0) && malloc_usable_size(NULL) == 0);
    void (*volatile by_address)(void *) = free;
    by_address(NULL);
}

static void alignment(void) {
    for (size_t align = 8; align <= 256 * MIB; align *= 2) {
        void *block, *small = aligned_alloc(align, 100);
        CHECK(!posix_memalign(&block, align, MIB) && is_device(block) && !is_device(small));
        CHECK((size_t)block % align == 0 && (size_t)small % align == 0);
        block = realloc(memset(block, 5, MIB), 3 * MIB);
        CHECK(holds(block, MIB, 5));
        free(block), free(small);
    }
    void *block = &block;
    CHECK(posix_memalign(&block, 4, MIB) == EINVAL && posix_memalign(&block, 24, MIB) == EINVAL);
    CHECK(posix_memalign(&block, SIZE_MAX / 2 + 1, MIB) == ENOMEM && block == &block);
}

static void crossing(void) {
    size_t lens[] = {100, MIB, 40 * MIB, 50 * MIB, 64 * KIB, 10, 32 * KIB, 32 * KIB - 1}, kept = 0;
    char *block = NULL;
    for (int i = 0; i < 8; kept = lens[i++]) {
        block = i % 2 ? realloc(block, lens[i]) : reallocarray(block, lens[i], 1);
        CHECK(is_device(block) == (lens[i] >= 32 * KIB) && holds(block, kept < lens[i] ? kept : lens[i], i));
        memset(block, i + 1, lens[i]);
    }
    CHECK(held() <= 34 * MIB);
    /* As a block from before the library was initialized. */
    extern void *__libc_malloc(size_t);
    block = realloc(memset(__libc_malloc(MIB), 9, MIB), 2 * MIB);
    CHECK(is_device(block) && holds(block, MIB, 9));
}

static void zeros(void) {
    char *sparse = calloc(256, MIB);
    CHECK(is_device(sparse) && held() == 0);
    sparse[100 * MIB] = 1;
    sparse = realloc(sparse, 300 * MIB);
    CHECK(held() <= 2 * MIB && sparse[100 * MIB] == 1 && holds(sparse + 99 * MIB, MIB, 0));
    for (size_t len = 32 * KIB; len <= 64 * MIB; len *= 4) {
        free(filled(len, 0xff));
        CHECK(holds(calloc(len, 1), len, 0));
    }
}

static void growing(void) {
    char *block = NULL;
    size_t copied = 0, step = 4 * KIB, most = 64 * MIB;
    for (size_t len = 0; len < most; len += step) {
        char *old = block;
        block = realloc(block, len + step);
        copied += block == old ? 0 : len;
        memset(block + len, len / step % 251, step);
    }
    for (size_t at = 0; at < most; at += step) CHECK(holds(block + at, step, at / step % 251));
    CHECK(copied <= 3 * most);
}

static void giving_back(void) {
    void *blocks[100];
    for (int i = 0; i < 100; i++) blocks[i] = filled(i ? MIB : 40 * MIB, 1);
    CHECK(held() >= 139 * MIB);
    for (int i = 0; i < 99; i++) free(blocks[i]);
    CHECK(held() <= 36 * MIB);
    malloc_trim(0);
    CHECK(held() <= 4 * MIB);
    CHECK(!madvise(blocks[99], MIB / 2, MADV_DONTNEED) && holds(blocks[99], MIB / 2, 0));
    CHECK(holds((char *)blocks[99] + MIB / 2, MIB / 2, 1) && !madvise(blocks[99], MIB, MADV_FREE));
}

static void looping(void) {
    long before = 0;
    for (int round = 0; round < 20; round++) {
        if (round == 2) before = faults();
        void *blocks[] = {filled(8 * MIB, 1), memset(calloc(4, MIB), 2, 4 * MIB), filled(50 * KIB, 3)};
        for (int i = 0; i < 3; i++) free(blocks[i]);
    }
    CHECK(faults() - before < 100);
}

/* Whether this kernel makes huge pages of shared memory on request. */
static int can_collapse(void) {
    char *probe = memset(aligned_alloc(2 * MIB, 2 * MIB), 1, 2 * MIB);
    int can = !madvise(probe, 2 * MIB, 25);
    free(probe), malloc_trim(0);
    return can;
}

static size_t huge_bytes(void) { return proc_bytes("/proc/self/smaps_rollup", "ShmemPmdMapped:"); }

/* The heap makes huge pages when the program allocates. */
static void await_huge_bytes(size_t bytes) {
    for (int turn = 0; huge_bytes() < bytes; turn++) {
        CHECK(turn < 2000);
        usleep(50000), free(malloc(2 * MIB));
    }
}

static long faults_of_a_round(void) {
    long before = faults();
    free(filled(40 * MIB, 1));
    return faults() - before;
}

static void huge_pages(void) {
    int can = can_collapse(), ends[2];
    faults_of_a_round();
    /* A busy kernel may refuse some in any one round. */
    for (int round = 0; faults_of_a_round() >= 2000 && can; round++) CHECK(round < 50);

    /* A block that is half full gets huge pages there, and no more memory. */
    char *half = memset(aligned_alloc(2 * MIB, 16 * MIB), 2, 8 * MIB);
    size_t bytes = held();
    /* The kernel refuses the first for as long as a pipe holds a part of it. */
    CHECK(!pipe(ends));
    vmsplice(ends[1], &(struct iovec){half, 1}, 1, 0);
    await_huge_bytes(can * 6 * MIB);
    close(ends[0]), close(ends[1]);
    await_huge_bytes(can * 8 * MIB);
    CHECK(held() == bytes && bytes <= 10 * MIB && holds(half, 8 * MIB, 2));
}

/* Only for a kernel that is set to give them. */
static void huge_at_a_fault(void) { filled(8 * MIB, 1), CHECK(huge_bytes() >= 6 * MIB); }

static char *written, *freed, *childs, *guarded;

static void grandchild(void) { CHECK(holds(written, MIB, 1) && holds(childs, MIB, 5)); }

static void child(void) {
    CHECK(holds(written, MIB, 1) && holds(freed, 40 * MIB, 2) && !is_device(written));
    CHECK(has_access(guarded, "---") && holds(guarded + MIB / 2, MIB / 2, 1));
    size_t before = ordinary_bytes();
    free(freed);
    CHECK(ordinary_bytes() < before - 30 * MIB);
    childs = realloc(memset(childs, 5, MIB), 2 * MIB);
    CHECK(is_device(childs) && holds(childs, MIB, 5));
    in_a_child(grandchild, NULL);
}

static void parent(void) { memset(written, 4, MIB), free(freed); }

static void forking(void) {
    written = filled(MIB, 1), freed = filled(40 * MIB, 2), childs = filled(MIB, 3);
    guarded = valloc(MIB);
    CHECK(!mprotect(memset(guarded, 1, MIB), sysconf(_SC_PAGESIZE), PROT_NONE));
    in_a_child(child, parent);
    CHECK(holds(childs, MIB, 3) && is_device(childs) && system("exit 3") == 3 << 8);
}

static void has_snapshot(void) { CHECK(holds(written, MIB, 1) && holds(freed, 40 * MIB, 2)); }

static void forking_at_the_address_limit(void) {
    set_limit(RLIMIT_AS, 100 * MIB);
    written = filled(MIB, 1), freed = filled(40 * MIB, 2);
    CHECK(is_device(written) && is_device(freed));
    set_limit(RLIMIT_AS, proc_bytes("/proc/self/status", "VmSize:") + 2 * MIB);
    in_a_child(has_snapshot, parent);
}

static void *allocate_while_cancelled(void *has_allocated) {
    pthread_cancel(pthread_self());
    free(filled(40 * MIB, 1));
    *(int *)has_allocated = 1;
    pthread_testcancel();
    return NULL;
}

static void cancelling(void) {
    pthread_t thread;
    void *result;
    int has_allocated = 0;
    CHECK(!pthread_create(&thread, NULL, allocate_while_cancelled, &has_allocated));
    CHECK(!pthread_join(thread, &result) && result == PTHREAD_CANCELED && has_allocated);
}

static void allocate_and_free(void) { free(filled(MIB, 6)); }
static void scribble(void) { memset(written, 7, MIB); }
static void is_scribbled(void) { CHECK(holds(written, MIB, 7)); }

/* It runs before any library's constructor, so only a heap that asks to be first is earlier. */
static void register_handlers(int argc, char **argv) {
    if (!strcmp(argv[1], "fork_handlers")) pthread_atfork(allocate_and_free, allocate_and_free, scribble);
}
__attribute__((used, section(".preinit_array"))) static void *at_start = register_handlers;

static void fork_handlers(void) {
    /* A handler that finds the heap locked would wait for ever. */
    alarm(120);
    written = filled(MIB, 1);
    in_a_child(is_scribbled, NULL);
    CHECK(holds(written, MIB, 1));
}

static void *fork_twice(void *unused) {
    for (int round = 0; round < 2; round++) {
        char on_the_stack[64 * KIB];
        written = memset(on_the_stack, round, sizeof on_the_stack);
        pid_t pid = fork();
        int status = !holds(written, 64 * KIB, round);
        if (!pid) memset(written, 9, 64 * KIB), _exit(status);
        CHECK(waitpid(pid, &status, 0) == pid && status == 0 && holds(written, 64 * KIB, round));
    }
    return NULL;
}

static void use_as_stack(void *block, size_t len) {
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    CHECK(!pthread_attr_setstack(&attributes, block, len) && !is_device(block));
}

static void has_protections(void) {
    const char *access[] = {"---", "r-x", "---", "rw-", "---", "rw-"};
    for (int i = 0; i < 6; i++) CHECK(has_access(guarded + i * getpagesize(), access[i]));
    CHECK(holds(guarded + getpagesize(), getpagesize(), 1));
}

static void protect_some(void) {
    size_t page = getpagesize();
    guarded = memset(valloc(MIB), 1, MIB);
    CHECK(!mprotect(guarded, 4 * page + 1, PROT_NONE) && !mprotect(guarded + page, page, PROT_READ | PROT_EXEC));
    CHECK(!mprotect(guarded + 3 * page, page, PROT_READ | PROT_WRITE) && is_device(guarded));
    CHECK(mprotect(guarded + 1, page, PROT_READ) == -1 && errno == EINVAL);
}

static void is_unprotected(void) { memset(guarded, 2, MIB); }

static void protections(void) {
    protect_some(), in_a_child(has_protections, NULL);
    free(guarded);
    CHECK(filled(MIB, 2) == guarded);
    in_a_child(is_unprotected, NULL);

    protect_some(), use_as_stack(guarded, MIB);
    CHECK(!madvise(guarded, getpagesize(), MADV_DONTNEED));
    has_protections(), in_a_child(has_protections, NULL);

    protect_some();
    for (int number = 3; number < 400; number++) close(number);
    in_a_child(has_protections, has_protections);
}

static void freed_stack(void) {
    written = filled(MIB, 1), freed = filled(40 * MIB, 2);
    use_as_stack(freed, 40 * MIB);
    memset(freed, 2, 20 * MIB);
    size_t before = ordinary_bytes();
    in_a_child(has_snapshot, parent);
    CHECK(held() <= 4 * MIB && ordinary_bytes() < before - 15 * MIB);
}

static void stacks(void) {
    pthread_t thread;
    pthread_attr_t attributes;
    char *stack = valloc(MIB);
    pthread_attr_init(&attributes);
    CHECK(!pthread_attr_setstack(&attributes, stack, MIB) && !is_device(stack));
    CHECK(!pthread_create(&thread, &attributes, fork_twice, NULL) && !pthread_join(thread, NULL));
    free(stack);

    ucontext_t here, there;
    getcontext(&there);
    there.uc_link = &here, there.uc_stack = (stack_t){.ss_sp = malloc(MIB), .ss_size = MIB};
    CHECK(is_device(there.uc_stack.ss_sp));
    makecontext(&there, (void (*)(void))fork_twice, 0);
    CHECK(!swapcontext(&here, &there));
}

enum { SLOTS = 16 };
static size_t *_Atomic slots[SLOTS];

/* Threads free and resize each other's blocks. A block has its length first, and a byte after. */
static void *churn(void *first) {
    unsigned seed = (size_t)first;
    for (int round = 0; round < 2000; round++) {
        size_t *block = __atomic_exchange_n(&slots[rand_r(&seed) % SLOTS], NULL, __ATOMIC_SEQ_CST);
        CHECK(!block || holds(block + 1, *block, *block % 251));
        size_t len = rand_r(&seed) % (256 * KIB) >> rand_r(&seed) % 4;
        if (rand_r(&seed) % 2) block = realloc(block, len + sizeof len);
        else free(block), block = rand_r(&seed) % 2 ? malloc(len + sizeof len) : valloc(len + sizeof len);
        *block = len;
        memset(block + 1, len % 251, len);
        free(__atomic_exchange_n(&slots[rand_r(&seed) % SLOTS], block, __ATOMIC_SEQ_CST));
        if (!first && round % 200 == 0) in_a_child(allocate_and_free, NULL);
    }
    return NULL;
}

static void threads(void) {
    pthread_t all[4];
    for (size_t i = 0; i < 4; i++) CHECK(!pthread_create(&all[i], NULL, churn, (void *)i));
    for (size_t i = 0; i < 4; i++) pthread_join(all[i], NULL);
}

#define REFUSED(call) (errno = 0, CHECK(!(call) && errno == ENOMEM))

static void too_much(void) {
    char *block = filled(MIB, 1);
    for (int bits = 36; bits <= 64; bits += 4) {
        size_t len = SIZE_MAX >> (64 - bits);
        /* The kernel's policy decides, and the C library follows it. */
        extern void *__libc_malloc(size_t);
        void *ordinary = __libc_malloc(len);
        free(ordinary);
        if (ordinary) continue;
        REFUSED(malloc(len)), REFUSED(calloc(len, 1)), REFUSED(calloc(len, len));
        REFUSED(realloc(block, len)), REFUSED(reallocarray(block, len, len));
        REFUSED(aligned_alloc(64, len)), REFUSED(pvalloc(len));
    }
    CHECK(holds(block, MIB, 1));
}

/* Takes and touches memory until there is none, which must be within `most`, and again. */
static void use_up(size_t most) {
    for (int round = 0; round < 2; round++) {
        void **last = NULL, **block;
        size_t taken = 0;
        for (; errno = 0, block = malloc(4 * MIB); last = block) {
            *(void **)memset(block, 1, 4 * MIB) = last;
            CHECK((taken += 4 * MIB) <= most);
        }
        CHECK(errno == ENOMEM && taken >= 32 * MIB);
        for (; last; last = block) block = *last, free(last);
    }
}

static void address_limit(void) { set_limit(RLIMIT_AS, 100 * MIB), use_up(100 * MIB); }
static void spare_room(void) {
    set_limit(RLIMIT_AS, 1000 * MIB);
    CHECK(is_device(malloc(600 * MIB)) && is_device(malloc(40 * KIB)) && is_device(malloc(350 * MIB)));
}
static void data_limit(void) { set_limit(RLIMIT_DATA, 40 * MIB), use_up(80 * MIB); }
/* Only for a machine of its own that never overcommits. */
static void commit_limit(void) { CHECK(is_device(malloc(MIB))), use_up(1024 * MIB); }

static void no_device_memory(void) {
    set_limit(RLIMIT_FSIZE, 0);
    void *block = realloc(filled(MIB, 1), 2 * MIB);
    /* A message cannot be printed to a file now. */
    if (is_device(block) || !holds(block, MIB, 1)) abort();
}

static void no_descriptor(void) {
    set_limit(RLIMIT_NOFILE, 3);
    CHECK(holds(realloc(filled(MIB, 1), 2 * MIB), MIB, 1));
}

static int reused;

static void has_written_and_file(void) { CHECK(holds(written, MIB, 1) && fcntl(reused, F_GETFD) >= 0); }

/* A daemon closes what it does not know, and then a file of its own may get the same number. */
static void descriptors(void) {
    int lowest = dup(0);
    close(lowest);
    written = filled(MIB, 1), freed = filled(40 * MIB, 2);
    int file = fileno(tmpfile());
    CHECK(file == lowest && write(file, written, MIB) == MIB && write(file, written, MIB) == MIB);
    for (int number = file + 1; number < 1024; number++)
        if (fcntl(number, F_GETFD) >= 0) reused = dup2(file, number);
    in_a_child(has_written_and_file, parent);
    free(written), malloc_trim(0);
    CHECK(pread(reused, childs = malloc(2 * MIB), 2 * MIB, 0) == 2 * MIB && holds(childs, 2 * MIB, 1));
}

static void another_build(void) {
    void *(*lend)(uint64_t) = dlsym(RTLD_DEFAULT, "devmpi_shared_heap");
    char said[200] = "";
    int file = fileno(tmpfile()), errors = dup(2);
    dup2(file, 2);
    void *allocator = lend(0);
    dup2(errors, 2);
    CHECK(!allocator && pread(file, said, sizeof said - 1, 0) > 0 && strstr(said, "another build"));
}

#define CASE(name) if (!strcmp(argv[1], #name)) return name(), 0

int main(int argc, char **argv) {
    CASE(every_function); CASE(alignment); CASE(crossing); CASE(zeros); CASE(growing);
    CASE(giving_back); CASE(looping); CASE(forking); CASE(fork_handlers); CASE(stacks);
    CASE(threads); CASE(too_much); CASE(address_limit); CASE(data_limit); CASE(commit_limit);
    CASE(no_device_memory); CASE(no_descriptor); CASE(descriptors);
    CASE(huge_pages); CASE(huge_at_a_fault); CASE(forking_at_the_address_limit); CASE(cancelling);
    CASE(protections); CASE(freed_stack); CASE(spare_room); CASE(another_build);
    return 2;
}
