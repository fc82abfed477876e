"""Reaching into a job that runs: sbcast, sattach, its processes, heterogeneous steps and salloc's shell."""

import os
import pty
import signal
import subprocess

from frame import Case, in_lab, until


def sleeper(shell, options="", user=None):
    job = shell.submit(f"{options} --wrap 'sleep 600'", user)
    shell.await_state(job, "RUNNING")
    return job


def background(case, shell, line, **streams):
    process = subprocess.Popen(["bash", "-c", f"exec {line}"], cwd=shell.folder, env=shell.env,
                               **{"stdin": subprocess.DEVNULL, **streams})
    case.addCleanup(process.wait)
    case.addCleanup(process.kill)
    return process


class Copies(Case):
    @in_lab()
    def test_a_copy_is_no_step_and_runs_beside_one_that_has_every_core(self, lab):
        lab.write("job", """#!/bin/bash
            srun sh -c 'touch up; until [ -e /dev/shm/data ]; do sleep 0.05; done' &
            until [ -e up ]; do sleep 0.05; done
            sbcast data /dev/shm && wait
            sbcast data /dev/shm/ 2>complaint
            srun --bcast=/dev/shm/ printenv SLURM_STEP_ID""")
        lab.write("data", "")
        job = lab.submit("--wait -N2 --exclusive -o out job", "user1")
        self.assertEqual(lab.read("out"), "1\n1\n")
        self.assertEqual(lab.read("complaint"), "sbcast: error: n[1-2]: /dev/shm/data exists; --force replaces it\n")
        self.assertEqual(lab.out(f"sacct -nP -j {job} -o JobName,DerivedExitCode").split(),
                         ["job|0:0", "batch|", "sh|", "printenv|"])

    @in_lab()
    def test_a_file_is_written_only_as_the_jobs_user_and_whole_or_not_at_all(self, lab):
        job = sleeper(lab, "-w n[1-2]", "user1")
        lab.out("head -c 3000000 /dev/urandom >data; on n2 sh -c 'mkdir -m 777 /dev/shm/small; mount -t tmpfs -o size=1m small /dev/shm/small'")
        lab.out("on n1 sh -c 'mkdir -m 777 /dev/shm/small; echo secret >/run/roots; ln -s /run/roots /dev/shm/small/link'")
        self.assertIn("n[1-2]: cannot write /run/roots: Permission denied", lab.refusal(f"sbcast -f -j {job} data /run/roots"))
        lab.out(f"sbcast -f -w n1 -j {job} data /dev/shm/small/link")
        self.assertEqual(lab.out("on n1 cat /run/roots"), "secret")

        lab.out("on n2 as-user user1 sh -c 'echo old >/dev/shm/small/data'")
        self.assertEqual(lab.refusal(f"sbcast -f -j {job} data /dev/shm/small"),
                         "sbcast: error: n2: cannot write /dev/shm/small/data: No space left on device")
        self.assertEqual(lab.out("on n2 sh -c 'cat /dev/shm/small/data; ls -A /dev/shm/small'"), "old\ndata")
        self.assertEqual(lab.out("on n1 cmp data /dev/shm/small/data && on n1 stat -c %U /dev/shm/small/data"), "user1")
        self.assertEqual(lab.state(job), "RUNNING")

    @in_lab()
    def test_each_way_of_naming_a_job_reaches_its_nodes(self, lab):
        lab.write("data", "text")
        holders = lambda name: [n for n in ["n1", "n2", "n3", "n4"] if not lab.run(f"on {n} test -e /dev/shm/{name}").returncode]
        job = lab.submit("-w n1 : -w n[2-3] --wrap 'srun --het-group=1 -N1 -n1 -w n3 sleep 600'")
        until(lambda: lab.out("squeue -h -s -o %j"), lambda names: "sleep" in names)
        for name, how, nodes in [("a", job, ["n1", "n2", "n3"]), ("b", f"{job}+0", ["n1"]), ("c", int(job) + 1, ["n2", "n3"]),
                                 ("d", f"{job} -w n[1-2]", ["n1", "n2"]), ("e", f"{job}+1.0", ["n3"])]:
            lab.out(f"sbcast -j {how} data /dev/shm/{name}")
            self.assertEqual(holders(name), nodes, how)
        array = lab.submit("-a 4 -w n4 --wrap 'sleep 600'")
        lab.await_state(f"{array}_4", "RUNNING")
        lab.out(f"daemon kill login; daemon start login; sbcast -j {array}_4 data /dev/shm/f")
        self.assertEqual(holders("f"), ["n4"])

        held = lab.submit("-H --wrap true")
        lab.out(f"scontrol suspend {array}_4")
        for line, words in [(f"-j {job} -w n4 data x", "does not have node n4"), (f"-j {held} data x", "pending"),
                            (f"-j {array}_4 data x", "suspended"), (f"-j {job} . x", "not a regular file"),
                            (f"-j {job} missing x", "No such file"), (f"-j {job} data", "two file names"),
                            (f"-j {job}+0.9 data x", "no running step 9"), (f"-j {job} data /no/x", "No such file")]:
            self.assertIn(words, lab.refusal(f"sbcast {line}"))

    @in_lab()
    def test_each_part_runs_its_own_program_and_only_its_own_nodes_are_needed(self, lab):
        job = sleeper(lab, "-w n[1-3]")
        for name in "ab":
            lab.write(name, f"#!/bin/sh\necho {name}", 0o755)
        lab.out("daemon kill n3")
        self.assertEqual(lab.out(f"srun --jobid={job} -l -n1 --bcast=/dev/shm/p ./a : -n1 --bcast=/dev/shm/p ./b | sort"), "0: a\n1: b")
        self.assertEqual(lab.refusal(f"sbcast -t 1 -j {job} a /dev/shm"), "sbcast: error: the agent of node n3 is not connected")
        self.assertIn("how long", lab.refusal(f"sbcast -j {job} /proc/cpuinfo /dev/shm"))

    def test_a_sender_that_dies_leaves_nothing_behind(self):
        cluster = self.up("--nodes 1")
        job = sleeper(cluster)
        cluster.out("mkdir there; truncate -s 50G data")
        sender = background(self, cluster, f"sbcast -j {job} data there/")
        until(lambda: cluster.out("ls -A there"))
        sender.kill()
        until(lambda: cluster.out("ls -A there"), "")
        self.assertEqual(cluster.state(job), "RUNNING")


