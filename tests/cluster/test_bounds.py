"""The limits on what a user sends, and on what that can make a daemon or a supervisor hold."""

import os
import re
import signal
import subprocess

from frame import PATIENCE, Case, in_lab, needs, until
from raw_calls import Connection, text, varint
from test_steps import background, field


def padding(count):
    """For bash: exports that many variables of 100 kB."""
    return f"for i in {{1..{count}}}; do export PAD$i=$(printf %0100000d 0); done;"


def peak_mib(pid):
    return field(pid, "status", "VmHWM") >> 10


class Supervisors(Case):
    def test_tasks_share_their_environment_and_arguments(self):
        cluster = self.up("--nodes 1")
        cluster.write("epilog", '#!/bin/sh\necho "$SLURM_PROCID ${#PAD5}" >>epilogs\n', mode=0o755)
        task = "echo $PPID >>up; until [ -e go ]; do sleep 1; done"
        line = f"{padding(5)} srun -O -n100 --mem=0 --task-epilog=./epilog sh -c '{task}' $PAD1 $PAD2 $PAD3 $PAD4"
        srun = subprocess.Popen(["bash", "-c", line], cwd=cluster.folder, env=cluster.env, stdin=subprocess.DEVNULL)
        until(lambda: len(cluster.read("up").split()), 100)
        self.assertLess(peak_mib(cluster.read("up").split()[0]), 24)
        cluster.write("go", "")
        self.assertEqual(srun.wait(PATIENCE), 0)
        self.assertEqual(set(cluster.read("epilogs").splitlines()), {f"{rank} 100000" for rank in range(100)})

    def test_the_output_of_many_tasks_waits_in_their_pipes(self):
        cluster = self.up("--nodes 1")
        cluster.out("mkfifo gate")
        cluster.write("lines", ("x" * 99 + "\n") * 600)
        cluster.write("no-line", "x" * 60000)
        for name in ["lines", "no-line"]:
            with self.subTest(name):
                cluster.write("up", "")
                # The tasks write and end together, while srun is stopped.
                task = f"exec 3<gate; echo $PPID >>up; read _ <&3; cat {name}; exec cat {name} >&2"
                with open(cluster.folder / "gate", "r+b", buffering=0) as gate, open(cluster.folder / "out", "wb") as out:
                    srun = background(cluster, f"srun -O -n400 --mem=0 sh -c '{task}'", stdout=out, stderr=out)
                    self.addCleanup(srun.kill)
                    until(lambda: len(cluster.read("up").split()), 400)
                    supervisor = cluster.read("up").split()[0]
                    srun.send_signal(signal.SIGSTOP)
                    gate.write(b"\n" * 400)
                    until(lambda supervisor=supervisor: cluster.run(f"pgrep -P {supervisor}").stdout, "")
                    self.assertLess(peak_mib(supervisor), 24)
                    srun.send_signal(signal.SIGCONT)
                    self.assertEqual(srun.wait(PATIENCE), 0)
                self.assertEqual(len(cluster.read("out")), 400 * 2 * 60000)

    @needs("cc")
    def test_the_pmix_servers_memory_is_the_jobs(self):
        cluster = self.up("--nodes 1")
        cluster.write("greedy.c", """#include <string.h>
            #include <unistd.h>
            char room[200 << 20];
            __attribute__((constructor)) void fill(void) { memset(room, 1, sizeof room); pause(); }""")
        cluster.out("cc -shared -fPIC -o greedy.so greedy.c")
        call = "echo $PMIX_NAMESPACE >/dev/tcp/127.0.0.1/${PMIX_SERVER_URI3##*:}; sleep 30"
        message = cluster.refusal(f"MUSTER_PMIX_LIBRARY=$PWD/greedy.so srun --mem=64M bash -c '{call}'")
        self.assertIn("Exceeded job memory limit of 64M", message)

    def test_a_users_supervisors_are_held_to_a_limit_together(self):
        cluster = self.up("--nodes 1")
        cluster.reconfigure(lambda text: text + '\n[jobs]\nmax_supervisor_memory_per_user = "6M"\n')
        step = "srun --overlap --task-epilog=/bin/true sleep 600 2>>errors"
        cluster.write("job.sh", f"#!/bin/bash\n{padding(10)}\nfor _ in {{1..8}}; do {step} & done\nwait\n")
        job = cluster.submit("job.sh")
        until(lambda: cluster.read("errors"), lambda text: "(jobs.max_supervisor_memory_per_user)" in text)
        until(lambda: cluster.out(f"squeue -h -s -j {job} -o %j").count("sleep"), lambda steps: 0 < steps < 6)
        self.assertEqual(cluster.state(job), "RUNNING")

    def test_messages_for_a_supervisor_that_is_behind_do_not_pile_up(self):
        cluster = self.up("--nodes 1")
        job = cluster.submit("-o out --wrap 'echo $PPID >up; sleep 600'")
        supervisor = int(until(lambda: cluster.read("up")))
        os.kill(supervisor, signal.SIGSTOP)
        try:
            cluster.out(f"for i in {{1..400}}; do scontrol notify {job} $i-$(printf %04000d 0); done")
            until(cluster.logs, lambda text: f"job {job} is 256 messages behind" in text)
        finally:
            os.kill(supervisor, signal.SIGCONT)
        until(lambda: cluster.read("out"), lambda text: "256-0" in text)
        cluster.out(f"scontrol notify {job} caught-up")
        written = until(lambda: cluster.read("out"), lambda text: "caught-up" in text)
        numbers = [int(number) for number in re.findall(r"(\d+)-0{4000}", written)]
        self.assertEqual(numbers, list(range(1, len(numbers) + 1)))
        self.assertLess(len(numbers), 400)

    def test_a_binding_names_only_so_many_ids_for_a_task(self):
        cluster = self.up("--nodes 1")
        cluster.out(f"srun --mem-bind=mask_mem:{2**1024 - 1:#x} true")
        for option in ["--mem-bind=mask_mem", "--gpu-bind=mask_gpu"]:
            with self.subTest(option):
                self.assertIn("at most 1024 ids", cluster.refusal(f"srun {option}:{2**1025 - 1:#x} true"))


