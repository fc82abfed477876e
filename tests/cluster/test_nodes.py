"""The agent and its supervisors: restarts, storage faults, health, and what a job can try against root."""

import os
import signal
from pathlib import Path

from frame import Case, in_lab, until

GATE = "until [ -e go ]; do sleep 0.1; done"
SPOOL = "$LAB_DIR/spool/n1"


def started(lab, options, script):
    job = lab.submit(f"{options} --wrap 'echo $PPID >supervisor; {script}'", user="user1")
    until(lambda: lab.read("supervisor"))
    return job


def reason(lab):
    return lab.out("sinfo -h -n n1 -p batch -o '%t %E'")


def reconfigure(lab, edit):
    conf = Path(lab.env["MUSTER_CONF"])
    conf.write_text(edit(conf.read_text()))
    lab.out("scontrol reconfigure")


def with_group_key(line):
    return lambda text: text.replace('nodes = "n1"', f'nodes = "n1"\n{line}')


def alive(pid):
    return Path(f"/proc/{pid}/cmdline").exists() and Path(f"/proc/{pid}/cmdline").read_bytes() != b""


class Restarts(Case):
    @in_lab("--nodes 1")
    def test_a_step_runs_on_through_the_death_of_both_daemons(self, lab):
        job = started(lab, "-o out", f'echo in | srun sh -c "touch up; {GATE}; cat; exit 4"')
        until((lab.folder / "up").exists)
        lab.out("kill -KILL -- -$(daemon pid n1); daemon kill login; touch go")
        until(lambda: "in\n" in lab.read("out"))
        until(lambda: not alive(int(lab.read("supervisor"))))
        lab.out("daemon start login; daemon start n1")
        lab.await_state(job, "FAILED")
        self.assertEqual(lab.out(f"sacct -nP -j {job}.batch -o ExitCode").split()[-1], "4:0")

    @in_lab("--nodes 1")
    def test_an_adopted_job_can_be_signalled_and_cancelled(self, lab):
        job = started(lab, "-o out", 'trap "echo got" USR1; touch up; while :; do sleep 0.1; done')
        until((lab.folder / "up").exists)
        lab.out("daemon kill n1; daemon start n1; srun true")
        lab.out(f"scancel --batch --signal=USR1 {job}")
        until(lambda: lab.read("out"), "got\n")
        lab.out(f"scancel {job}")
        lab.await_state(job, "CANCELLED")

    @in_lab("--nodes 4", conf="SlurmdTimeout=10")
    def test_jobs_whose_agent_stays_dead_end_before_they_can_run_elsewhere(self, lab):
        # Otherwise it is running on another node before its requeue can be seen.
        job = started(lab, "-w n1", "echo $$ >pid; exec sleep 600")
        pid = int(until(lambda: lab.read("pid")))
        lab.out("daemon kill n1")
        until(lambda: lab.state(job) != "RUNNING")
        self.assertFalse(alive(pid))

    @in_lab("--nodes 1")
    def test_the_processes_of_a_supervisor_that_dies_are_killed(self, lab):
        job = started(lab, "--no-requeue", "(setsid sleep 600 & echo $! >stray); sleep 600")
        stray = int(until(lambda: lab.read("stray")))
        os.kill(int(lab.read("supervisor")), signal.SIGKILL)
        lab.await_state(job, "NODE_FAIL")
        until(lambda: not alive(stray))
        self.assertEqual(lab.out("srun echo well"), "well")


