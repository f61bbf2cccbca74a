// One matrix multiply, compiled for each kind of vector, and some loops that are slow in known ways.
#include "common.h"
#include <math.h>

#define SIZE 128
static double a[SIZE * SIZE], b[SIZE * SIZE], c[SIZE * SIZE];
static float narrow[SIZE * SIZE];
static int places[SIZE * SIZE];

INLINE void multiply(double *restrict to, const double *left, const double *right, int size) {
    for (int i = 0; i < size; i++)
        for (int k = 0; k < size; k++)
            for (int j = 0; j < size; j++)
                to[i * size + j] += left[i * size + k] * right[k * size + j];
}
static const int INNER_LINE = __LINE__ - 3;

#define VARIANT(name, ...)                                                                                             \
    FRAME __attribute__((__VA_ARGS__)) static void name##_multiply(int size) { multiply(c, a, b, size); }              \
    static void name(int64_t ms) { repeat(name##_multiply, ms); }

FRAME static void repeat(void (*work)(int), int64_t ms) {
    for (int64_t deadline_ns = cpu_ns() + ms * MS; cpu_ns() < deadline_ns;) work(SIZE);
    fact("inner_line", INNER_LINE);
}

VARIANT(scalar, optimize("O2,no-tree-vectorize"))
#ifdef __aarch64__
VARIANT(neon, optimize("O3"))
VARIANT(sve, optimize("O3"), target("+sve"))
#define GATHERING target("+sve")
#else
VARIANT(sse2, optimize("O3"))
VARIANT(avx2, optimize("O3"), target("avx2,fma"))
VARIANT(avx512, optimize("O3"), target("avx512f,prefer-vector-width=512"))
#define GATHERING target("avx2,tune=skylake")
#endif

FRAME static void sum_in_order(int size) {
    float total = 0;
    for (int i = 0; i < size * size; i++) total += 1 / (narrow[i] + 1);
    c[0] = total;
}

FRAME static void roots(int size) {
    for (int i = 0; i < size * size; i++) c[i] = sqrt(a[i]) + cos(b[i] + 2);
}

FRAME __attribute__((optimize("O3"), GATHERING)) static void gathering(int size) {
    for (int i = 0; i < size * size; i++) c[i] += a[places[i]];
}

static void sum(int64_t ms) { repeat(sum_in_order, ms); }
static void call(int64_t ms) { repeat(roots, ms); }
static void gather(int64_t ms) { repeat(gathering, ms); }

int main(int argc, char **argv) {
    // The compiler must not know what the arrays hold.
    __asm__ volatile("" : : "r"(a), "r"(b), "r"(c), "r"(narrow), "r"(places) : "memory");
    const struct scene scenes[] = {{"scalar", scalar}, {"sum", sum},   {"call", call},     {"gather", gather},
#ifdef __aarch64__
                                   {"neon", neon},     {"sve", sve},
#else
                                   {"sse2", sse2},     {"avx2", avx2}, {"avx512", avx512},
#endif
                                   {NULL, NULL}};
    return play(scenes, argc, argv);
}
