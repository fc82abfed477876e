# Plain srun on nodes whose PMIx is 3.2, as that of RHEL 9 is.
. ./mpi.sh
export MUSTER_PMIX_LIBRARY=$CACHE/pmix3/lib/openmpi/mca_pmix_pmix3x.so
grep -qa 'component version 3\.2\.3' "$MUSTER_PMIX_LIBRARY" || fail "the library is not PMIx 3.2.3"
for library in openmpi4 openmpi5; do
  mpi_check "ring-$library|n[1,3-4]" "srun $CACHE/ring-$library"
done
