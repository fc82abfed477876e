"""Gangs on nodes that die or fall sick, and where in the network their ranks are."""

from frame import ROOT, Case, in_lab, until
from test_mpi import TUNING
from test_outages import GATE, SHORT, await_witnesses, outcomes, restore


def configure(lab, table, line):
    lab.out(f"sed -i -E '/^\\[{table}/a {line}' $MUSTER_CONF; scontrol reconfigure")


def check_health_by_files(lab):
    """A node is sick while there is a file sick-NAME."""
    check = lab.write("check", f"#!/bin/sh\n[ ! -e {lab.folder}/sick-$SLURMD_NODENAME ] || {{ echo bad cable; exit 1; }}\n", 0o755)
    configure(lab, "groups", f'health_check = "{check}"\\nhealth_interval = "1h"')


class NodeFailures(Case):
    @in_lab(conf=SHORT)
    def test_an_mpi_job_that_checkpoints_loses_a_node_and_finishes_on_a_spare(self, lab):
        configure(lab, "partitions.batch", 'spares = "n4"')
        lab.out(f"mpicc.openmpi -o program {ROOT}/tests/clients/lib/checkpoint.c")
        job = lab.submit(f"-N3 --exclusive -o out --wrap 'env {TUNING['openmpi']} srun ./program'", user="user1")
        rival = lab.submit("-t 60 --wrap true", user="user2")
        until(lambda: lab.read("checkpoint"), "20 1260\n")
        await_witnesses(lab, "n2", 3)
        lab.out("ip link set to-n2 down; daemon kill n2")
        until(lambda: lab.out(f"squeue -h -j {job} -o '%T %N'"), "RUNNING n[1,3-4]")
        self.assertEqual(lab.state(rival), "PENDING")
        lab.write("go", "")
        lab.await_state(job, "COMPLETED")
        self.assertIn("from=20 sum=4920\n", lab.read("out"))
        self.assertEqual(lab.out(f"sacct -a -DnPX -j {job} -o State,FailedNode").split(), ["NODE_FAIL|n2", "COMPLETED|"])
        self.assertRegex(lab.out(f"muster why {job}"), "in attempt 1, at .*, node n2 failed: it stopped responding")
        self.assertRegex(lab.out("muster report"), r"\nn2 .* it stopped responding +1 +1")

    @in_lab()
    def test_sbatch_wait_and_a_dependent_job_hear_only_of_the_attempt_after_a_sick_node(self, lab):
        check_health_by_files(lab)
        script = f"{GATE}; [ -e sick-n1 ] || {{ touch sick-n1; exit 3; }}"
        lab.out(f"(sbatch -W -N2 -J gang --wrap '{script}'; echo $? >status) >/dev/null 2>&1 &")
        job = until(lambda: lab.out("squeue -h -n gang -o %i"))
        after = lab.submit(f"-d afternotok:{job} --kill-on-invalid-dep=yes --wrap true")
        lab.write("go", "")
        until(lambda: lab.read("status"), "0\n")
        lab.await_state(after, "CANCELLED")
        self.assertEqual(outcomes(lab, job), ["NODE_FAIL|3:0", "COMPLETED|0:0"])
        self.assertRegex(lab.out(f"muster why {job}"), "node n1 was found sick when the job had failed: .*bad cable")

    @in_lab(conf=SHORT)
    def test_a_step_with_no_kill_outlives_a_dead_node(self, lab):
        task = f"echo $SLURMD_NODENAME >>began; {GATE}; echo $SLURMD_NODENAME >>ended"
        lab.write("job.sh", f"#!/bin/sh\nsrun -k sh -c '{task}'\nsrun sh -c 'echo $MUSTER_NODE_INDEX $SLURM_CPUS_PER_TASK $(cat $MUSTER_HOSTFILE)' >later\n")
        job = lab.submit("-k -N3 -n3 --ntasks-per-node=2 -c2 job.sh", user="user1")
        until(lambda: len(lab.read("began").split()), 3)
        await_witnesses(lab, "n2", 3)
        lab.out("ip link set to-n2 down; daemon kill n2")
        until(lambda: lab.out(f"squeue -h -j {job} -o '%T %N'"), "RUNNING n[1,3]")
        lab.write("go", "")
        lab.await_state(job, "COMPLETED")
        self.assertEqual([sorted(lab.read(name).splitlines()) for name in ["ended", "later"]], [["n1", "n3"], ["0 2 n1 n3", "1 2 n1 n3"]])
        elapsed, cpu_time = map(int, lab.out(f"sacct -a -nPX -j {job} -o ElapsedRaw,CPUTimeRaw").split("|"))
        self.assertTrue(4 * elapsed < cpu_time <= 6 * elapsed, (elapsed, cpu_time))

    @in_lab()
    def test_ranks_follow_the_switches(self, lab):
        lab.out("""printf '[topology.nodes]\\ntop.odd = "n[1,3]"\\ntop.even = "n[2,4]"\\n' >>$MUSTER_CONF; scontrol reconfigure""")
        ranks = lab.out("srun -N4 -l sh -c 'echo $SLURM_TOPOLOGY_ADDR $SLURM_NODEID $SLURM_JOB_NODELIST' | sort")
        self.assertEqual(ranks.splitlines(), ["0: top.odd.n1 0 n[1-4]", "1: top.odd.n3 1 n[1-4]",
                                              "2: top.even.n2 2 n[1-4]", "3: top.even.n4 3 n[1-4]"])
        lab.out(f"mpicc.openmpi -o program {ROOT}/tests/clients/lib/ring.c")
        ring = lab.out(f"as-user user1 env {TUNING['openmpi']} srun -N4 ./program")
        self.assertEqual(ring, "size=4 sum=30 ring=1234 n1/1 n3/1 n2/1 n4/1")
        self.assertEqual(lab.out("srun -N4 --switches=1@0 true 2>&1"), "")
        # MPICH's launcher must find each of its daemons on the node that it meant.
        lab.out("salloc -N4 mpiexec.hydra sh -c 'echo $(hostname) $MPIR_CVAR_CH3_INTERFACE_HOSTNAME' >hosts")
        self.assertEqual(sorted(lab.read("hosts").splitlines()), [f"n{n} n{n}" for n in range(1, 5)])

    @in_lab()
    def test_a_restore_adopts_a_job_that_has_gone_on_without_a_node_since_the_backup(self, lab):
        job = lab.submit(f"-k -N3 --wrap '{GATE}'", user="user1")
        lab.await_state(job, "RUNNING")
        lab.out("muster backup backup.db; scontrol update NodeName=n2 State=DOWN Reason=broken")
        until(lambda: lab.out("sinfo -h -n n2 -p batch -o %C"), "0/0/4/4")
        # The node of the script calls in last.
        lab.out("daemon kill n1")
        restore(lab)
        until(lambda: lab.out(f"squeue -h -j {job} -o %N"), "n[1,3]")
        lab.out("daemon start n1")
        lab.write("go", "")
        lab.await_state(job, "COMPLETED")