class Limits(Case):
    def test_the_commands_refuse_what_is_past_a_limit(self):
        cluster = self.up("--nodes 1 --cpus 4")
        job = cluster.submit("--wrap 'sleep 600'")
        held = cluster.submit("-H --wrap true")
        cluster.await_state(job, "RUNNING")
        reserve = "scontrol create reservation StartTime=now+1day Duration=1 Users=root Nodes=n1"
        for line in [
            "sbatch -J $X --wrap true",
            "sbatch --comment=$X --wrap true",
            "salloc -J $X true",
            "salloc $X",
            *(f"srun {inside} {option} true" for inside in ["", f"--jobid={job} --overlap"]
              for option in ["-J $X", "-o $X", "-D $X", "--task-prolog=$X", "--task-epilog=$X"]),
            f"scontrol update JobId={held} Comment=$X",
            f"scontrol update JobId={held} StdOut=$X",
            f"scontrol notify {job} $X",
            "scontrol update NodeName=n1 State=DRAIN Reason=$X",
            "scontrol update NodeName=n1 Comment=$X",
            "scontrol update NodeName=n1 Features=$X",
            "scontrol create PartitionName=$X",
            f"{reserve} ReservationName=$X",
            "sacctmgr -i add account $X",
            "sacctmgr -i add account lab Description=$X",
            "sacctmgr -i add account lab Organization=$X",
            "sacctmgr -i add qos fast Description=$X",
            "sacctmgr -i add user $X Account=root",
            "squeue -n $X",
        ]:
            with self.subTest(line):
                self.assertIn("and the most is 4096", cluster.refusal(f"X=$(printf %04097d 0 | tr 0 x); {line}"))
        for line in ["sbatch --wrap true", "srun true", f"srun --jobid={job} --overlap true"]:
            with self.subTest(line):
                message = cluster.refusal(f"ulimit -s 65536; {padding(43)} {line}")
                self.assertRegex(message, "the environment with the arguments has 43.* bytes, and the most is 4194304")
        self.assertEqual(cluster.out("sacct -nP -o JobID").split(), [job, f"{job}.batch", held])
        self.assertEqual(cluster.node_states(), {"n1": "mix"})

        cluster.out(f"ulimit -s 65536; {padding(41)} srun true")
        cluster.out("scontrol update NodeName=n1 State=DRAIN Reason=$(printf %04096d 0)")
        self.assertEqual(cluster.out("sinfo -h -o %E"), "0" * 4096)

    def test_the_history_of_a_job_with_long_steps_comes_in_pieces_and_whole(self):
        cluster = self.up("--nodes 1")
        # The store writes each of these characters as six, so 200 steps are more than is read at once.
        cluster.write("job.sh", "#!/bin/bash\nX=$(printf %04000d 0 | tr 0 '\\1')\n"
                                "for _ in {1..200}; do srun -J $X true; done; touch ran; sleep 600")
        job = cluster.submit("job.sh")
        until(lambda: (cluster.folder / "ran").exists())
        last = cluster.submit("-H --wrap true")
        expected = [job, f"{job}.batch", *(f"{job}.{step}" for step in range(200)), last]
        self.assertEqual(cluster.out("sacct -nP -o JobID").split(), expected)
        cluster.out(f"scancel {job}")
        cluster.await_state(job, "CANCELLED")
        self.assertEqual(cluster.out("sacct -nP -o JobID").split(), expected)