class Attaching(Case):
    def test_it_gets_both_streams_gives_input_and_ends_with_the_steps_status(self):
        cluster = self.up("--nodes 2")
        cluster.write("task", '#!/bin/sh\nread line; echo "out $line"; echo "err $line" >&2; exit $((SLURM_PROCID * 3))', 0o755)
        with open(cluster.folder / "own", "w") as own:
            srun = background(self, cluster, "srun -N2 ./task", stdin=subprocess.PIPE, stdout=own, stderr=subprocess.DEVNULL)
        self.addCleanup(srun.stdin.close)
        until(lambda: cluster.out("squeue -h -s -o %i"), "1.0")
        # The step goes on without the controller, and is found again.
        cluster.kill_controller()
        done = cluster.run("sattach -l --output-filter=1 1.0", stdin="word\n")
        self.assertEqual((done.returncode, done.stdout), (3, "1: out word\n"), done.stderr)
        self.assertLessEqual({"0: err word", "1: err word"}, set(done.stderr.splitlines()))
        self.assertEqual((srun.wait(), cluster.read("own")), (3, "out word\nout word\n"))

    def test_one_that_does_not_read_holds_nothing_up_and_is_told_what_it_missed(self):
        cluster = self.up("--nodes 1")
        cluster.write("task", """#!/bin/sh
            until [ -e go ]; do echo tick; sleep 0.05; done; head -c 100000000 /dev/zero; touch written
            until [ -e end ]; do echo tock; sleep 0.05; done""", 0o755)
        job = cluster.submit("-o /dev/null --wrap 'srun ./task'")
        until(lambda: f"{job}.0" in cluster.out("squeue -h -s -o %i"))
        with open(cluster.folder / "seen", "w") as seen, open(cluster.folder / "notes", "w") as notes:
            follower = background(self, cluster, f"sattach {job}.0", stdout=seen, stderr=notes)
        until(lambda: cluster.read("seen"))
        follower.send_signal(signal.SIGSTOP)
        cluster.write("go", "")
        until((cluster.folder / "written").exists)
        follower.send_signal(signal.SIGCONT)
        until(lambda: cluster.read("notes"), lambda notes: "bytes of output are left out" in notes)
        follower.send_signal(signal.SIGINT)
        until(follower.poll, -signal.SIGINT)
        typist = background(self, cluster, f"sattach {job}.0 <task >/dev/null 2>warning")
        until(lambda: cluster.read("warning"), lambda warning: "input has ended" in warning)
        typist.kill()
        self.assertIn("output file", cluster.refusal(f"sattach {job}.batch"))
        self.assertIn("--pty needs", cluster.refusal(f"sattach --pty {job}.0"))
        self.assertIn("name one step", cluster.refusal(f"sattach {job}"))
        cluster.write("end", "")
        cluster.await_state(job, "COMPLETED")

    def test_it_joins_a_terminal(self):
        cluster = self.up("--nodes 1")
        ends = []
        for line in ["srun --pty sh", "sattach --pty 1.0"]:
            outer, inner = pty.openpty()
            self.addCleanup(os.close, outer)
            ends.append((outer, background(self, cluster, line, stdin=inner, stdout=inner, stderr=inner)))
            os.close(inner)
            until(lambda: cluster.out("squeue -h -s -o %i"), "1.0")
        os.write(ends[1][0], b"echo $SLURM_STEP_ID >typed; exit 4\n")
        self.assertEqual([process.wait(60) for _, process in ends], [4, 4])
        self.assertEqual(cluster.read("typed"), "0\n")