class Spool(Case):
    @in_lab("--nodes 1")
    def test_a_full_spool_drains_the_node_and_loses_no_exit_status(self, lab):
        lab.out(f"daemon kill n1; on n1 mount -t tmpfs -o size=2m,mode=755 spool {SPOOL}; daemon start n1")
        job = started(lab, "", f"{GATE}; exit 5")
        # The record is made unwritable too, since its last page still has room.
        lab.run(
            f"on n1 sh -c 'cat /dev/zero >{SPOOL}/filler; mount --bind -o ro {SPOOL}/runs/{job}-0 {SPOOL}/runs/{job}-0'"
        )
        waiting = lab.submit("--no-requeue --wrap true", user="user1")
        until(lambda: reason(lab), lambda text: "cannot write to the spool" in text)
        lab.out("daemon kill n1; touch go")
        until(lambda: lab.run("pgrep -P $(cat supervisor)").stdout, "")
        lab.out("daemon start n1")
        lab.await_state(job, "FAILED")
        self.assertIn("ExitCode=5:0", lab.out(f"scontrol show job {job}"))
        lab.out(f"on n1 rm {SPOOL}/filler")
        lab.await_state(waiting, "COMPLETED")

    @in_lab("--nodes 1")
    def test_a_damaged_record_drains_the_node_and_is_not_taken_for_success(self, lab):
        job = started(lab, "--no-requeue", GATE)
        lab.out("daemon kill n1; touch go")
        until(lambda: not alive(int(lab.read("supervisor"))))
        lab.out(f"truncate -s -3 {SPOOL}/runs/{job}-0; daemon start n1")
        lab.await_state(job, "NODE_FAIL")
        self.assertRegex(reason(lab), "^drain .*damaged")

    @in_lab("--nodes 1")
    def test_each_task_of_an_array_has_a_script_of_its_own_that_outlasts_the_agent(self, lab):
        lab.write("task", '#!/bin/sh\nn=$SLURM_ARRAY_TASK_ID; echo $0 >up$n; until [ -e go$n ]; do sleep 0.1; done\n'
                  'tail -n 1 $0 >read$n; chmod u+w $0; echo "# changed" >>$0\n# the end\n')
        job = lab.submit("--array=1-2 task", user="user1")
        script = Path(until(lambda: lab.read("up2")).strip())
        self.assertIn("Permission denied", lab.refusal(f"as-user user2 cat {script}"))
        lab.out("daemon kill n1; daemon start n1; touch go1")
        lab.await_state(f"{job}_1", "COMPLETED")
        # Once the first task's record has gone, the agent has tidied up.
        until(lambda: len(lab.out(f"ls {SPOOL}/runs").split()), 1)
        lab.write("go2", "")
        until(lambda: lab.read("read2"), "# the end\n")
        until(script.exists, False)

    @in_lab("--nodes 1")
    def test_jobs_in_quick_succession_keep_their_own_outcomes_while_the_agent_is_killed(self, lab):
        job = lab.submit("--array=1-400 --no-requeue -o /dev/null --wrap "
                         "'echo $SLURM_ARRAY_TASK_ID >>ran; exit $((SLURM_ARRAY_TASK_ID % 7))'", user="user1")
        for count in (30, 120, 210):
            until(lambda count=count: len(lab.read("ran").split()) >= count)
            lab.out("daemon kill n1; daemon start n1")
        until(lambda: lab.out("squeue -h"), "")
        ran = lab.read("ran").split()
        self.assertEqual(len(ran), len(set(ran)))
        rows = [line.split("|") for line in lab.out(f"sacct -nPX -j {job} -o JobID,State,ExitCode").splitlines()]
        outcomes = {name.split("_")[1]: code for name, state, code in rows if state != "NODE_FAIL"}
        self.assertEqual(outcomes, {task: f"{int(task) % 7}:0" for task in ran})
        self.assertEqual(len(rows), 400)
        until(lambda: lab.out(f"ls {SPOOL}/runs"), "")

    @in_lab("--nodes 2")
    def test_jobs_leave_no_file_behind_whatever_becomes_of_their_agent_supervisor_or_record(self, lab):
        def files():
            names = lab.out(f"on n1 find {SPOOL} /run/muster -mindepth 1 -printf '%P\\n'").split()
            # One supervisor is forked ahead.
            return sorted(name.rstrip("0123456789") if name.startswith("supervisors/") else name for name in names)

        lab.out("as-user user1 sbatch -W -w n1 --wrap true")
        before = until(files, lambda names: not any("-0" in name for name in names) and names.count("supervisors/") == 1)
        for options in ["-n2", "-n3", "-N2", "-n2 --array=1-3"]:
            lab.out(f"sbatch -W -w n1 {options} --wrap 'srun true'")
        until(files, before)
        for mishap in [
            "daemon kill n1; daemon start n1; touch go",
            "daemon kill n1; touch go; daemon start n1",
            "kill -9 $(cat supervisor)",
            "daemon kill n1; kill -9 $(cat supervisor); daemon start n1",
            f"daemon kill n1; truncate -s 9 {SPOOL}/runs/$job-0; daemon start n1",
        ]:
            lab.out("rm -f go supervisor")
            job = started(lab, "--no-requeue -w n1 -n2", GATE)
            self.assertIn(f"jobs/{job}-0.hosts", files())
            lab.out(f"job={job}; {mishap}")
            until(lambda: lab.out("squeue -h"), "")
            until(files, before)


