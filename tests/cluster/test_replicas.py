"""Several controllers: their number, their stores and their configuration."""

import os
import signal
import sqlite3
from contextlib import closing

from frame import Case, in_lab, until
from trio import THREE, Controllers, listing

GATE = "echo $SLURM_JOB_ID >>began; until [ -e go ]; do sleep 0.1; done; exit 3"
IMPATIENT = "MUSTER_RETRY_SECONDS=0"


def rows(controllers, host):
    """All that a store has but its own progress."""
    with closing(sqlite3.connect(f"file:{controllers.state(host)}/muster.db?mode=ro", uri=True)) as store:
        tables = ["records WHERE kind != 'replica'", "contents", "jobs", "steps", "conditions"]
        return [store.execute(f"SELECT * FROM {table} ORDER BY 1, 2").fetchall() for table in tables]


def await_same_stores(controllers, hosts=THREE):
    until(lambda: all(rows(controllers, host) == rows(controllers, hosts[0]) for host in hosts[1:]))


def submit_large(lab, count):
    """Each has a script of 3 MiB that no other has."""
    for _ in range(count):
        lab.write("large.sh", f"#!/bin/sh\n#{os.urandom(3 << 19).hex()}\n")
        lab.out("on n4 sbatch --hold large.sh")


class Replicas(Case):
    @in_lab("--nodes 5")
    def test_one_grows_to_three_and_five_and_shrinks_to_another_without_disturbing_a_job(self, lab):
        controllers = Controllers(lab)
        ended = lab.submit("--wait --wrap true")
        lab.write("gate", f"#!/bin/sh\n{GATE}", 0o755)
        running = lab.submit("-N2 -w n1,n4 --wrap 'srun ./gate'")
        until(lambda: lab.read("began").split(), [running] * 2)

        controllers.write("login", listing(THREE[:2]))
        self.assertIn("two controllers cannot work", lab.refusal("scontrol reconfigure"))
        controllers.write("login", listing(["n1", "n2", "n3"]))
        self.assertIn("not one of the controllers", lab.refusal("scontrol reconfigure"))
        # It goes on alone until the others are there.
        controllers.write("login", listing(THREE))
        lab.out("scontrol reconfigure; srun true")
        controllers.write("n1", '"login"')
        controllers.start("n1")
        self.assertEqual(controllers.processes.pop("n1").wait(60), 1)
        self.assertIn("needs the file with the list", controllers.log("n1"))
        controllers.grow()
        controllers.write("login", listing(["n3", "n4", "n5"]))
        self.assertIn("must stay", lab.refusal("scontrol reconfigure"))
        five = (*THREE, "n3", "n5")
        controllers.grow(five)
        controllers.kill("login", "n1")
        lab.out("on n4 srun true")
        controllers.write("n2", listing(five), top=f"never_lead = {listing(five[2:])}")
        until(lambda: [controllers.roles("n2")[host] for host in THREE[:2]], ["down", "down"])
        self.assertIn("must stay", lab.refusal("on n2 scontrol reconfigure"))
        controllers.start("login", "n1")
        controllers.await_voters(five)

        for hosts in [("n1", "n2", "n3"), ("n2",)]:
            for host in hosts:
                controllers.write(host, listing(hosts))
            if len(hosts) == 1:
                controllers.write("n1", listing(hosts))
                self.assertIn("run this on that host", lab.refusal("on n1 scontrol reconfigure"))
            lab.out("on n2 scontrol reconfigure")
            for host in set(controllers.processes) - set(hosts):
                self.assertEqual(controllers.processes.pop(host).wait(60), 0)
            controllers.await_voters(hosts)
        until(lambda: not (controllers.state("n2") / "log.db").exists())
        controllers.write("n3", listing(THREE))
        self.assertNotIn("controller is down", lab.run(f"MUSTER_CONF={controllers.file('n3')} on n3 muster doctor --user user1").stdout)
        controllers.kill("n2")
        controllers.start("n2")
        lab.out("daemon kill n4; daemon start n4; on n1 srun -w n4 true")

        # The agents were given `login`, where somebody now starts a controller with an empty store.
        lab.out(f"mv {controllers.state('login')} retired")
        controllers.write("login", listing(["n2"]))
        controllers.kill("n2")
        controllers.start("login")
        until(lambda: lab.run("scontrol ping").returncode, 0)
        lab.out("daemon kill n4; daemon start n4")
        self.assertIn("Unable to contact", lab.refusal("MUSTER_RETRY_SECONDS=3 on n4 squeue"))
        self.assertNotIn("node.up", controllers.log("login").split("no longer a controller")[1])
        controllers.start("n2")
        until(lambda: lab.run("MUSTER_SOCKET=/run/muster/controller.sock on n2 scontrol ping").returncode, 0)
        controllers.wipe("login")

        # An old store is superseded, and set aside.
        for host in THREE:
            controllers.write(host, listing(THREE))
        lab.out("on n2 scontrol reconfigure")
        controllers.start("login", "n1")
        controllers.await_voters()
        self.assertEqual(len(list(controllers.state("n1").glob("superseded-*"))), 1)
        lab.write("go", "")
        until(lambda: lab.out(f"sacct -nPX -j {ended},{running} -o State,ExitCode").split(), ["COMPLETED|0:0", "FAILED|3:0"])
        self.assertEqual(lab.read("began").split(), [running] * 2)
        await_same_stores(controllers)

    @in_lab()
    def test_empty_controllers_neither_outvote_the_one_with_the_data_nor_start_afresh(self, lab):
        controllers = Controllers.three(lab)
        running = lab.submit(f"-w n4 --wrap '{GATE}'")
        held = lab.submit("--hold --wrap true")
        until(lambda: lab.read("began").split(), [running])
        await_same_stores(controllers)
        self.assertIn("leads", lab.refusal("on n2 muster controllers --go-on-alone --yes"))
        controllers.kill(*THREE)
        controllers.start(*THREE)
        until(lambda: lab.refusal("on n2 muster controllers --go-on-alone"), lambda said: "leads" in said)

        controllers.kill("n2")
        controllers.wipe("login", "n1")
        controllers.start("login", "n1")
        until(lambda: lab.run(f"{IMPATIENT} sbatch --wrap true").stderr, lambda said: "all 3 answer and are empty: n2 is down" in said)
        controllers.start("n2")
        until(lambda: lab.run(f"{IMPATIENT} on n2 sbatch --wrap true").stderr, lambda said: "majority" in said and "login has no vote" in said)
        until(lambda: lab.refusal("muster controllers --go-on-alone --yes"), lambda said: "is empty" in said)
        self.assertIn("root", lab.refusal("on n2 as-user user1 muster controllers --go-on-alone --yes"))

        until(lambda: lab.run("on n2 muster controllers --go-on-alone --yes").returncode, 0)
        controllers.await_voters()
        until(lambda: lab.out("squeue -h -S i -o '%i %T'").splitlines(), [f"{running} RUNNING", f"{held} PENDING"])
        self.assertGreater(int(lab.submit("--wait --wrap true")), 100_000)
        lab.write("go", "")
        until(lambda: lab.out(f"sacct -nPX -j {running} -o State,ExitCode"), "FAILED|3:0")
        self.assertEqual(lab.read("began").split(), [running])

    @in_lab()
    def test_a_majority_that_returns_after_a_survivor_has_gone_on_follows_it(self, lab):
        controllers = Controllers.three(lab)
        controllers.kill("login", "n1")
        until(lambda: lab.run("on n2 muster controllers --go-on-alone --yes").returncode, 0)
        job = lab.out("on n2 sbatch --parsable --hold --wrap true")
        controllers.start("login", "n1")
        self.assertEqual(lab.out("squeue -h -o %i"), job)
        controllers.await_voters()
        await_same_stores(controllers)

    @in_lab()
    def test_a_backup_from_a_standby_restores_all_three_and_never_beside_a_live_history(self, lab):
        controllers = Controllers.three(lab)
        job = lab.submit("--hold --wrap true")
        standby = next(host for host in THREE if host != controllers.leader())
        lab.out(f"on {standby} muster backup saved")

        controllers.wipe("n1")
        controllers.start("n1", options=["--restore", lab.folder / "saved"])
        self.assertEqual(controllers.processes.pop("n1").wait(60), 1)
        self.assertIn("different histories", controllers.log("n1"))

        controllers.wipe("login", "n2")
        controllers.start(*THREE)
        controllers.await_voters()
        self.assertEqual(lab.out("squeue -h -o %i"), job)
        self.assertGreater(int(lab.submit("--hold --wrap true")), 100_000)

    @in_lab()
    def test_a_reload_on_any_controller_is_the_cluster_s_and_a_restart_undoes_none(self, lab):
        controllers = Controllers.three(lab)
        controllers.lead("login")

        def is_administrator():
            done = lab.run("as-user user1 scontrol update node=n4 weight=2")
            assert done.returncode == 0 or "denied" in done.stderr.lower() or "invalid user" in done.stderr.lower(), done.stderr
            return done.returncode == 0

        controllers.write("n1", listing(THREE), top='admins = ["user1"]')
        until(lambda: [name for name, row in controllers.listed().items() if row["file_differs"]], ["n1"])
        self.assertIn("differ", lab.refusal("on n4 scontrol reconfigure"))
        self.assertFalse(is_administrator())

        controllers.send("n1", signal.SIGHUP)
        until(is_administrator)
        until(lambda: [name for name, row in controllers.listed().items() if row["file_differs"]], ["login", "n2"])
        controllers.kill(*THREE)
        controllers.start("login", "n2")
        self.assertTrue(is_administrator())
        self.assertIn("n1", lab.refusal("on n4 scontrol reconfigure"))

        controllers.write("n2", listing(THREE), top="no_such_key = 1")
        self.assertIn("no_such_key", lab.refusal("on n2 scontrol reconfigure"))
        lab.out("scontrol reconfigure")
        self.assertFalse(is_administrator())

    @in_lab()
    def test_the_log_is_compacted_and_controllers_that_are_behind_it_or_restart_after_it_go_on(self, lab):
        controllers = Controllers.three(lab)
        controllers.lead("login")
        controllers.kill("n2")

        def position(host, end):
            with closing(sqlite3.connect(f"file:{controllers.state(host)}/log.db?mode=ro", uri=True)) as log:
                return log.execute(f"SELECT {end}(position) FROM entries").fetchone()[0] or 0

        needed = position("n2", "max") + 1
        until(lambda: submit_large(lab, 1) or all(position(host, "min") > needed + 1 for host in ["login", "n1"]))
        count = lab.out("squeue -h | wc -l")
        received = controllers.log("n2").count("received the leader's store")
        controllers.kill("login", "n1")
        controllers.start(*THREE)
        controllers.await_voters()
        # A snapshot, and far more than one gRPC message may have by default.
        self.assertGreater(controllers.log("n2").count("received the leader's store"), received)
        controllers.lead("n2")
        self.assertEqual(lab.out("squeue -h | wc -l"), count)
        await_same_stores(controllers)

    @in_lab()
    def test_a_full_or_slow_disk_holds_up_nobody_and_its_controller_comes_back_by_itself(self, lab):
        controllers = Controllers(lab)
        lab.out(f"mkdir {controllers.state('n1')}; on n1 mount -t tmpfs -o size=8m,mode=700 small {controllers.state('n1')}")
        controllers.grow()
        for leader in ["login", "n1"]:
            controllers.lead(leader)
            lab.run(f"on n1 dd if=/dev/zero of={controllers.state('n1')}/filler bs=4k")
            submit_large(lab, 1)
            until(lambda: controllers.listed()["n1"]["problem"], lambda problem: "full" in (problem or ""))
            self.assertEqual(lab.out("on n1 srun -w n1 hostname"), "n1")
            lab.out(f"on n1 mount -o remount,size={32 if leader == 'login' else 64}m {controllers.state('n1')}")
            lab.out(f"on n1 rm {controllers.state('n1')}/filler")
            controllers.await_voters()

        controllers.lead("login")
        with controllers.syncs("n2", "delay_enter=600s"):
            for _ in range(20):
                lab.out("on n2 srun true")
            until(lambda: (controllers.listed()["n2"]["commits_behind"] or 0) > 20)
        controllers.await_voters()

    @in_lab()
    def test_a_leader_whose_disk_hangs_hands_over(self, lab):
        controllers = Controllers.three(lab)
        leader = controllers.leader()
        with controllers.traced(leader, "-o", "/dev/null", "-e", "trace=pwrite64", "-e", "inject=pwrite64:delay_enter=600s"):
            job = lab.out("on n4 sbatch --parsable --hold --wrap true")
            controllers.leader(other_than=leader)
        controllers.await_voters()
        self.assertEqual(lab.out("squeue -h -o %i"), job)

    @in_lab()
    def test_a_survivor_s_backup_has_what_only_its_log_has(self, lab):
        controllers = Controllers.three(lab)
        controllers.lead("login")
        controllers.kill("n2")
        lab.out(f"mkdir early; cp -p {controllers.state('n2')}/muster.db* early")
        controllers.start("n2")
        jobs = [lab.submit("--hold --wrap true") for _ in range(3)]
        await_same_stores(controllers)
        controllers.kill(*THREE)
        # As after a power cut: the store is not synced at each commit.
        lab.out(f"rm {controllers.state('n2')}/muster.db*; cp -p early/* {controllers.state('n2')}")
        controllers.start("n2")
        lab.out("MUSTER_SOCKET=/run/muster/controller.sock on n2 muster backup saved")
        with closing(sqlite3.connect(lab.folder / "saved")) as saved:
            self.assertEqual([str(job) for job, in saved.execute("SELECT key >> 30 FROM jobs ORDER BY key")], jobs)

    @in_lab()
    def test_a_controller_that_lost_any_of_its_files_catches_up(self, lab):
        controllers = Controllers.three(lab)
        jobs = []
        for host, files in zip(THREE, ["*", "log.db*", "muster.db*"], strict=True):
            controllers.lead(host)
            jobs.append(lab.out("on n4 sbatch --parsable --hold --wrap true"))
            controllers.kill(host)
            lab.out(f"rm {controllers.state(host)}/{files}")
            controllers.start(host)
            until(lambda host=host: controllers.roles(host).get(host), "standby")
            controllers.await_voters()
        self.assertEqual(lab.out("squeue -h -S i -o %i").split(), jobs)
        await_same_stores(controllers)
