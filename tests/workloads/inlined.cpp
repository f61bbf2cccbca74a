// A C++ function whose time is all in one line of a function that was inlined into it.
#include <cstdint>
#include <cstdio>
#include <ctime>

#ifdef __aarch64__
#define SQUARE "mul %0, %0, %0"
#else
#define SQUARE "imul %0, %0"
#endif

namespace grid {

static inline __attribute__((always_inline)) void relax_cell(uint64_t &value) {
    __asm__ volatile(".rept 200\n" SQUARE "\n .endr" : "+r"(value) : : "cc");
}
constexpr int HOT_LINE = __LINE__ - 2;

template <int Steps> __attribute__((noipa)) void relax(uint64_t value) {
    for (int step = 0; step < Steps; step++) relax_cell(value);
}
constexpr int CALL_LINE = __LINE__ - 2;

} // namespace grid

int main() {
    while (std::clock() < CLOCKS_PER_SEC / 3) grid::relax<10000>(3);
    std::printf("hot_line=%d\ncall_line=%d\n", grid::HOT_LINE, grid::CALL_LINE);
}
