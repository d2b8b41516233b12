/* A program with a malloc of its own, which leaves the aligned forms to the C library. */
#define _GNU_SOURCE
#include "maps.h"

void *__libc_malloc(size_t), __libc_free(void *);

void *malloc(size_t len) { return __libc_malloc(len); }
void free(void *block) { __libc_free(block); }

int main(void) {
    void *blocks[] = {malloc(MIB), calloc(MIB, 1), aligned_alloc(64, MIB), realloc(malloc(1), MIB)};
    for (int i = 0; i < 4; i++) CHECK(!is_device(blocks[i])), free(blocks[i]);
}
