"""Real MPI programs across the lab's hosts, and what happens to their steps when a rank or a node fails."""

import os
import shlex

from frame import ROOT, Case, in_lab, until

# The lab's nodes share one kernel and few cores: no spinning, and no transport that takes them for one host.
TUNING = {
    "openmpi": "OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,tcp OMPI_MCA_btl_tcp_if_include=eth0 OMPI_MCA_osc=^ucx OMPI_MCA_mpi_yield_when_idle=1",
    "mpich": "UCX_TLS=self,sysv MPIR_CVAR_ENABLE_HEAVY_YIELD=1",
}
# Its ranks wait for each other for ever, once they have all met.
WAITER = r"""
#include <mpi.h>
#include <stdio.h>
#include <unistd.h>
int main(int argc, char **argv) {
    int rank;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Barrier(MPI_COMM_WORLD);
    printf("%d %d\n", rank, getpid());
    fflush(stdout);
    for (;;) pause();
}
"""
# Prints the size of its world, or aborts if it is given an argument.
SIZE = r"""
#include <mpi.h>
#include <stdio.h>
int main(int argc, char **argv) {
    int size;
    MPI_Init(&argc, &argv);
    if (argc > 1) MPI_Abort(MPI_COMM_WORLD, 7);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    printf("%d\n", size);
    return MPI_Finalize();
}
"""
# As SIZE, but rank 1 adds 1 MB to what MPI_Init exchanges.
BULKY = r"""
#include <mpi.h>
#include <pmix.h>
#include <stdlib.h>
#include <stdio.h>
static char bulk[1000000];
int main(int argc, char **argv) {
    int size;
    pmix_proc_t self;
    pmix_value_t value = {.type = PMIX_BYTE_OBJECT, .data.bo = {bulk, sizeof bulk}};
    for (size_t at = 0; at < sizeof bulk; at++) bulk[at] = rand();
    if (PMIx_Init(&self, NULL, 0) || self.rank == 1 && PMIx_Put(PMIX_GLOBAL, "bulk", &value)) return 1;
    MPI_Init(&argc, &argv);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    printf("%d\n", size);
    MPI_Finalize();
    return PMIx_Finalize(NULL, 0);
}
"""
# Prints what Open MPI picks a network card by, for this rank and the node's first.
PLACES = r"""
#include <pmix.h>
#include <stdio.h>
int main(void) {
    pmix_proc_t self, first;
    pmix_value_t *own, *other, *package;
    if (PMIx_Init(&self, NULL, 0)) return 1;
    PMIX_LOAD_PROCID(&first, self.nspace, self.rank / 2 * 2);
    if (PMIx_Get(&self, "pmix.locstr", NULL, 0, &own) || PMIx_Get(&first, "pmix.locstr", NULL, 0, &other) ||
        PMIx_Get(&self, "pmix.pkgrank", NULL, 0, &package)) return 2;
    printf("%d %d %s %s\n", self.rank, package->data.uint16, own->data.string, other->data.string);
    return PMIx_Finalize(NULL, 0);
}
"""
# Goes round PMI-2's ring twice with Slurm's library. Between the two, a large fence is withheld.
RING = r"""
import ctypes as c
pmi = c.CDLL("libpmi2.so.0")
spawned, size, rank, app, place, count = (c.c_int() for _ in range(6))
assert pmi.PMI2_Init(*map(c.byref, (spawned, size, rank, app))) == 0
for turn in range(2):
    left, right = c.create_string_buffer(64), c.create_string_buffer(64)
    assert pmi.PMIX_Ring(b"%d;%d" % (turn, rank.value), c.byref(place), c.byref(count), left, right, 64) == 0
    assert (place.value, count.value) == (rank.value, size.value)
    assert [left.value, right.value] == [b"%d;%d" % (turn, (rank.value + step) % size.value) for step in (-1, 1)]
    for key in range(0 if turn else 700):
        assert pmi.PMI2_KVS_Put(b"%d.%d" % (rank.value, key), b"x" * 1000) == 0
assert pmi.PMI2_Finalize() == 0
"""
# Puts 1.2 MB by PMI. Then it runs its arguments, or else checks what the fence has made of the ranks' data.
PUTTER = r"""
import os, socket, sys
rank, size = int(os.environ["PMI_RANK"]), int(os.environ["PMI_SIZE"])
pmi = socket.socket(fileno=os.dup(int(os.environ["PMI_FD"]))).makefile("rw")

def ask(*lines):
    print(*lines, sep="\n", file=pmi, flush=True)
    return [pmi.readline().strip() for _ in lines]

def put(age):
    for key in range(300):
        ask(f"cmd=put key={rank}.{key} value={f'{age}{rank}.{key}':_<4000}")

def expect(age, keys):
    answers = ask(*(f"cmd=get key={key}" for key in keys), "cmd=get key=missing")
    assert answers == [*(f"cmd=get_result rc=0 value={age + key:_<4000}" for key in keys), "cmd=get_result rc=1 msg=not_available"]

ask("cmd=init pmi_version=1")
if sys.argv[1:]:
    put("old")
    os.execv(sys.argv[1], sys.argv[1:])
for age in ["old", "new"]:
    put(age)
    ask("cmd=barrier_in")
    expect(age, [f"{other}.7" for other in range(size)])
    for key in range(300 if rank == 0 else 0):
        expect(age, [f"{other}.{key}" for other in range(size)])
    ask("cmd=barrier_in")
ask("cmd=finalize")
"""


