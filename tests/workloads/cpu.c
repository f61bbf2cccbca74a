// Known shares of CPU time, and stacks of known shapes.
#include "common.h"

#include <fcntl.h>
#include <signal.h>

FRAME static int64_t half(void) { return burn(25 * MS); }

FRAME static int64_t fifth(void) { return burn(10 * MS); }

FRAME static int compare(const void *a, const void *b) {
    churn(1000);
    return *(const int *)a - *(const int *)b;
}

FRAME static int64_t through_libc(void) {
    int64_t start_ns = cpu_ns();
    while (cpu_ns() - start_ns < 15 * MS) {
        int numbers[64];
        for (int i = 0; i < 64; i++) numbers[i] = i * 37 % 64;
        qsort(numbers, 64, sizeof *numbers, compare);
    }
    return cpu_ns() - start_ns;
}

static void shares(int64_t rounds) {
    int64_t half_ns = 0, fifth_ns = 0, libc_ns = 0;
    for (int round = 0; round < rounds; round++) {
        half_ns += half();
        libc_ns += through_libc();
        fifth_ns += fifth();
    }
    fact("half", half_ns);
    fact("through_libc", libc_ns);
    fact("fifth", fifth_ns);
    fact("usage", usage_ns(RUSAGE_SELF));
}

FRAME static int64_t early_phase(int64_t deadline_ns) {
    int64_t start_ns = cpu_ns();
    spin_until(deadline_ns);
    return cpu_ns() - start_ns;
}

FRAME static int64_t late_phase(int64_t deadline_ns) {
    int64_t start_ns = cpu_ns();
    spin_until(deadline_ns);
    return cpu_ns() - start_ns;
}

// A time step of exactly 2 ms, which never drifts.
static void periodic(int64_t steps) {
    int64_t step_ns = now_ns(), early_ns = 0, late_ns = 0;
    for (int step = 0; step < steps; step++, step_ns += 2 * MS) {
        early_ns += early_phase(step_ns + 7 * MS / 10);
        late_ns += late_phase(step_ns + 2 * MS);
    }
    fact("early_phase", early_ns);
    fact("late_phase", late_ns);
}

FRAME static void *always_busy(void *deadline_ns) {
    pin(0);
    spin_until(*(int64_t *)deadline_ns);
    fact("always_busy", cpu_ns());
    return NULL;
}

FRAME static void *seldom_busy(void *deadline_ns) {
    pin(1);
    while (now_ns() < *(int64_t *)deadline_ns) {
        spin_until(now_ns() + MS);
        nap(9 * MS);
    }
    fact("seldom_busy", cpu_ns());
    return NULL;
}

static void duty(int64_t ms) {
    int64_t deadline_ns = now_ns() + ms * MS;
    pthread_t always = start(always_busy, &deadline_ns), seldom = start(seldom_busy, &deadline_ns);
    join(always);
    join(seldom);
}

// Each read is megabytes of work for the kernel, and next to none for the caller.
FRAME static void *call_the_kernel(void *deadline_ns) {
    static char zeroes[4 << 20];
    int fd = open("/dev/zero", O_RDONLY);
    pin(1);
    while (now_ns() < *(int64_t *)deadline_ns) require(read(fd, zeroes, sizeof zeroes) > 0, "read");
    return NULL;
}

// 30% of CPU 0 in user code, and all of CPU 1 in the kernel.
static void loads(int64_t ms) {
    int64_t deadline_ns = now_ns() + ms * MS, computing_ns = 0;
    pthread_t caller = start(call_the_kernel, &deadline_ns);
    pin(0);
    while (now_ns() < deadline_ns) {
        int64_t start_ns = now_ns();
        while (now_ns() < start_ns + 3 * MS) churn(20000);
        computing_ns += now_ns() - start_ns;
        nap(7 * MS);
    }
    join(caller);
    fact("computing", computing_ns);
}

FRAME static void recurse(int depth) {
    volatile char locals[200];
    locals[0] = 0;
    if (depth > 1) recurse(depth - 1);
    else burn(1000 * MS);
    locals[1] = locals[0];
}

static void deep(int64_t depth) { recurse((int)depth); }

FRAME static void handler(int signal) { burn(signal * 30 * MS); }

static void in_handler(int64_t unused) {
    (void)unused;
    signal(SIGUSR1, handler);
    require(raise(SIGUSR1) == 0, "raise");
}

FRAME __attribute__((noreturn, used)) static void never_returns(void) {
    burn(200 * MS);
    exit(0);
}

// The call's return address is the first byte of the next function.
void ends_in_call(int64_t unused);
__asm__(".text\n"
        ".type ends_in_call, @function\n"
        "ends_in_call: .cfi_startproc\n"
#ifdef __aarch64__
        "  str x30, [sp, -16]!\n .cfi_adjust_cfa_offset 16\n .cfi_offset 30, -16\n"
        "  bl never_returns\n .cfi_endproc\n"
#else
        "  push %rax\n .cfi_adjust_cfa_offset 8\n"
        "  call never_returns\n .cfi_endproc\n"
#endif
        ".size ends_in_call, . - ends_in_call\n"
        ".type next_function, @function\n"
        "next_function: .cfi_startproc\n"
        "  ret\n .cfi_endproc\n"
        ".size next_function, . - next_function\n");

FRAME static void busy(int64_t ms) { fact("busy", burn(ms * MS)); }

int main(int argc, char **argv) {
    const struct scene scenes[] = {{"shares", shares}, {"periodic", periodic},     {"duty", duty},
                                   {"deep", deep},     {"in-handler", in_handler}, {"no-return", ends_in_call},
                                   {"busy", busy},     {"loads", loads},     {NULL, NULL}};
    return play(scenes, argc, argv);
}
