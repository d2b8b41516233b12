// transform EDGE ROUNDS: Fourier transforms of a cube, forward and back, with FFTW's MPI interface.
#include <complex.h>
#include <fftw3-mpi.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static ptrdiff_t edge;

// The cube's value at a point: irregular, and the same however the ranks divide the cube.
static double complex input(ptrdiff_t point) {
    return CMPLX(point * point % 1009 / 1009.0, point * 31 % 257 / 257.0);
}

// The coefficient of the wave (1, 2, 3) in the plane x, from the transform's definition.
static double complex part_of_coefficient(ptrdiff_t x) {
    double complex sum = 0;
    for (ptrdiff_t y = 0; y < edge; y++)
        for (ptrdiff_t z = 0; z < edge; z++)
            sum += input((x * edge + y) * edge + z) * cexp(-2 * M_PI * I * (x + 2 * y + 3 * z) / edge);
    return sum;
}

static void require(int holds, const char *what) {
    if (holds) return;
    fprintf(stderr, "transform: %s\n", what);
    MPI_Abort(MPI_COMM_WORLD, 1);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    require(argc == 3 && atoi(argv[1]) > 3, "usage: transform EDGE ROUNDS");
    edge = atoi(argv[1]);
    int rounds = atoi(argv[2]);
    fftw_mpi_init();

    ptrdiff_t planes, first, plane = edge * edge;
    ptrdiff_t room = fftw_mpi_local_size_3d(edge, edge, edge, MPI_COMM_WORLD, &planes, &first);
    fftw_complex *cube = fftw_alloc_complex(room), *spectrum = fftw_alloc_complex(room);
    // Measured plans would differ from run to run.
    fftw_plan forward = fftw_mpi_plan_dft_3d(edge, edge, edge, cube, spectrum, MPI_COMM_WORLD,
                                             FFTW_FORWARD, FFTW_ESTIMATE | FFTW_DESTROY_INPUT);
    fftw_plan back = fftw_mpi_plan_dft_3d(edge, edge, edge, spectrum, cube, MPI_COMM_WORLD,
                                          FFTW_BACKWARD, FFTW_ESTIMATE);
    require(cube && spectrum && forward && back, "no plan");
    for (ptrdiff_t i = 0; i < planes * plane; i++) cube[i] = input(first * plane + i);

    MPI_Barrier(MPI_COMM_WORLD);
    double start = MPI_Wtime(), scale = 1.0 / (edge * plane);
    for (int round = 0; round < rounds; round++) {
        fftw_execute(forward);
        fftw_execute(back);
        for (ptrdiff_t i = 0; i < planes * plane; i++) cube[i] *= scale;
    }
    double seconds = MPI_Wtime() - start;
    for (ptrdiff_t i = 0; i < planes * plane; i++)
        require(cabs(cube[i] - input(first * plane + i)) < 1e-9, "the cube did not come back");

    fftw_execute(forward);
    double complex found_and_expected[2] = {0, 0};
    for (ptrdiff_t x = first; x < first + planes; x++) {
        if (x == 1) found_and_expected[0] = spectrum[(x - first) * plane + 2 * edge + 3];
        found_and_expected[1] += part_of_coefficient(x);
    }
    MPI_Allreduce(MPI_IN_PLACE, found_and_expected, 2, MPI_C_DOUBLE_COMPLEX, MPI_SUM, MPI_COMM_WORLD);
    double complex found = found_and_expected[0];
    require(cabs(found - found_and_expected[1]) < 1e-6, "a coefficient is wrong");

    int rank, length;
    char library[MPI_MAX_LIBRARY_VERSION_STRING];
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Get_library_version(library, &length);
    if (rank == 0)
        printf("answer %.6e %.6e\nlibrary %s\nseconds %f\n", creal(found), cimag(found),
               strtok(library, " "), seconds);
    MPI_Finalize();
}
