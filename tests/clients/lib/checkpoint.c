/* Adds up (rank + 1) * round over all ranks and 40 rounds, and can go on from the round that it last saved.
 * It stays in round 20 until there is a file "go". */
#include <mpi.h>
#include <stdio.h>
#include <unistd.h>

int main(int argc, char **argv) {
    int rank;
    long state[2] = {0, 0}; /* The rounds that are done, and their sum. */
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    FILE *file = rank == 0 ? fopen("checkpoint", "r") : NULL;
    if (file && fscanf(file, "%ld %ld", &state[0], &state[1]) != 2) MPI_Abort(MPI_COMM_WORLD, 1);
    MPI_Bcast(state, 2, MPI_LONG, 0, MPI_COMM_WORLD);
    long first = state[0];
    while (state[0] < 40) {
        while (state[0] == 20 && access("go", F_OK)) usleep(50000);
        long own = (rank + 1) * ++state[0], all;
        MPI_Allreduce(&own, &all, 1, MPI_LONG, MPI_SUM, MPI_COMM_WORLD);
        state[1] += all;
        if (rank != 0) continue;
        file = fopen("checkpoint.new", "w");
        if (!file || fprintf(file, "%ld %ld\n", state[0], state[1]) < 0 || fclose(file) || rename("checkpoint.new", "checkpoint"))
            MPI_Abort(MPI_COMM_WORLD, 1);
    }
    if (rank == 0) printf("from=%ld sum=%ld\n", first, state[1]);
    return MPI_Finalize();
}