def received_during(lab, node, line):
    """The bytes that the node got over the network while the line ran, and the line's output."""
    counter = f"on {node} awk '$1 == \"eth0:\" {{print $2}}' /proc/net/dev"
    before = int(lab.out(counter))
    output = lab.out(line)
    return int(lab.out(counter)) - before, output


def build(lab, library, source=ROOT / "tests/clients/lib/ring.c"):
    """Returns the start of a line that runs srun as a user, with the library's settings."""
    lab.out(f"mpicc.{library} -o program {source}")
    return f"as-user user1 env {TUNING[library]} srun"


def ranks_left(lab):
    return lab.run("pgrep --count --runstates R,S,D -x program").stdout.strip()


def start_waiters(lab, library):
    """Returns the process of each rank."""
    srun = build(lab, library, lab.write("waiter.c", WAITER))
    lab.out(
        f"rm -f status out; ({srun} -N3 -n6 --ntasks-per-node=2 ./program >out 2>err; echo $? >status) >/dev/null 2>&1 &"
    )
    lines = until(lambda: lab.read("out").splitlines(), lambda lines: len(lines) == 6)
    return dict(map(int, line.split()) for line in lines)


class Mpi(Case):
    @in_lab()
    def test_plain_srun_connects_the_ranks_of_either_library(self, lab):
        for library in TUNING:
            ring = lab.out(f"{build(lab, library)} -w n1,n3,n4 -n5 -c2 ./program")
            self.assertEqual(ring, "size=5 sum=55 ring=12345 n1/2 n1/2 n3/2 n3/2 n4/1")
        self.assertEqual(lab.out("for n in 1 3 4; do on n$n find /dev/shm -name 'muster-*'; done"), "")

    @in_lab()
    def test_each_rank_is_told_where_it_and_its_neighbours_are(self, lab):
        lab.out(f"cc -o places {lab.write('places.c', PLACES)} $(pkg-config --cflags --libs pmix)")
        rows = [line.split() for line in lab.out("as-user user1 srun -N2 -n4 --ntasks-per-node=2 ./places | sort").splitlines()]
        self.assertEqual([row[:2] for row in rows], [["0", "0"], ["1", "1"], ["2", "0"], ["3", "1"]])
        for rank, (_, _, own, first) in enumerate(rows):
            self.assertRegex(own, r"^SK\d+:NM\d+:CR\d+$")
            self.assertEqual(first, rows[rank // 2 * 2][2])

    @in_lab()
    def test_the_ring_of_pmi_2(self, lab):
        lab.write("ring.py", RING)
        for shape in ["-n1", "-N4 -n8 -m cyclic"]:
            lab.out(f"as-user user1 srun --mpi=pmi2 {shape} /usr/bin/python3 ring.py")
        lab.out("as-user user1 env OMPI_MCA_pmix=s2 srun -N2 /usr/bin/python3 ring.py")

    @in_lab()
    def test_the_parts_of_a_heterogeneous_step_are_one_world(self, lab):
        for library in TUNING:
            ring = lab.out(f"{build(lab, library)} -w n1 -n2 ./program : -w n3 ./program")
            self.assertEqual(ring, "size=3 sum=14 ring=123 n1/2 n1/2 n3/1")

    @in_lab()
    def test_two_parts_of_a_step_can_share_a_node(self, lab):
        srun = build(lab, "openmpi").replace("self,tcp", "self,vader,tcp")
        self.assertRegex(lab.out(f"{srun} -w n1 -n2 ./program : -w n1 -n2 ./program"), "^size=4 sum=30 ring=1234 ")

    @in_lab()
    def test_a_lone_task_runs_programs_side_by_side_and_outlives_one_that_aborts(self, lab):
        script = "./program abort >/dev/null; echo $?; ./program & ./program & ./program; wait"
        for library in TUNING:
            lines = lab.out(f"{build(lab, library, lab.write('size.c', SIZE))} -w n1 bash -c '{script}'").split()
            self.assertEqual(lines, ["7", "1", "1", "1"])

    @in_lab()
    def test_ranks_run_one_program_after_another_from_a_child_process(self, lab):
        lab.write("twice.py", "import subprocess\nfor _ in range(2): subprocess.run('./program', check=True)\n")
        for library in TUNING:
            lines = lab.out(f"{build(lab, library)} -w n1,n2 -n4 -c2 /usr/bin/python3 twice.py").splitlines()
            self.assertEqual(lines, ["size=4 sum=30 ring=1234 n1/2 n1/2 n2/2 n2/2"] * 2)

    @in_lab()
    def test_programs_that_cannot_be_matched_end_the_step_and_name_the_way_out(self, lab):
        uneven = "./program; [ $SLURM_PROCID = 0 ] || ./program"
        overlapping = "[ $SLURM_PROCID = 0 ] || exec sleep 600; ./program & ./program; wait"
        for library in TUNING:
            srun = build(lab, library)
            for nodes, script in [(1, uneven), (2, uneven), (2, overlapping)]:
                self.assertIn("use --mpi=none", lab.refusal(f"{srun} -N{nodes} -n2 bash -c '{script}'"))

    @in_lab("--nodes 1")
    def test_only_the_jobs_user_is_answered_at_a_pmi_port(self, lab):
        lab.submit("--wrap \"srun sh -c 'echo \\$PMI_PORT >port; exec sleep 600'\"", user="user1")
        port = until(lambda: lab.read("port")).strip().replace(":", "/")
        call = f"bash -c 'exec 3<>/dev/tcp/{port}; echo cmd=init pmi_version=1 >&3; head -n1 <&3'"
        self.assertEqual(lab.run(f"on n1 as-user user2 {call}").stdout, "")
        self.assertRegex(lab.out(f"on n1 as-user user1 {call}"), "^cmd=response_to_init rc=0")

    @in_lab()
    def test_open_mpi_shares_memory_within_a_node_and_leaves_none_behind(self, lab):
        srun = build(lab, "openmpi").replace("self,tcp", "self,vader,tcp")
        self.assertEqual(lab.out(f"{srun} -w n1,n2 -n4 -c2 ./program"), "size=4 sum=30 ring=1234 n1/2 n1/2 n2/2 n2/2")
        lab.refusal(f"{srun} -w n1,n2 -n4 -c2 ./program abort")
        until(lambda: lab.out("on n1 ls /dev/shm; on n2 ls /dev/shm"), "")

    def test_open_mpi_runs_across_the_nodes_of_muster_up(self):
        cluster = self.up("--nodes 2 --cpus 2")
        cluster.out(f"mpicc.openmpi -o program {ROOT}/tests/clients/lib/ring.c")
        ring = cluster.out("OMPI_MCA_pml=ob1 OMPI_MCA_btl_tcp_if_include=lo srun -n4 ./program")
        self.assertRegex(ring, "^size=4 sum=30 ring=1234 ")

    @in_lab()
    def test_data_that_was_not_collected_is_fetched_from_its_node(self, lab):
        srun = build(lab, "openmpi").replace(
            "env", "env OMPI_MCA_pmix_base_async_modex=1 OMPI_MCA_pmix_base_collect_data=0"
        )
        self.assertEqual(lab.out(f"{srun} -N3 ./program"), "size=3 sum=14 ring=123 n1/1 n2/1 n3/1")

    @in_lab()
    def test_after_a_large_fence_of_pmi_a_node_gets_only_what_it_asks_for(self, lab):
        lab.write("putter.py", PUTTER)
        received, _ = received_during(lab, "n4", "srun -N4 --mpi=pmi2 /usr/bin/python3 putter.py")
        self.assertLess(received, 1_000_000)
        ring = lab.out(f"{build(lab, 'mpich')} -N4 --mpi=pmi2 /usr/bin/python3 putter.py ./program")
        self.assertEqual(ring, "size=4 sum=30 ring=1234 n1/1 n2/1 n3/1 n4/1")

    @in_lab()
    def test_only_the_first_fence_of_pmix_is_withheld_and_only_over_the_limit(self, lab):
        srun = build(lab, "openmpi").replace("env", "env MUSTER_PMIX_BROADCAST_LIMIT=0")
        rings = lab.out(f"{srun} -N3 sh -c './program; ./program'").splitlines()
        self.assertEqual(rings, ["size=3 sum=14 ring=123 n1/1 n2/1 n3/1"] * 2)

        srun = build(lab, "openmpi", f"{lab.write('bulky.c', BULKY)} $(pkg-config --cflags --libs pmix)")
        for limit, is_sent in [("", True), ("1G", True), ("1M", False)]:
            received, sizes = received_during(lab, "n4", f"MUSTER_PMIX_BROADCAST_LIMIT={limit} {srun} -N4 ./program")
            self.assertEqual((received > 1_000_000, sizes.split()), (is_sent, ["4"] * 4))
        self.assertIn("not an amount of memory", lab.refusal("MUSTER_PMIX_BROADCAST_LIMIT=much srun true"))

    @in_lab()
    def test_an_abort_ends_the_step_with_its_code_and_names_the_rank(self, lab):
        for library in TUNING:
            done = lab.run(f"{build(lab, library)} -w n1,n2 -n4 --ntasks-per-node=2 ./program abort")
            self.assertEqual(done.returncode, 7, done.stderr)
            self.assertIn("n2: task 3: called MPI_Abort with code 7", done.stderr)
            self.assertEqual(ranks_left(lab), "0")

    @in_lab()
    def test_a_killed_rank_ends_the_step(self, lab):
        for library in TUNING:
            os.kill(start_waiters(lab, library)[3], 9)
            until(lambda: lab.read("status"), "137\n")
            self.assertIn("n2: task 3: failed before MPI_Finalize", lab.read("err"))
            self.assertEqual(ranks_left(lab), "0")
        until(lambda: lab.out("for n in 1 2 3; do on n$n find /dev/shm -name 'muster-*'; done"), "")

    @in_lab(conf="SlurmdTimeout=10")
    def test_a_node_that_is_cut_off_ends_the_step(self, lab):
        start_waiters(lab, "openmpi")
        lab.out("ip link set to-n2 down")
        self.assertNotEqual(until(lambda: lab.read("status")), "0\n")
        self.assertIn("n2: tasks 2-3 are lost", lab.read("err"))
        self.assertEqual(ranks_left(lab), "0")

    @in_lab()
    def test_no_rank_waits_for_one_that_never_joins(self, lab):
        for library in TUNING:
            errors = lab.refusal(f"{build(lab, library)} -N2 -n4 sh -c '[ $SLURM_PROCID = 1 ] || exec ./program'")
            self.assertIn("task 1: ended while the other ranks wait for it", errors)

    @in_lab()
    def test_a_node_without_libpmix_says_so_instead_of_running_ranks_alone(self, lab):
        done = lab.run(f"MUSTER_PMIX_LIBRARY=/no/libpmix.so {build(lab, 'openmpi')} -N2 ./program")
        self.assertEqual((done.returncode, done.stdout), (1, ""))
        self.assertRegex(done.stderr, "Install libpmix.*--mpi=none")

    def test_a_rank_that_sends_nonsense_fails_only_its_own_step(self):
        cluster = self.up("--nodes 1 --cpus 4")
        other = cluster.submit("--wrap \"srun sh -c 'touch up; until [ -e go ]; do sleep 0.1; done'\"")
        until((cluster.folder / "up").exists)
        for nonsense in [
            "echo hello",
            "echo cmd=get key=k",
            "head -c 1000000 /dev/zero",
            "printf 'cmd=init pmi_version=2\\n-1    '",
        ]:
            task = shlex.quote(f"[ $PMI_RANK = 1 ] && {nonsense} >&$PMI_FD; sleep 600")
            self.assertIn("task 1: broke the PMI protocol", cluster.refusal(f"srun --mpi=pmi2 -n2 bash -c {task}"))
        cluster.write("go", "")
        cluster.await_state(other, "COMPLETED")

    def test_a_stranger_at_the_pmix_port_gets_nothing_and_breaks_nothing(self):
        cluster = self.up("--nodes 1")
        task = "exec 3<>/dev/tcp/127.0.0.1/${PMIX_SERVER_URI3##*:}; head -c 4096 /dev/zero >&3; wc -c <&3"
        self.assertEqual(cluster.out(f"MUSTER_PMIX_LIBRARY=/no/libpmix.so srun bash -c '{task}'"), "0")

    def test_wrappers_find_their_nodes_without_mpi(self):
        cluster = self.up(
            config="""
            [groups.all]
            nodes = "n[1-2]"
            cpus = 2
            [partitions.batch]
            groups = ["all"]
            default = true
            aws_batch_variables = true"""
        )
        names = "$MUSTER_NODE_INDEX/$MUSTER_NUM_NODES $AWS_BATCH_JOB_NODE_INDEX ${AWS_BATCH_JOB_MAIN_NODE_PRIVATE_IPV4_ADDRESS-main}"
        cluster.write("task", f'#!/bin/sh\necho {names} $MUSTER_MAIN_NODE_ADDR $(cat "$MUSTER_HOSTFILE")\n', 0o755)
        cluster.out("sbatch -W -o out -N2 --ntasks-per-node=2 --wrap 'srun ./task | sort -u'")
        self.assertEqual(
            cluster.read("out").splitlines(),
            ["0/2 0 main 127.0.0.1 n1 n1 n2 n2", "1/2 1 127.0.0.1 127.0.0.1 n1 n1 n2 n2"],
        )

    @in_lab("--nodes 16")
    def test_64_ranks_on_16_hosts_under_pmix(self, lab):
        self.assertRegex(lab.out(f"{build(lab, 'openmpi')} --mpi=pmix -n64 ./program"), r"^size=64 sum=89440 .* n16/4$")

    @in_lab("--nodes 16")
    def test_64_ranks_on_16_hosts_under_pmi(self, lab):
        self.assertRegex(lab.out(f"{build(lab, 'mpich')} --mpi=pmi2 -n64 ./program"), r"^size=64 sum=89440 .* n16/4$")
