"""A job starts on all of its nodes or on none, on cores of its own."""

import os
import unittest

from frame import Case, in_lab, until


class Gangs(Case):
    @in_lab()
    def test_ranks_run_on_separate_hosts(self, lab):
        self.assertEqual(lab.out("as-user user1 srun -N4 -l hostname | sort"), "0: n1\n1: n2\n2: n3\n3: n4")

    @in_lab()
    def test_a_gang_waits_whole_and_runs_once_through_a_controller_crash(self, lab):
        filler = lab.submit("-w n2 --exclusive --wrap 'until [ -e go ]; do sleep 0.1; done'", user="user2")
        lab.await_state(filler, "RUNNING")
        lab.write("gang.sh", "#!/bin/sh\ntouch began\nsrun sh -c 'echo $(hostname) $(id -un) >>ran.$(hostname)'\n")
        gang = lab.submit("-N4 gang.sh", user="user1")
        until(lambda: lab.out(f"squeue -h -j {gang} -o '%T %r'"), "PENDING Resources")

        lab.out("daemon kill login; daemon start login")
        until(lambda: lab.node_states(), {"n1": "idle", "n2": "alloc", "n3": "idle", "n4": "idle"})
        self.assertEqual((lab.state(filler), lab.state(gang)), ("RUNNING", "PENDING"))
        self.assertFalse((lab.folder / "began").exists())

        lab.write("go", "")
        lab.await_state(gang, "COMPLETED")
        self.assertEqual(lab.out("cat ran.*"), "n1 user1\nn2 user1\nn3 user1\nn4 user1")
        self.assertEqual(lab.out("sacct -a -nPXD -o JobID,User,State,NodeList"),
                         f"{filler}|user2|COMPLETED|n2\n{gang}|user1|COMPLETED|n[1-4]")

    @unittest.skipIf(len(os.sched_getaffinity(0)) < 2, "this machine has one core")
    def test_two_jobs_on_one_node_get_different_cores(self):
        # With no `cpus`, the node has the machine's real cores.
        cluster = self.up(config='[groups.a]\nnodes = "a"\n[partitions.p]\ngroups = ["a"]\ndefault = true')
        script = "awk '/Cpus_allowed_list/ { print $2 }' /proc/self/status\nsleep 600\n"
        cluster.write("job.sh", f"#!/bin/sh\n{script}")
        for name in "ab":
            cluster.submit(f"-c1 -o {name}.out job.sh")
        cores = [until(lambda name=name: cluster.read(f"{name}.out").strip()) for name in "ab"]
        self.assertRegex(" ".join(cores), r"^\d+ \d+$")
        self.assertNotEqual(*cores)