class Processes(Case):
    @in_lab()
    def test_children_are_listed_and_only_for_those_who_may_manage_the_job(self, lab):
        job = lab.submit("-w n2 --wrap \"srun sh -c 'sleep 600 & echo \\$\\$ \\$! >pids; wait'\"", "user1")
        other = sleeper(lab, "-w n2", "user2")
        task, child = until(lambda: lab.read("pids").split())
        rows = lambda line: [row.split() for row in lab.out(line).splitlines()[1:]]
        self.assertEqual(rows(f"scontrol listpids {job}.0 n2"), [[task, job, "0", "0", "0"], [child, job, "0", "-", "-"]])
        self.assertEqual({row[1] for row in rows("on n2 scontrol listpids")}, {job, other})
        self.assertEqual({row[1] for row in rows("on n2 as-user user2 scontrol listpids")}, {other})
        self.assertEqual(lab.out(f"sstat -i -nP {job}.0"), f"{job}.0|n2|{task},{child}")
        self.assertIn("denied", lab.refusal(f"on n2 as-user user2 scontrol listpids {job}"))
        self.assertIn("in no job", lab.refusal(f"on n2 as-user user2 scontrol pidinfo {child}"))
        self.assertIn("not a node", lab.refusal("scontrol listpids"))
        self.assertIn("No job steps", lab.refusal("on n1 scontrol listpids"))


class HeterogeneousSteps(Case):
    def test_the_parts_share_a_plain_jobs_nodes_out(self):
        cluster = self.up("--nodes 4 --cpus 2")
        job = sleeper(cluster, "-N4 --exclusive")
        show = "printenv SLURMD_NODENAME"
        for first, second, nodes in [("-n4", "-n4", "n1 n1 n2 n2 n3 n3 n4 n4"), ("-n1", "-w n1", "n2 n1"),
                                     ("-w n4 -n2", "-N2", "n4 n4 n1 n2"), ("-n2 -c2", "-n1 -c1", "n1 n2 n3")]:
            lines = cluster.out(f"srun --jobid={job} -l {first} {show} : {second} {show} | sort")
            self.assertEqual(" ".join(line.split()[1] for line in lines.splitlines()), nodes, (first, second))
        for first, second, words in [("-N4", "-N1", "do not share nodes"), ("-w n1", "-w n1", "two of its parts name n1")]:
            self.assertIn(words, cluster.refusal(f"srun --jobid={job} {first} true : {second} true"))
        until(lambda: cluster.out(f"sacct -nP -j {job}.0 -o NTasks,NodeList,State"), "8|n[1-4]|COMPLETED")

    def test_it_waits_for_a_busy_node(self):
        cluster = self.up("--nodes 2")
        cluster.write("job", """#!/bin/bash
            srun -N1 -n1 -w n1 sh -c 'touch up; until grep -q busy notes; do sleep 0.05; done' &
            until [ -e up ]; do sleep 0.05; done
            srun -n1 echo a : -n1 echo b 2>notes | sort""")
        cluster.out("touch notes; sbatch --wait -N2 -o out job")
        self.assertEqual(cluster.read("out"), "a\nb\n")


class InteractiveStep(Case):
    @in_lab(conf="LaunchParameters=use_interactive_step")
    def test_the_shell_is_on_the_first_node_and_leaves_the_job_to_other_steps(self, lab):
        lines = "hostname; echo $SLURM_NTASKS $SLURM_JOB_NUM_NODES $SLURM_JOB_NAME; srun -l hostname </dev/null | sort; exit 5"
        expected = "n2\n4 2 mine\n0: n2\n1: n2\n2: n3\n3: n3"
        salloc = "as-user user1 env SHELL=/bin/sh salloc -Q -J mine -w n[2-3] --ntasks-per-node=2"
        done = lab.run(salloc, stdin=lines)
        self.assertEqual((done.returncode, done.stdout.strip()), (5, expected), done.stderr)
        self.assertIn("/dev/pts/", lab.out(f"script -qec '{salloc}' /dev/null", stdin="tty; exit\n"))
        self.assertEqual(lab.out(f"{salloc} hostname"), "login")
