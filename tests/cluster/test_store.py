"""The controller's store: what is acknowledged is on disk, and what is on disk is never spoiled."""

import json
import os
import signal
import sqlite3
import subprocess
import time
from contextlib import closing, contextmanager
from pathlib import Path

from frame import Case, Shell, in_lab, needs, until

GATED = "--wrap 'echo $SLURM_JOB_ID >>began; until [ -e go ]; do sleep 0.1; done; exit 3'"


@contextmanager
def tampering_with_syncs(lab, how):
    """While this lasts, strace does that to each of the controller's syncs."""
    command = ["strace", "-f", "-o", "/dev/null", "-e", "trace=fsync,fdatasync", "-e", f"inject=fsync,fdatasync:{how}"]
    with subprocess.Popen([*command, "-p", lab.out("daemon pid login")], stderr=subprocess.PIPE, text=True) as tracer:
        assert "attached" in tracer.stderr.readline()
        try:
            yield
        finally:
            tracer.terminate()


class Store(Case):
    def test_a_damaged_or_newer_store_is_refused_and_left_as_it_is(self):
        shell = self.shell()
        up = "muster up -N1 --dir cluster --"
        shell.out(f"{up} sbatch --hold --wrap true")
        store = shell.folder / "cluster/state/muster.db"

        def changed_by(statement):
            with closing(sqlite3.connect(store)) as connection, connection:
                connection.execute(statement)
            return store.read_bytes()

        sound = changed_by("PRAGMA wal_checkpoint(TRUNCATE)")
        for name, spoil, advice in [
            ("newer", lambda: changed_by("PRAGMA user_version = 999"), "newer release"),
            ("another program's", lambda: changed_by("PRAGMA application_id = 7"), "not a Muster store"),
            ("garbage", lambda: b"garbage " * 1024, "--restore"),
            ("cut short", lambda: sound[: len(sound) // 2], "--restore"),
            ("overwritten pages", lambda: sound[:4096] + b"\xa5" * (len(sound) - 4096), "--restore"),
        ]:
            with self.subTest(name):
                store.write_bytes(sound)
                spoiled = spoil()
                store.write_bytes(spoiled)
                self.assertIn(advice, shell.refusal(f"{up} true"))
                self.assertTrue(store.read_bytes() == spoiled)
        store.write_bytes(sound)
        self.assertEqual(shell.out(f"{up} squeue -h -o %i"), "1")

    def test_two_controllers_cannot_open_one_store(self):
        cluster = self.up("-N1")
        self.assertIn("another controller is using", cluster.refusal("musterctld"))
        self.assertEqual(cluster.out("srun echo fine"), "fine")

    @needs("faketime")
    def test_old_history_is_archived_and_then_purged_and_a_hung_archive_holds_up_nobody(self):
        cluster = self.up("-N1")
        ended, held = cluster.submit("-J old --wait --wrap true"), cluster.submit("--hold --wrap true")
        # Only the controller is started again, with its clock a day ahead.
        conf = cluster.conf.read_text().replace(str(Path(cluster.env["MUSTER_CONF"]).parents[1]), str(cluster.folder))
        cluster.stop()
        (cluster.folder / "dir").symlink_to("cluster")
        shell = Shell(cluster.folder)
        shell.env |= {"MUSTER_SOCKET": f"{shell.folder}/run/controller.sock", "DONT_FAKE_MONOTONIC": "1"}
        shell.write("later.toml", f'{conf}[accounting]\nkeep_history = "1s"\narchive_dir = "{shell.folder}/archive"\n')
        # A pipe with no reader stands for a mount that hangs.
        shell.out("mkdir -m 700 archive; mkfifo archive/jobs.jsonl")
        command = ["faketime", "-f", "+1d", "musterctld", "--trial", "--conf", "later.toml"]
        with subprocess.Popen(command, cwd=shell.folder, env=shell.env, start_new_session=True) as controller:
            try:
                until(lambda: shell.run(f"ps -o comm= -L --sid {controller.pid} | grep -x purge").stdout)
                self.assertEqual(shell.out(f"sacct -nPX -j {ended} -o JobName"), "old")
                # The write to it fails, and the next try finds a plain file.
                shell.out("mv archive/jobs.jsonl pipe; cat pipe")
                until(lambda: shell.run("sacct -nPX -S 1970-01-02 -E 2100-01-01 -o JobID").stdout.strip(), held)
                self.assertGreater(int(shell.submit("--hold --wrap true")), int(held))
            finally:
                os.killpg(controller.pid, signal.SIGTERM)
        self.assertEqual([json.loads(line)["id"] for line in shell.read("archive/jobs.jsonl").splitlines()], [int(ended)])

    def test_waiting_commands_ride_through_restarts(self):
        cluster = self.up("-N2")
        gate = "echo >>began; until [ -e go ]; do sleep 0.1; done; echo done; exit 3"
        lines = [f"srun sh -c '{gate}'", f"sbatch -Q --wait --wrap '{gate}'", "srun -Q -N2 --exclusive echo queued"]
        waiting = []
        for count, line in enumerate(lines, 1):
            waiting.append(subprocess.Popen(line, shell=True, cwd=cluster.folder, env=cluster.env, text=True,
                                            stdin=subprocess.DEVNULL, stdout=subprocess.PIPE))
            self.addCleanup(waiting[-1].kill)
            until(lambda: len(cluster.out("squeue -h").splitlines()), count)
        until(lambda: cluster.read("began"), "\n\n")
        cluster.kill_controller()
        cluster.out("squeue")
        cluster.write("go", "")
        cluster.kill_controller()
        results = [(command.communicate(timeout=60)[0], command.returncode) for command in waiting]
        self.assertEqual(results, [("done\n", 3), ("", 3), ("queued\nqueued\n", 0)])
        self.assertEqual(cluster.read("began"), "\n\n")

    @in_lab("--nodes 2")
    def test_a_restore_adopts_running_jobs_and_reuses_no_id(self, lab):
        lab.write("began", "", mode=0o666)
        before = lab.submit(f"-w n1 {GATED}", user="user1")
        until(lambda: lab.read("began").split(), [before])
        queued = lab.submit(f"--hold -w n1 {GATED}", user="user1")
        lab.out(f"muster backup backup.db; scontrol release {queued}")
        until(lambda: lab.read("began").split(), [before, queued])
        after = lab.submit(f"-w n2 {GATED}", user="user2")
        until(lambda: lab.read("began").split(), [before, queued, after])

        lab.out("daemon kill login")
        self.assertIn("holds a store already", lab.refusal("musterctld --restore backup.db"))
        lab.out("mv $LAB_DIR/state $LAB_DIR/lost; setsid musterctld --restore backup.db </dev/null >>$LAB_DIR/log/login 2>&1 &")
        until(lambda: lab.out("squeue -h -S i -t R -o '%i %u'"), f"{before} user1\n{queued} user1\n{after} user2")
        self.assertGreater(int(lab.submit("--hold --wrap true")), int(after))
        lab.write("go", "")
        until(lambda: lab.out(f"sacct -a -nPX -j {before},{queued},{after} -o State,ExitCode").split(), ["FAILED|3:0"] * 3)
        self.assertEqual(lab.read("began").split(), [before, queued, after])

    @in_lab("--nodes 1")
    def test_no_reply_or_order_leaves_before_its_sync(self, lab):
        # However slow the machine, these can only come late. Early means that they did not wait.
        with tampering_with_syncs(lab, "delay_enter=2s"):
            began = time.time()
            lab.submit("--wrap 'date +%s.%N >started'")
            replied = time.time()
            started = float(until(lambda: lab.read("started")))
        self.assertGreater(replied - began, 2)
        self.assertGreater(started - began, 2)

    @in_lab("--nodes 1")
    def test_a_failed_sync_refuses_work_and_heals(self, lab):
        running = lab.submit(GATED)
        until(lambda: lab.read("began"))
        with tampering_with_syncs(lab, "error=EIO"):
            self.assertIn("store", lab.refusal("MUSTER_RETRY_SECONDS=0 sbatch --wrap 'touch refused'"))
        until(lambda: lab.run("srun true").returncode, 0)
        self.assertEqual((lab.state(running), (lab.folder / "refused").exists()), ("RUNNING", False))

    @in_lab("--nodes 1")
    def test_only_root_can_read_the_store_the_key_and_a_script(self, lab):
        lab.submit("--wrap 'touch began; sleep 600 # very''private'", user="user1")
        until((lab.folder / "began").exists)
        search = "grep -rls very''private $LAB_DIR/state $LAB_DIR/spool /run"
        self.assertIn("muster.db", lab.run(search).stdout)
        self.assertEqual(lab.run(f"as-user user2 {search}").stdout, "")
        self.assertIn("Permission denied", lab.refusal("as-user user2 cat $LAB_DIR/etc/muster.key"))


class Overload(Case):
    @in_lab("--nodes 1")
    def test_one_users_flood_holds_up_nobody_else(self, lab):
        lab.out("""sed -i 's/^\\[jobs\\]/&\\nmax_count_per_user = 300/' $MUSTER_CONF; scontrol reconfigure""")
        lab.write("flood", """#!/bin/sh
            for _ in 1 2 3 4; do
              until [ -e stop ]; do sbatch -Q --hold --wrap true 2>>refusals; done &
              until [ -e stop ]; do squeue >/dev/null; done &
              muster events --follow | sleep 600 &
            done
        """, mode=0o755)
        lab.out("as-user user1 ./flood >/dev/null 2>&1")
        refusals = until(lambda: lab.read("refusals"))
        self.assertIn("300", refusals)
        for host in ["login", "n1"]:
            self.assertEqual(lab.out(f"on {host} as-user user2 srun id -un"), "user2")
        lab.write("stop", "")
        self.assertEqual(lab.out("squeue -h -u user1 | wc -l"), "300")
