// `ranks SECONDS`: the last rank has three times the work of the others, which wait for it. Each times its own MPI calls.
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

__attribute__((noinline)) static void compute(double seconds) {
    for (double end = now() + seconds; now() < end;) {
        for (volatile int step = 0; step < 3000; step++) {}
    }
}

// Returns how long it took.
__attribute__((noinline)) static double exchange(int rank, int size) {
    double start = MPI_Wtime(), received;
    MPI_Sendrecv(&start, 1, MPI_DOUBLE, (rank + 1) % size, 0, &received, 1, MPI_DOUBLE, (rank + size - 1) % size, 0,
                 MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    return MPI_Wtime() - start;
}

__attribute__((noinline)) static double agree(int *goes_on) {
    double start = MPI_Wtime();
    MPI_Allreduce(MPI_IN_PLACE, goes_on, 1, MPI_INT, MPI_MIN, MPI_COMM_WORLD);
    return MPI_Wtime() - start;
}

int main(int argc, char **argv) {
    int rank, size;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    double start = MPI_Wtime(), inside = 0, unit = 1e-3 * (rank == size - 1 ? 3 : 1);
    for (int goes_on = 1; goes_on;) {
        compute(3 * unit);
        inside += exchange(rank, size);
        compute(unit);
        goes_on = MPI_Wtime() < start + atof(argv[1]);
        inside += agree(&goes_on);
    }
    printf("mpi_%d=%.0f\nwall_%d=%.0f\n", rank, 1e9 * inside, rank, 1e9 * (MPI_Wtime() - start));
    return MPI_Finalize();
}
