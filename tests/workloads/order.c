// Locks that are taken in two orders, one thread after the other, so that nothing ever deadlocks.
#include "common.h"

static pthread_mutex_t accounts = PTHREAD_MUTEX_INITIALIZER, journal = PTHREAD_MUTEX_INITIALIZER;
static pthread_mutex_t gate = PTHREAD_MUTEX_INITIALIZER;
static pthread_mutex_t *first = &accounts, *second = &journal;
static int64_t rounds = 1;
static int is_gated, only_tries;

INLINE void take_both(pthread_mutex_t *outer, pthread_mutex_t *inner, int tries) {
    for (int64_t round = 0; round < rounds; round++) {
        if (is_gated) pthread_mutex_lock(&gate);
        pthread_mutex_lock(outer);
        require((tries ? pthread_mutex_trylock(inner) : pthread_mutex_lock(inner)) == 0, "lock");
        pthread_mutex_unlock(inner);
        pthread_mutex_unlock(outer);
        if (is_gated) pthread_mutex_unlock(&gate);
        churn(5000);
    }
}

FRAME static void *forwards(void *unused) {
    take_both(first, second, 0);
    return unused;
}

FRAME static void *backwards(void *unused) {
    take_both(second, first, only_tries);
    return unused;
}

static void inverted(int64_t times) {
    rounds = times;
    join(start(forwards, NULL));
    join(start(backwards, NULL));
}

static void ordered(int64_t times) {
    rounds = times;
    join(start(forwards, NULL));
    join(start(forwards, NULL));
}

static void gated(int64_t times) {
    is_gated = 1;
    inverted(times);
}

static void tried(int64_t times) {
    only_tries = 1;
    inverted(times);
}

// New locks at the old ones' addresses: made by the library, or as C++ makes its own, by zeroing new memory.
static void reused(int64_t by_library) {
    uintptr_t last = 0;
    for (int turn = 0; turn < 2; turn++) {
        first = malloc(2 * sizeof *first);
        require(first && (!last || last == (uintptr_t)first), "the same address");
        explicit_bzero(first, 2 * sizeof *first);
        second = first + 1;
        last = (uintptr_t)first;
        for (int lock = 0; lock < 2 * by_library; lock++) pthread_mutex_init(first + lock, NULL);
        join(start(turn ? backwards : forwards, NULL));
        for (int lock = 0; lock < 2 * by_library; lock++) pthread_mutex_destroy(first + lock);
        free(first);
    }
}

int main(int argc, char **argv) {
    const struct scene scenes[] = {{"inverted", inverted}, {"ordered", ordered}, {"gated", gated},
                                   {"tried", tried},       {"reused", reused},   {NULL, NULL}};
    return play(scenes, argc, argv);
}
