"""Three controllers: the loss of any one, and of two."""

import re
import signal
import subprocess
import time

from frame import Case, in_lab, until
from trio import THREE, Controllers, listing

GATE = "echo $SLURM_JOB_ID >>began; until [ -e go ]; do sleep 0.1; done; echo done; exit 3"
IMPATIENT = "MUSTER_RETRY_SECONDS=0"


def background(lab, line):
    return subprocess.Popen(line, shell=True, cwd=lab.folder, env=lab.env, text=True, stdin=subprocess.DEVNULL,
                            stdout=subprocess.PIPE)


def booked(lab):
    return lab.out("on n4 sacct -a -nPX -o JobID,State,ExitCode").split()


class Failover(Case):
    @in_lab()
    def test_waiting_commands_and_steps_ride_through_every_kind_of_change(self, lab):
        controllers = Controllers.three(lab)
        # From the first leader's host, a standby's, and a plain node.
        lines = [f"srun -w n3 sh -c '{GATE}'", f"on n1 srun -w n2,n4 sh -c '{GATE}'",
                 f"on n4 sbatch -Q --wait -w n1 --wrap '{GATE}'", f"on n2 salloc -Q -w n3 sh -c '{GATE}; srun true'",
                 "on n1 srun -Q -N4 -d afterany:1 echo queued"]
        waiting = []
        for count, line in enumerate(lines, 1):
            waiting.append(background(lab, line))
            until(lambda: len(lab.out("squeue -h").splitlines()), count)
        lab.write("task", "#!/bin/sh\necho $SLURM_ARRAY_TASK_ID >>tasks; sleep 0.3", 0o755)
        array = lab.submit("--array=1-30%2 task")
        lab.write("parts", "#!/bin/sh\nuntil [ -e go ]; do sleep 0.1; done; srun --het-group=0,1 hostname >>parts.out", 0o755)
        parts = lab.submit("-w n1 : -w n2 parts")
        until(lambda: len(lab.read("began").split()), 5)

        for how in [signal.SIGKILL, signal.SIGTERM, signal.SIGSTOP]:
            leader = controllers.leader()
            controllers.send(leader, how) if how == signal.SIGSTOP else controllers.kill(leader, how=how)
            controllers.leader(other_than=leader)
            self.assertEqual(lab.out("on n4 srun -w n4 hostname"), "n4")
            controllers.send(leader, signal.SIGCONT) if how == signal.SIGSTOP else controllers.start(leader)
            controllers.await_voters()
        for host in THREE:
            controllers.lead(host)
            # A step's nodes call its srun, wherever that is and whoever leads.
            for origin in THREE:
                self.assertEqual(lab.out(f"on {origin} srun -w n1,n4 hostname | sort"), "n1\nn4")

        lab.write("go", "")
        results = [(command.communicate(timeout=60)[0], command.returncode) for command in waiting]
        self.assertEqual(results, [("done\n", 3), ("done\n" * 2, 3), ("", 3), ("done\n", 3), ("queued\n" * 4, 0)])
        self.assertEqual(sorted(lab.read("began").split()), ["1", "2", "2", "3", "4"])
        until(lambda: set(lab.out(f"sacct -nPX -j {array},{parts} -o State").split()), {"COMPLETED"})
        self.assertEqual(sorted(map(int, lab.read("tasks").split())), list(range(1, 31)))
        self.assertEqual(sorted(lab.read("parts.out").split()), ["n1", "n2"])

    @in_lab()
    def test_a_leader_that_is_stopped_hands_over_first(self, lab):
        controllers = Controllers.three(lab)
        for _ in THREE:
            leader = controllers.leader()
            controllers.kill(leader, how=signal.SIGTERM)
            self.assertRegex(controllers.log(leader).splitlines()[-1], rf"controller (?!{leader})\w+ leads")
            controllers.start(leader)
            controllers.await_voters()

    @in_lab(conf="SlurmdTimeout=4")
    def test_without_a_majority_jobs_go_on_nothing_starts_and_no_node_is_blamed(self, lab):
        controllers = Controllers.three(lab)
        running = lab.submit(f"-w n3 --exclusive --wrap '{GATE}'")
        until(lambda: lab.read("began").split(), [running])
        leader = controllers.leader()
        later = lab.submit("-w n4 --begin=now+8 --wrap 'echo $SLURM_JOB_ID >>began'")
        others = [host for host in THREE if host != leader]
        controllers.kill(*others)
        cut_at = time.monotonic()
        for host in [leader, "n4"]:
            said = until(lambda host=host: lab.run(f"{IMPATIENT} on {host} sbatch --wrap true").stderr, lambda said: "majority" in said)
            self.assertRegex(said, f"Unable to contact slurm controller.*{others[0]} is down.*{others[1]} is down")
        lab.out(f"on {leader} muster backup survivor.backup")
        self.assertIn("majority", lab.refusal(f"{IMPATIENT} on {leader} as-user user1 muster backup stolen"))
        until(lambda: time.monotonic() > cut_at + 10)
        self.assertEqual(lab.read("began").split(), [running])

        controllers.start(others[0])
        until(lambda: lab.read("began").split(), [running, later])
        lab.write("go", "")
        until(lambda: booked(lab)[:2], [f"{running}|FAILED|3:0", f"{later}|COMPLETED|0:0"])
        self.assertNotIn("node.down", "".join(controllers.log(host) for host in THREE))

    @in_lab(conf="MailProg=@DIR@/work/mail")
    def test_a_leader_that_wakes_deposed_starts_no_mail_and_answers_nothing_stale(self, lab):
        lab.write("mail", f"#!/bin/sh\ncd {lab.folder}; hostname >>mailed; until [ -e sent ]; do sleep 0.05; done\n", 0o755)
        controllers = Controllers.three(lab)
        controllers.lead("n1")
        for _ in range(3):
            lab.submit("--wait --mail-type=BEGIN --mail-user=somebody --wrap true")
        until(lambda: lab.read("mailed"), "n1\n")
        held = lab.submit("--hold --wrap true")

        controllers.send("n1", signal.SIGSTOP)
        controllers.leader(other_than="n1")
        lab.out(f"on n4 scancel {held}; touch sent")
        self.assertEqual(lab.out(f"on n1 squeue -h -t all -j {held} -o %T"), "CANCELLED")
        # These wait in its socket, and are the first that it sees when it wakes.
        connections = lambda: int(lab.out("on n1 grep -c controller /proc/net/unix"))
        before, direct = connections(), "MUSTER_SOCKET=/run/muster/controller.sock on n1"
        stale = background(lab, f"{direct} squeue -h -t all -j {held} -o %T")
        submitted = background(lab, f"{direct} sbatch --parsable --hold -J once --wrap true")
        until(connections, before + 2)
        taken = lab.out("on n4 sbatch --parsable --hold -J other --wrap true")
        controllers.send("n1", signal.SIGCONT)

        self.assertEqual(stale.communicate(timeout=60)[0], "CANCELLED\n")
        once = submitted.communicate(timeout=60)[0].strip()
        self.assertEqual(lab.out("on n4 squeue -h -S i -o '%i %j'").splitlines(), [f"{taken} other", f"{once} once"])
        lab.submit("--wait --mail-type=BEGIN --mail-user=somebody --wrap true")
        until(lambda: lab.read("mailed").split(), ["n1", controllers.leader(other_than="n1")])

    @in_lab(conf="SlurmdTimeout=4")
    def test_a_job_on_the_leader_s_host_is_requeued_when_that_is_cut_off_and_never_runs_twice_at_once(self, lab):
        controllers = Controllers.three(lab)
        controllers.lead("n1")
        # The job goes to the first node only if that has reached the new leader.
        until(lambda: set(lab.node_states().values()), {"idle"})
        beat = "while [ ! -e go ]; do echo ${SLURM_RESTART_COUNT:-0} >>beats; sleep 0.05; done"
        job = lab.submit(f"--wrap '{beat}'")
        until(lambda: lab.out(f"squeue -h -j {job} -o %N") == "n1" and lab.read("beats"))
        # Its agent still reaches the deposed leader, whose answers would keep the job alive.
        lab.out("ip link set to-n1 down")
        until(lambda: "1" in lab.read("beats").split(), patience=180)
        until(lambda: lab.read("beats").split().count("1") > 10)
        beats = lab.read("beats").split()
        self.assertEqual(beats, sorted(beats))

    @in_lab()
    def test_no_reply_leaves_before_two_hosts_have_synced(self, lab):
        controllers = Controllers.three(lab)
        leader = controllers.leader()
        follower, other = (host for host in THREE if host != leader)
        controllers.kill(other)
        calls = ["-ttt", "-T", "-y", "-s", "200", "-e", "trace=fsync,fdatasync,writev,pwrite64", "-e", "inject=fsync,fdatasync:delay_enter=100ms"]
        with controllers.traced(leader, *calls, "-ff", "-o", lab.folder / "leader"), controllers.traced(follower, *calls, "-ff", "-o", lab.folder / "follower"):
            windows = []
            for _ in range(5):
                began = time.time()
                lab.out(f"on {leader} sbatch --hold --wrap true")
                windows.append((began, time.time()))

        def ends(name, call):
            lines = "".join(trace.read_text() for trace in lab.folder.glob(f"{name}.*"))
            return [(float(at), float(at) + float(took)) for at, took in re.findall(rf"(?m)^([\d.]+) {call}.* <([\d.]+)>$", lines)]

        # The reply names the cluster, and it is the only thing that goes out unencrypted.
        replies = [start for start, _ in ends("leader", r"writev\(\d+<socket:.*\\3lab")]
        for began, ended in windows:
            [reply] = [at for at in replies if began < at < ended]
            for name in ["leader", "follower"]:
                syncs = ends(name, r"f(?:data)?sync\(\d+<[^>]*/log\.db-wal>")
                self.assertTrue(any(began < start and end < reply for start, end in syncs), (name, began, reply, syncs))

    @in_lab()
    def test_one_that_never_leads_votes_and_passes_on_what_only_it_has(self, lab):
        controllers = Controllers.three(lab)
        for host in THREE:
            controllers.write(host, listing(THREE), top='never_lead = ["n2"]')
        controllers.lead("n2")
        lab.out("scontrol reconfigure")
        controllers.leader(other_than="n2")
        self.assertIn("never_lead", lab.refusal("scontrol takeover n2"))

        controllers.lead("login")
        controllers.kill("n1")
        job = lab.submit("--hold --wrap true")
        controllers.kill("login")
        seen = len(controllers.log("n2"))
        controllers.start("n1")
        self.assertEqual(lab.out("on n4 squeue -h -o %i"), job)
        self.assertEqual(controllers.leader(), "n1")
        self.assertNotIn("node.up", controllers.log("n2")[seen:])

    @in_lab()
    def test_a_host_joins_and_an_agent_starts_while_the_controller_that_they_were_given_is_away(self, lab):
        controllers = Controllers.three(lab, tables="[groups.joined]\nopen = true")
        line = lab.out(f"MUSTER_CONF={controllers.file('login')} muster token").splitlines()[-1]
        # Its agent has learnt of the other controllers once it has run a step.
        lab.out("on n3 srun -w n3 true")
        controllers.kill("login")
        lab.out("daemon kill n3; daemon start n3")
        self.assertEqual(lab.out("on n3 srun -w n3 hostname"), "n3")
        join = line.replace("muster join", "muster join --name late --no-start")
        self.assertIn("as late", lab.out(f"mkdir late; MUSTER_CONF={lab.folder}/late/muster.toml on n4 {join}"))
        self.assertIn("late", lab.out("on n4 muster hosts"))