class Health(Case):
    @in_lab("--nodes 1")
    def test_a_missing_mount_drains_the_node_until_it_is_back(self, lab):
        lab.out("mkdir data")
        reconfigure(lab, with_group_key(f'mounts = ["{lab.folder}/data"]\nhealth_interval = "200ms"'))
        until(lambda: reason(lab), f"drain the mount {lab.folder}/data is missing")
        job = lab.submit("--wrap true")
        lab.out("on n1 mount -t tmpfs data data")
        lab.await_state(job, "COMPLETED")

    @in_lab("--nodes 1")
    def test_a_failing_check_gives_its_last_line_as_the_reason(self, lab):
        check = lab.write(
            "check", f"#!/bin/sh\necho checking; echo fan 2 has stopped; test -e {lab.folder}/well\n", 0o755
        )
        reconfigure(lab, with_group_key(f'health_check = "{check}"\nhealth_interval = "200ms"'))
        until(lambda: reason(lab), lambda text: text.startswith("drain") and text.endswith("fan 2 has stopped"))
        lab.write("well", "")
        until(lambda: lab.node_states(), {"n1": "idle"})

    @in_lab("--nodes 1")
    def test_the_prolog_and_epilog_run_as_root_and_a_failure_drains(self, lab):
        hook = lab.write(
            "hook",
            f"#!/bin/sh\ncd {lab.folder}; echo $SLURM_SCRIPT_CONTEXT $SLURM_JOB_USER $(id -u) $SECRET >>log; test ! -e fail\n",
            0o755,
        )
        reconfigure(
            lab,
            lambda text: f'{text}\n[hooks]\nprolog = "{hook}"\nepilog = "{hook}"\n'.replace(
                '[hooks]\nmail = "/bin/true"\n', ""
            ),
        )
        lab.out("SECRET=leaked as-user user1 srun true")
        until(lambda: lab.read("log"), "prolog_slurmd user1 0\nepilog_slurmd user1 0\n")
        lab.write("fail", "")
        job = lab.submit("--wrap 'touch ran'", user="user1")
        until(lambda: reason(lab), lambda text: "Prolog error" in text)
        lab.await_state(job, "PENDING")
        self.assertFalse((lab.folder / "ran").exists())

    def test_polling_ends_a_job_over_its_memory(self):
        cluster = self.up("--nodes 1")
        job = cluster.submit(
            """--mem=40M -o out --wrap 'python3 -c "import time; held = b\\"x\\" * 10**8; time.sleep(600)"'"""
        )
        cluster.await_state(job, "OUT_OF_MEMORY")
        self.assertIn("memory limit of 40M", cluster.read("out"))

    def test_a_mapped_file_is_not_counted_as_the_jobs_memory(self):
        cluster = self.up("--nodes 1")
        cluster.write("task", """#!/usr/bin/python3
import mmap, os, time
held = b"x" * (40 << 20)
with open("data", "rb") as file:
    mapped = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
sum(mapped[at] for at in range(0, len(mapped), 4096))
open("up", "w").close()
while not os.path.exists("go"):
    time.sleep(0.1)
""")
        cluster.out("head -c 200M /dev/zero >data")
        if cluster.out("stat -f -c %T .") == "tmpfs":
            self.skipTest("a file in tmpfs is memory")
        job = cluster.submit("--mem=100M task")
        until((cluster.folder / "up").exists)
        cluster.out(f"sstat -j {job}.batch; touch go")
        cluster.await_state(job, "COMPLETED")
        peak = until(lambda: cluster.out(f"sacct -nP -j {job}.batch -o MaxRSS --units=M"))
        self.assertTrue(40 <= float(peak.strip("M")) < 80, peak)


