// Page faults, huge pages and instructions, in known numbers.
#include "common.h"
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#define PAGE 4096

static int64_t faults(void) {
    struct rusage usage;
    getrusage(RUSAGE_THREAD, &usage);
    return usage.ru_minflt + usage.ru_majflt;
}

static char *map(int64_t bytes, int file, int advice) {
    char *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, file < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_PRIVATE, file, 0);
    require(memory != MAP_FAILED, "mmap");
    madvise(memory, bytes, advice);
    return memory;
}

INLINE void touch(const char *key, volatile char *memory, int64_t pages) {
    int64_t before = faults();
    for (int64_t page = 0; page < pages; page++) memory[page * PAGE] = 1;
    fact(key, faults() - before);
}

FRAME static void touch_anonymous(int64_t pages) { touch(__func__, map(pages * PAGE, -1, MADV_NOHUGEPAGE), pages); }

FRAME static void touch_file(int64_t pages) {
    int file = open("paged", O_RDWR | O_CREAT, 0600);
    require(file >= 0 && ftruncate(file, pages * PAGE) == 0, "paged");
    touch(__func__, map(pages * PAGE, file, MADV_NOHUGEPAGE), pages);
}

FRAME static void clear_heap(int64_t pages) {
    char *memory = sbrk(pages * PAGE);
    int64_t before = faults();
    explicit_bzero(memory, pages * PAGE);
    fact(__func__, faults() - before);
}

static void touch_all(int64_t pages) {
    prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0);
    touch_anonymous(3 * pages);
    touch_file(2 * pages);
    clear_heap(pages);
}

// Has 64 MiB in huge pages if it can, on this NUMA node, and says how much it got.
static void huge(int64_t node) {
    const int64_t bytes = 64 << 20;
    char *memory = map(bytes, -1, MADV_HUGEPAGE), line[256];
    unsigned long nodes = 1UL << node;
    syscall(SYS_mbind, memory, bytes, 2, &nodes, 64, 0);
    touch("touched", memory, bytes / PAGE);
    burn(100 * MS);
    nap(1200 * MS);
    FILE *file = fopen("/proc/self/smaps_rollup", "r");
    require(file != NULL, "smaps_rollup");
    for (long kib = 0; fgets(line, sizeof line, file);)
        if (sscanf(line, "AnonHugePages: %ld", &kib) == 1) fact("huge_bytes", kib * 1024);
    fclose(file);
}

// Each turn is 100 instructions.
#ifdef __aarch64__
#define TURNS(turns) __asm__ volatile("1: .rept 98\n nop\n .endr\n subs %0, %0, 1\n b.ne 1b" : "+r"(turns) : : "cc")
#else
#define TURNS(turns) __asm__ volatile("1: .rept 98\n nop\n .endr\n dec %0\n jnz 1b" : "+r"(turns) : : "cc")
#endif

FRAME static void long_loop(int64_t turns) { TURNS(turns); }
FRAME static void short_loop(int64_t turns) { TURNS(turns); }

static void instructions(int64_t millions) {
    long_loop(2 * millions * 10000);
    short_loop(millions * 10000);
}

FRAME static void doze(int64_t times) {
    for (int64_t time = 0; time < times; time++) nap(MS / 5);
    struct rusage usage;
    getrusage(RUSAGE_THREAD, &usage);
    fact("switches", usage.ru_nvcsw + usage.ru_nivcsw);
}

int main(int argc, char **argv) {
    const struct scene scenes[] = {
        {"touch", touch_all}, {"huge", huge}, {"instructions", instructions}, {"doze", doze}, {NULL, NULL}};
    return play(scenes, argc, argv);
}
