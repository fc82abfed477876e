# With no --mpi, every library gets the protocol that it speaks, also from behind a wrapper script.
. ./mpi.sh
printf '#!/bin/sh\nexec "$@"\n' >wrapper
chmod +x wrapper
for library in openmpi4 openmpi5 mpich5; do
  mpi_check "ring-$library|n[1,3-4]" "srun $CACHE/ring-$library"
  mpi_check "wrapper|n[1,3-4]" "srun ./wrapper $CACHE/ring-$library"
done
use_ucx
mpi_check "ring-mpich4|n[1,3-4]" "srun $CACHE/ring-mpich4"
