// A fixed number of steps of a five-point stencil, on every OpenMP thread.
#include <stdio.h>

enum { SIDE = 512, STEPS = 20000 };

static double grids[2][SIDE][SIDE];

int main(void) {
    for (int column = 0; column < SIDE; column++) grids[0][0][column] = grids[1][0][column] = 1;
    for (int row = 1; row < SIDE; row++)
        for (int column = 0; column < SIDE; column++) grids[0][row][column] = 0.5;
    for (int step = 0; step < STEPS; step++) {
        double(*old)[SIDE] = grids[step % 2], (*new)[SIDE] = grids[1 - step % 2];
#pragma omp parallel for
        for (int row = 1; row < SIDE - 1; row++)
            for (int column = 1; column < SIDE - 1; column++)
                new[row][column] = (old[row - 1][column] + old[row + 1][column] + old[row][column - 1] + old[row][column + 1]) / 4;
    }
    printf("%f\n", grids[0][SIDE / 2][SIDE / 2]);
}