class Daemons(Case):
    def connect(self, path):
        connection = Connection(path)
        self.addCleanup(connection.close)
        return connection

    def test_the_controller_holds_to_the_limits_by_itself(self):
        cluster = self.up("--nodes 1")
        connection = self.connect(cluster.env["MUSTER_SOCKET"])
        self.assertTrue(connection.call("UpdateNodes", text(1, b"n1") + text(6, b"short")))
        self.assertFalse(connection.call("UpdateNodes", text(1, b"n1") + text(6, b"x" * 100_000)))
        self.assertEqual(cluster.out("sinfo -h -O Comment"), "short")

        # Each of these empty parts would take hundreds of bytes.
        before = peak_mib(cluster.pid())
        self.assertFalse(connection.call("Submit", text(3, b"") * 400_000))
        self.assertLess(peak_mib(cluster.pid()) - before, 20)

    def test_replies_that_are_not_read_do_not_pile_up(self):
        cluster = self.up("--nodes 1")
        cluster.write("job.sh", "#!/bin/sh\n" + "#" * 4_000_000)
        job = int(cluster.submit("-H job.sh"))
        connections = [self.connect(cluster.env["MUSTER_SOCKET"]) for _ in range(4)]
        for connection in connections * 50:
            connection.call("GetScript", b"\x08" + varint(job))
        self.assertLess(peak_mib(cluster.pid()), 400)
        fetch = f"scontrol write batch_script {job} - | wc -c"
        self.assertIn("256 MiB of the controller's memory", cluster.refusal(f"MUSTER_RETRY_SECONDS=0 {fetch}"))
        for connection in connections:
            connection.close()
        self.assertGreater(int(cluster.out(fetch)), 4_000_000)

    @in_lab("--nodes 1")
    def test_unfinished_requests_use_up_only_their_own_users_allowance(self, lab):
        connection = self.connect("/run/muster/controller.sock")
        # Each is charged twice its length and 8 KiB, so these come to exactly 256 MiB.
        for _ in range(8):
            connection.begin("Submit", (16 << 20) - 4096)
        for host in ["login", "n1"]:
            self.assertIn("the most for one user", lab.refusal(f"MUSTER_RETRY_SECONDS=0 on {host} sinfo"))
            self.assertEqual(lab.out(f"on {host} as-user user1 srun id -un"), "user1")
        connection.close()
        lab.out("sinfo")

    @in_lab("--nodes 1")
    def test_more_large_submissions_than_the_allowance_holds_all_arrive(self, lab):
        lab.write("job.sh", "#!/bin/sh\n" + "#" * 4_000_000)
        for host in ["login", "n1"]:
            lab.out(f"seq 40 | on {host} xargs -P40 -I% sbatch -Q -H -J {host} job.sh")
            self.assertEqual(lab.out(f"squeue -h -n {host} | wc -l"), "40")

    @in_lab("--nodes 1")
    def test_an_agent_relays_only_so_many_calls_of_one_user(self, lab):
        agent = f"/proc/{lab.out('daemon pid n1')}/root/run/muster/agent.sock"
        for _ in range(512):
            connection = self.connect(agent)
            self.assertTrue(all(connection.call("Ping", b"") for _ in range(8)))
        self.assertIn("4096 calls open on this node", lab.refusal("on n1 sinfo"))
        lab.out("on n1 as-user user1 sinfo")
        connection.close()
        until(lambda: lab.run("on n1 sinfo").returncode, 0)

    def test_the_long_texts_of_a_users_jobs_have_a_limit_together(self):
        cluster = self.up("--nodes 1")
        cluster.reconfigure(lambda text: text + '\n[jobs]\nmax_queue_memory_per_user = "1M"\n')
        plain = cluster.submit("-H --wrap true")
        long = "--comment=$(printf %04000d $i) -o $(printf %04000d 0) -e $(printf %04000d 0)"
        message = cluster.refusal(f"for i in {{1..100}}; do sbatch -Q -H {long} --wrap true || exit; done")
        self.assertIn("jobs.max_queue_memory_per_user", message)
        # Under `muster up` the user is the administrator, whom the limit does not stop from changing a job.
        cluster.out(f"scontrol update JobId={plain} Comment=more")
        cluster.out(f"scontrol release {plain}; scancel --me")

    def test_one_users_long_texts_break_no_listing(self):
        cluster = self.up("--nodes 1")
        cluster.write("job.sh", "#!/bin/sh\n")
        first = cluster.submit("-H -a 1-9000 job.sh")
        conditions = ":".join(f"{first}_{index}" for index in range(1, 9001))
        cluster.write("job.sh", f"#!/bin/sh\n#SBATCH -d afterok:{conditions}\n")
        cluster.out("for _ in {1..140}; do sbatch -Q job.sh; done")
        self.assertEqual(len(cluster.out("squeue -h -o %A").split()), 141)
        self.assertEqual(len(cluster.out("sacct -nP -o JobID").split()), 141)

    def test_running_steps_that_fill_several_pages_are_each_listed_once(self):
        cluster = self.up("--nodes 1")
        cluster.write("job.sh", "#!/bin/bash\nX=$(printf %04000d 0 | tr 0 '\\1')\n"
                                "for _ in {1..150}; do srun --overlap -J $X sleep 600 & done; wait")
        job = cluster.submit("job.sh")
        steps = [f"{job}.batch", *(f"{job}.{step}" for step in range(150))]
        until(lambda: sorted(cluster.out("squeue -hs -o %i").split()), sorted(steps))
        self.assertEqual(cluster.out("sacct -nP -o JobID").split(), [job, *steps])
        self.assertEqual([step["step"]["id"] for step in cluster.json("sacct --json")["jobs"][0]["steps"]], steps)
        self.assertEqual(cluster.out(f"sacct -nP -o JobID -j {job}.149,{job}.3").split(), [f"{job}.3", f"{job}.149"])

    def test_sprio_lists_a_queue_of_several_pages(self):
        cluster = self.up("--nodes 1")
        cluster.out("scontrol update nodename=n1 state=drain reason=test")
        array = cluster.submit("-a 1-4500 --wrap true")
        cluster.out(f"scontrol update job=$(seq -s, -f {array}_%g 4500) nice=1")
        self.assertEqual(len(set(cluster.out("sprio -h -o %i").split())), 4500)


class Followers(Case):
    def test_followers_that_do_not_read_take_turns_with_the_recent_events(self):
        cluster = self.up("--nodes 4")
        drain = "scontrol update nodename=$nodes state=drain reason=$(printf %04000d $i)"
        cluster.out(f"nodes=$(sinfo -h -o %N); for i in {{1..250}}; do {drain} || exit; done")
        pid = cluster.pid()
        sockets, before = len(os.listdir(f"/proc/{pid}/fd")), peak_mib(pid)
        for _ in range(60):
            follower = background(cluster, "muster events --follow", stdout=subprocess.PIPE)
            self.addCleanup(follower.communicate)
            self.addCleanup(follower.kill)
        # The first count may have had the last commands' connections in it.
        until(lambda: len(os.listdir(f"/proc/{pid}/fd")) >= sockets + 57)
        cluster.out("sinfo")
        self.assertLess(peak_mib(pid) - before, 100)