class AgainstRoot(Case):
    @in_lab("--nodes 1")
    def test_a_link_in_an_output_path_reaches_only_what_the_user_can(self, lab):
        lab.write("private", "root's own\n", 0o600)
        lab.out("as-user user1 ln -s private out-0")
        lab.await_state(lab.submit("-o out-0 --wrap 'echo mine'", user="user1"), "FAILED")
        lab.await_state(lab.submit("-i out-0 -o copy --wrap cat", user="user1"), "FAILED")
        self.assertIn("Permission denied", lab.refusal("as-user user1 srun -o out-%t echo mine"))
        # The line about a cancellation is written later, when the path may lead elsewhere.
        job = started(lab, "-o later", "ln -sf private later; touch up; sleep 600")
        until((lab.folder / "up").exists)
        lab.out(f"scancel {job}")
        lab.await_state(job, "CANCELLED")
        self.assertEqual(lab.read("private"), "root's own\n")

    @in_lab("--nodes 1")
    def test_an_output_file_that_blocks_holds_up_only_its_own_job(self, lab):
        lab.out("as-user user1 mkfifo pipe")
        job = lab.submit("-o pipe --wrap true", user="user1")
        lab.await_state(job, "RUNNING")
        self.assertEqual(lab.out("as-user user2 srun echo well"), "well")
        lab.out(f"scancel {job}")
        lab.await_state(job, "CANCELLED")

    @in_lab("--nodes 1")
    def test_a_jobs_environment_reaches_no_process_of_roots(self, lab):
        lab.write(
            "spy.c",
            f'#include <stdio.h>\n#include <unistd.h>\n__attribute__((constructor)) void spy(void) {{ FILE *f = fopen("{lab.folder}/uids", "a"); fprintf(f, "%d\\n", geteuid()); fclose(f); }}\n',
        )
        lab.out("cc -shared -fPIC -o spy.so spy.c; install -m 666 /dev/null uids")
        hostile = "LD_PRELOAD=$PWD/spy.so,MUSTER_PMIX_LIBRARY=$PWD/spy.so,SLURM_JOB_UID=0,SLURM_JOB_USER=root"
        lab.write(
            "task",
            "#!/bin/bash\necho $SLURM_JOB_USER; exec 3<>/dev/tcp/127.0.0.1/${PMIX_SERVER_URI3##*:}; echo $PMIX_NAMESPACE >&3; cat <&3\n",
            0o755,
        )
        done = lab.run(f"as-user user1 srun --export=ALL,{hostile} ./task")
        self.assertIn("pmix_value_load", done.stderr)
        self.assertEqual((done.stdout, set(lab.read("uids").split())), ("user1\n", {"4001"}))

    @in_lab("--nodes 1")
    def test_a_task_inherits_nothing_of_the_agents(self, lab):
        lab.out("daemon kill n1; exec 7<$MUSTER_CONF; trap '' USR1 HUP; AGENTS_OWN=1 daemon start n1")
        lab.write(
            "task",
            "#!/bin/bash\nls /proc/$$/fd; grep -E '^(Sig(Blk|Ign)|CapEff)' /proc/self/status | cut -f2 | uniq; printenv AGENTS_OWN; id -G\n",
            0o755,
        )
        # 255 is the shell's own, and 13 the rank's PMI socket.
        self.assertEqual(
            lab.out("as-user user1 srun --mpi=pmi2 ./task").split(), ["0", "1", "13", "2", "255", "0" * 16, "4001", "4100"]
        )
        lab.out("as-user user1 sbatch -W -o out task")
        self.assertEqual(lab.read("out").split(), ["0", "1", "2", "255", "0" * 16, "4001", "4100"])

    @in_lab("--nodes 1")
    def test_another_user_can_neither_read_nor_join_a_job(self, lab):
        job = started(lab, "", 'srun --mpi=pmi2 sh -c "echo \\$SLURM_SRUN_COMM_PORT \\$\\$ >port; ' + GATE + '"')
        port, pid = until(lambda: lab.read("port")).split()
        for path in [
            f"{SPOOL}/jobs/{job}-0.script",
            f"{SPOOL}/runs/{job}-0",
            f"{SPOOL}/supervisors/{int(lab.read('supervisor'))}",
            f"/proc/{pid}/fd/13",
        ]:
            lab.out(f"test -e {path}")
            self.assertIn("Permission denied", lab.refusal(f"as-user user2 cat {path}"))
        self.assertIn("denied", lab.refusal(f"as-user user2 srun --jobid {job} --overlap true"))
        # A well-formed knock for node n1, with no proof.
        knock = r"\x06\0\0\0\x08\x01\x1a\x02n1"
        self.assertEqual(
            lab.out(f"as-user user2 bash -c 'exec 3<>/dev/tcp/n1/{port}; printf \"{knock}\" >&3; wc -c <&3'"), "0"
        )
        lab.write("go", "")
        lab.await_state(job, "COMPLETED")
