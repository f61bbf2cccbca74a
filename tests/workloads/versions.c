// Two versions of one program. The second spends a tenth longer in `parse`; the third contends for a lock.
#include "common.h"

static pthread_mutex_t cache_lock = PTHREAD_MUTEX_INITIALIZER;

FRAME static int64_t parse(int64_t us) { return burn(us * 1000); }

FRAME static int64_t solve(void) { return burn(3 * MS); }

FRAME static int64_t print(void) { return burn(2 * MS); }

FRAME static void *look_up(void *lock) {
    for (int round = 0; round < 200; round++) {
        if (lock) pthread_mutex_lock(lock);
        nap(2 * MS);
        if (lock) pthread_mutex_unlock(lock);
        nap(MS / 10);
    }
    return NULL;
}

static void run(int64_t version) {
    pthread_t threads[2];
    for (int i = 0; i < 2; i++) threads[i] = start(look_up, version == 3 ? &cache_lock : NULL);
    int64_t parse_ns = 0;
    for (int round = 0; round < 100; round++) {
        parse_ns += parse(version == 2 ? 5500 : 5000);
        solve();
        print();
    }
    for (int i = 0; i < 2; i++) join(threads[i]);
    fact("parse", parse_ns);
}

int main(int argc, char **argv) {
    const struct scene scenes[] = {{"run", run}, {NULL, NULL}};
    return play(scenes, argc, argv);
}
