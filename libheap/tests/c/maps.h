/* What the kernel says of this process's memory. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)
#define CHECK(condition) \
    ((condition) ? (void)0 : (fprintf(stderr, "line %d: %s\n", __LINE__, #condition), exit(1)))

/* The inode of the device memory that is mapped at `address`, or that has `inode`. Otherwise 0. */
static inline unsigned long find_segment(const void *address, unsigned long inode) {
    FILE *maps = fopen("/proc/self/maps", "r");
    char line[512], access[5];
    unsigned long start, end, its, found = 0;
    while (fgets(line, sizeof line, maps))
        if (sscanf(line, "%lx-%lx %4s %*x %*s %lu", &start, &end, access, &its) == 4 && access[3] == 's' &&
            strstr(line, "devmpi-memory") && (its == inode || (size_t)address - start < end - start))
            found = its;
    fclose(maps);
    return found;
}

static inline int is_device(const void *address) { return find_segment(address, 0) != 0; }
