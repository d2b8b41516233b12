// Prints how many of three large C++ objects are device memory.
#include "maps.h"
#include <memory>
#include <vector>

struct alignas(8192) Aligned { char bytes[MIB]; };

int main() {
    std::vector<int> numbers;
    for (int i = 0; i < 1000000; i++) numbers.push_back(i);
    auto array = std::make_unique<char[]>(MIB);
    auto aligned = std::make_unique<Aligned>();
    CHECK(numbers[999] == 999 && (size_t)aligned.get() % 8192 == 0);
    printf("%d\n", is_device(numbers.data()) + is_device(array.get()) + is_device(aligned.get()));
#ifndef __SANITIZE_ADDRESS__
    try {
        numbers.reserve(numbers.max_size());
        return 1;
    } catch (std::bad_alloc &) {
    }
#endif
}
