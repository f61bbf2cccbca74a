// Stacks of odd shapes, and code that has no file.
#include "common.h"

#include <signal.h>
#include <sys/mman.h>
#include <ucontext.h>

#define MIB (1 << 20)
#define KEEP(array) __asm__ volatile("" : : "r"(array) : "memory")

// Positive for so many milliseconds of work, and negative for as many of sleep.
FRAME static void innermost(int64_t ms) {
    if (ms < 0) fact("ready", 1);
    ms < 0 ? nap(-ms * MS) : burn(ms * MS);
}

FRAME static void automatic_array(int64_t ms, int bytes) {
    char array[bytes];
    innermost(ms);
    KEEP(array);
}

FRAME static void fixed_array(int64_t ms) {
    char array[2 * MIB];
    automatic_array(ms, 2 * MIB);
    KEEP(array);
}

FRAME static void *outer_array(void *ms) {
    char array[2 * MIB];
    fixed_array(*(const int64_t *)ms);
    KEEP(array);
    return NULL;
}

FRAME static void huge(int64_t ms) {
    pthread_attr_t large;
    pthread_t thread;
    pthread_attr_init(&large);
    pthread_attr_setstacksize(&large, 8 * MIB);
    require(pthread_create(&thread, &large, outer_array, &ms) == 0, "pthread_create");
    outer_array(&ms);
    join(thread);
}

FRAME static void handler(int signal) { burn(signal * 60 * MS); }

FRAME static void on_other_stack(int64_t bytes) {
    const stack_t stack = {.ss_sp = malloc(bytes), .ss_size = bytes};
    const struct sigaction action = {.sa_handler = handler, .sa_flags = SA_ONSTACK};
    require(sigaltstack(&stack, NULL) == 0 && sigaction(SIGUSR1, &action, NULL) == 0 && raise(SIGUSR1) == 0, "raise");
}

FRAME static void coroutine(void) {
    innermost(300);
    KEEP_FRAME();
}

static void in_coroutine(int64_t bytes) {
    ucontext_t home, away;
    getcontext(&away);
    away.uc_stack = (stack_t){.ss_sp = malloc(bytes), .ss_size = bytes};
    away.uc_link = &home;
    makecontext(&away, coroutine, 0);
    require(swapcontext(&home, &away) == 0, "swapcontext");
}

FRAME static void read_clock(int64_t ms) {
    for (int64_t deadline_ns = now_ns() + ms * MS; now_ns() < deadline_ns;) {}
}

FRAME static void call_library(int64_t millions) {
    for (int64_t call = 0; call < millions * 1000000; call++) {
#ifdef __aarch64__
        __asm__ volatile("bl pthread_self" : : : "x0", "x16", "x17", "x30", "memory");
#else
        __asm__ volatile("call pthread_self@PLT" : : : "rax", "memory");
#endif
    }
    fact("called", millions);
}

// Assembly with a frame, and neither unwind data nor a frame pointer. Its frame holds a stale return address.
void bare_assembly(int64_t rounds);
__asm__(".text\n"
        ".type bare_assembly, @function\n"
#ifdef __aarch64__
        "bare_assembly: sub sp, sp, 48\n stp x19, x30, [sp, 16]\n str x29, [sp, 32]\n"
        "  adr x30, decoy + 4\n stp x30, x30, [sp]\n mov x19, sp\n add x29, x19, xzr\n"
        "1: mul x19, x19, x19\n subs x0, x0, 1\n b.ne 1b\n"
        "  ldp x19, x30, [sp, 16]\n ldr x29, [sp, 32]\n add sp, sp, 48\n ret\n"
#define CALL "bl"
#else
        "bare_assembly: push %rbp\n push %rbx\n sub $24, %rsp\n"
        "  lea decoy+5(%rip), %rbp\n mov %rbp, (%rsp)\n mov %rbp, 8(%rsp)\n mov %rsp, %rbp\n"
        "1: imul %rbx, %rbx\n dec %rdi\n jnz 1b\n"
        "  add $24, %rsp\n pop %rbx\n pop %rbp\n ret\n"
#define CALL "call"
#endif
        ".size bare_assembly, . - bare_assembly\n"
        ".type decoy, @function\n"
        "decoy: " CALL " bare_assembly\n ret\n"
        ".size decoy, . - decoy\n");

FRAME static void call_assembly(int64_t ms) {
    for (int64_t deadline_ns = cpu_ns() + ms * MS; cpu_ns() < deadline_ns;) bare_assembly(1000000);
}

static void turn_left(uint32_t path, int depth);
static void turn_right(uint32_t path, int depth);

// A path's bits choose its functions. Only the paths with an even number of right turns are taken.
INLINE void turn(uint32_t path, int depth) {
    if (depth == 0) path == UINT32_MAX ? burn(300 * MS) : nap(1000);
    else (path & 1 ? turn_right : turn_left)(path >> 1 | (path & 0x80000000), depth - 1);
    KEEP_FRAME();
}

FRAME static void turn_left(uint32_t path, int depth) { turn(path, depth); }

FRAME static void turn_right(uint32_t path, int depth) { turn(path, depth); }

static void paths(int64_t count) {
    for (uint32_t path = 0; path < count; path++) turn(path << 1 | (uint32_t)__builtin_parity(path), 18);
    turn(UINT32_MAX, 18);
}

FRAME static void called_back(void) { burn(300 * MS); }

// Runs generated code under one name, then under another at the same address.
FRAME static void generate(int64_t has_map) {
    // push rbp; mov rbp, rsp; call rdi; pop rbp; ret
#ifdef __aarch64__
    const uint32_t code[] = {0xa9bf7bfd, 0x910003fd, 0xd63f0000, 0xa8c17bfd, 0xd65f03c0};
#else
    const unsigned char code[] = {0x55, 0x48, 0x89, 0xe5, 0xff, 0xd7, 0x5d, 0xc3};
#endif
    void *page = mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    void (*run)(void (*)(void)) = (void (*)(void (*)(void)))memcpy(page, code, sizeof code);
    char path[40];
    snprintf(path, sizeof path, "/tmp/perf-%d.map", getpid());
    FILE *map = fopen(has_map ? path : "/dev/null", "w");
    require(map != NULL, path);
    fprintf(map, "%p 20 never ran\n%lx 20 first\n", page, (unsigned long)page);
    fflush(map);
    run(called_back);
    nap(2500 * MS);
    fprintf(map, "%p 20 second\n%p 20 half a li", page, page);
    fclose(map);
    run(called_back);
    KEEP_FRAME();
}

int main(int argc, char **argv) {
    const struct scene scenes[] = {{"huge", huge},        {"other-stack", on_other_stack}, {"coroutine", in_coroutine},
                                   {"clock", read_clock}, {"library", call_library},       {"assembly", call_assembly},
                                   {"paths", paths},      {"generate", generate},          {NULL, NULL}};
    return play(scenes, argc, argv);
}
