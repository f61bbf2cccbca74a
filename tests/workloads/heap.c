// Allocations that are leaked, kept and freed, in known amounts.
#include "common.h"
#include <fcntl.h>
#include <malloc.h>
#include <sys/mman.h>

static void *volatile sink;
#define KEEP(memory) require((sink = (memory)) != NULL, "allocate")

FRAME static int64_t leak(int64_t bytes) {
    KEEP(malloc(bytes));
    return bytes;
}

FRAME static int64_t churn_heap(int64_t bytes) {
    KEEP(malloc(bytes));
    free(sink);
    return bytes;
}

FRAME static void set_up(void) { KEEP(calloc(1000, 3000)); }

// Leaks a hundredth of these megabytes, in sizes from 16 bytes to 32 kB.
static void leaky(int64_t megabytes) {
    int64_t leaked = 0, churned = 0;
    set_up();
    for (unsigned seed = 1; churned < megabytes * 1000000;) {
        churned += churn_heap(16 + rand_r(&seed) % 32000);
        while (leaked * 100 < churned) leaked += leak(16 + rand_r(&seed) % 2000);
    }
    fact("leaked", leaked);
    fact("churned", churned);
}

FRAME static void *hold_peak(void *bytes) {
    void *blocks[64];
    for (int block = 0; block < 64; block++) KEEP(blocks[block] = malloc((intptr_t)bytes / 64));
    for (int block = 0; block < 64; block++) free(blocks[block]);
    return NULL;
}

// Uses each way to allocate. It frees all of it, unless it is told to leave some.
FRAME static void every_way(int64_t leaves) {
    void *blocks[8] = {malloc(100), calloc(10, 20), aligned_alloc(64, 640), memalign(128, 300), strdup("seventeen letters")};
    require(posix_memalign(&blocks[5], 32, 400) == 0, "posix_memalign");
    KEEP(blocks[6] = realloc(NULL, 50));
    KEEP(blocks[6] = reallocarray(blocks[6], 500, 1000));
    KEEP(blocks[7] = malloc(4 << 20));
    for (int block = 0; block < 8; block++) {
        KEEP(blocks[block]);
        if (!leaves) free(blocks[block]);
    }
    char *mapped = mmap(NULL, 3 << 20, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    munmap(mapped + (1 << 20), 1 << 20);
    if (!leaves) munmap(mapped, 3 << 20);
    join(start(hold_peak, (void *)(32 << 20)));
    fact("done", 1);
}

static void family(int64_t bytes) {
    if (fork() == 0) _exit(leak(bytes) == 0);
    wait(NULL);
    leak(7 * bytes);
    execl("/proc/self/exe", "heap", "once", "222222", NULL);
}

FRAME static void fill_cache(void) { KEEP(malloc(100000)); }

// Sets up bit by bit, grows a mapping of a file and one of its own, and then only waits.
static void settle(int64_t milliseconds) {
    for (int step = 0; step < 20; step++) {
        fill_cache();
        churn(10000);
    }
    int file = open("/proc/self/exe", O_RDONLY);
    KEEP(mremap(mmap(NULL, 4096, PROT_READ, MAP_PRIVATE, file, 0), 4096, 8 << 20, MREMAP_MAYMOVE));
    KEEP(mremap(mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), 4096, 1 << 20, MREMAP_MAYMOVE));
    nap(milliseconds * MS);
}

static void once(int64_t bytes) { leak(bytes); }

// Leaks this much at each cue, in a thread that was there before.
static void *serve(void *bytes) {
    for (int round = 0; round < 3; round++) {
        fact("ready", round);
        await_cue();
        leak((intptr_t)bytes << round);
    }
    fact("ready", 3);
    await_cue();
    return NULL;
}

static void server(int64_t bytes) { join(start(serve, (void *)bytes)); }

// Says whether a breakpoint is in malloc, at each cue.
static void bystander(int64_t rounds) {
    static unsigned char before[64];
    const void *volatile code = (const void *)(uintptr_t)malloc;
    memcpy(before, code, sizeof before);
    for (int round = 0; round < rounds; round++) {
        churn_heap(100);
        fact("patched", memcmp(before, code, sizeof before) != 0);
        await_cue();
    }
}

// Takes 1 MiB every 10 ms.
static void grow(int64_t mebibytes) {
    for (int64_t step = 0; step < mebibytes; step++) {
        KEEP(malloc(1 << 20));
        explicit_bzero(sink, 1 << 20);
        nap(10 * MS);
    }
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    fact("peak", usage.ru_maxrss * 1024);
}

static void spike(int64_t mebibytes) {
    KEEP(malloc(mebibytes << 20));
    explicit_bzero(sink, mebibytes << 20);
    free(sink);
    grow(0);
}

int main(int argc, char **argv) {
    const struct scene scenes[] = {{"leaky", leaky},   {"every-way", every_way}, {"family", family},
                                   {"once", once},     {"server", server},       {"bystander", bystander},
                                   {"grow", grow},     {"spike", spike},         {"settle", settle},
                                   {NULL, NULL}};
    return play(scenes, argc, argv);
}
