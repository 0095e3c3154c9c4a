# An MPI program as a gang: three tasks start together, and each is one MPI rank.
# It needs MPICH and a C compiler: apt-get install mpich libmpich-dev gcc, or make mpich.
#
#   hasched apply examples/mpi.yaml --wait
#   hasched logs mpi --rank 0                 # MPICH gathers all output there
name: mpi
kind: batch
instances: 3
gang: true
retries: 1
timeout: 2m
ports: [control]
resources: {cpus: 1, mem: 256MiB}
command: |
  set -e
  # Debian adds this suffix, since the plain names may belong to another MPI.
  suffix=$(command -v mpicc.mpich >/dev/null && echo .mpich || true)
  printf %s "$SOURCE" > sum.c
  "mpicc$suffix" -o sum sum.c

  # With the manual launcher, mpiexec starts nothing: it waits for a proxy from each task.
  # Its hosts are only labels, which must differ so that no two ranks share a proxy.
  # It gives every rank the same working directory, so each changes to its own sandbox.
  if [ "$HASCHED_RANK" = 0 ]; then
    MPIEXEC_PORT_RANGE=$PORT_CONTROL:$PORT_CONTROL "mpiexec$suffix" -launcher manual \
      -hosts "$(seq -f 127.0.0.%g "$HASCHED_SIZE" | paste -sd, -)" -localhost "$HASCHED_HOST" \
      -n "$HASCHED_SIZE" -genvnone -wdir / sh -c 'cd "$MESOS_SANDBOX" && exec ./sum' &
    mpiexec=$!
  fi
  until hydra_pmi_proxy --control-port "${HASCHED_PEERS%%,*}" --proxy-id "$HASCHED_RANK" \
    --rmk user --launcher manual --demux poll --pgid 0 --retries 0 --usize -2 2> errors
  do
    grep -q 'unable to connect' errors || { cat errors >&2; exit 1; }
    sleep 0.2  # mpiexec does not listen yet
  done
  [ "$HASCHED_RANK" != 0 ] || wait "$mpiexec"
env:
  # The ranks talk through shared memory alone. Remove this on a cluster of several machines.
  UCX_TLS: sm,self
  SOURCE: |
    #include <mpi.h>
    #include <stdio.h>
    #include <stdlib.h>
    #include <unistd.h>

    int main(int argc, char **argv) {
        int rank, size;
        long long share = 0, sum;
        MPI_Init(&argc, &argv);
        MPI_Comm_rank(MPI_COMM_WORLD, &rank);
        MPI_Comm_size(MPI_COMM_WORLD, &size);
        printf("MPI rank %d of %d is task %s\n", rank, size, getenv("HASCHED_TASK_ID"));
        printf("rank %d works in %s\n", rank, getcwd(NULL, 0));
        fflush(stdout);
        sleep(2); /* long enough to watch */
        for (int n = rank; n < 1000000; n += size) share += n;
        MPI_Reduce(&share, &sum, 1, MPI_LONG_LONG, MPI_SUM, 0, MPI_COMM_WORLD);
        if (rank == 0) printf("sum %lld\n", sum);
        return MPI_Finalize();
    }
