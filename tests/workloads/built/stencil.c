// `stencil SKEW SERIAL LOCKED SECONDS`: time steps on two OpenMP threads, timed by the program itself. In each, the second thread
// has SKEW percent more work than the first, each holds a lock for LOCKED, and then one works alone for SERIAL.
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>

#define UNIT 1e-5

// Works until a time, and returns how long that took.
__attribute__((noinline)) static double relax(double seconds) {
    double start = omp_get_wtime(), now;
    do {
        for (volatile int step = 0; step < 3000; step++) {}
    } while ((now = omp_get_wtime()) < start + seconds);
    return now - start;
}

static double work[2 * 8], locking[2 * 8];

__attribute__((noinline)) static void sweep(int skew, int locked) {
    enum { line = __LINE__ + 1 };
#pragma omp parallel num_threads(2)
    {
        int thread = omp_get_thread_num();
        work[8 * thread] += relax(UNIT * (50 + thread * skew / 2.0));
        if (locked) {
            double start = omp_get_wtime();
#pragma omp critical(tally)
            {
                locking[8 * thread] += omp_get_wtime() - start;
                work[8 * thread] += relax(UNIT * locked);
            }
        }
    }
    work[1] = line;
}

__attribute__((noinline)) static double diagnose(int serial) { return serial ? relax(UNIT * serial) + 1e-9 : 0; }

int main(int argc, char **argv) {
    if (argc != 5) return 99;
    double start = omp_get_wtime(), parallel = 0;
    while (omp_get_wtime() < start + atof(argv[4])) {
        double before = omp_get_wtime();
        sweep(atoi(argv[1]), atoi(argv[3]));
        parallel += omp_get_wtime() - before;
        diagnose(atoi(argv[2]));
    }
    double wall = omp_get_wtime() - start, locks = locking[0] + locking[8];
    printf("line=%.0f\nwall=%.0f\nserial=%.0f\nlocks=%.0f\n", work[1], 1e9 * wall, 1e9 * (wall - parallel), 1e9 * locks);
    printf("imbalance=%.0f\n", 1e9 * (2 * parallel - work[0] - work[8] - locks));
    return 0;
}
