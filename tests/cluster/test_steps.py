"""srun beyond the recorded cases: terminals, back-pressure, and ends that come from either side."""

import fcntl
import os
import pty
import re
import select
import signal
import struct
import subprocess
import termios
from pathlib import Path

from frame import PATIENCE, Case, in_lab, until


class Terminal:
    """A command on a terminal of its own, as a person would run it."""

    def __init__(self, cluster, line):
        self.keys, self.device = pty.openpty()
        self.resize(30, 100)
        self.seen = ""
        self.modes = termios.tcgetattr(self.device)
        self.process = subprocess.Popen(
            ["setsid", "--ctty", "sh", "-c", f"exec {line}"],
            cwd=cluster.folder,
            env=cluster.env,
            stdin=self.device,
            stdout=self.device,
            stderr=self.device,
        )

    def resize(self, rows, columns):
        fcntl.ioctl(self.keys, termios.TIOCSWINSZ, struct.pack("HHHH", rows, columns, 0, 0))

    def type(self, text):
        os.write(self.keys, text.encode())

    def shows(self, pattern):
        while not (found := re.search(pattern, self.seen)):
            assert select.select([self.keys], [], [], PATIENCE)[0], f"{pattern!r} did not follow {self.seen!r}"
            self.seen += os.read(self.keys, 4096).decode()
        self.seen = self.seen[found.end() :]
        return found


def background(cluster, line, **streams):
    return subprocess.Popen(
        ["sh", "-c", f"exec {line}"], cwd=cluster.folder, env=cluster.env, stdin=subprocess.DEVNULL, **streams
    )


def field(pid, file, name):
    return int(re.search(rf"{name}:\s*(\d+)", Path(f"/proc/{pid}/{file}").read_text())[1])


class Steps(Case):
    def test_a_shell_under_pty_has_its_size_and_job_control(self):
        terminal = Terminal(self.up("--nodes 1"), "srun --pty env PS1=ready: bash --norc --noediting")
        terminal.shows("ready:")
        terminal.type("stty size\n")
        terminal.shows("30 100")
        terminal.resize(40, 120)
        terminal.type("until stty size | grep -q ^40; do sleep 0.05; done; stty size\n")
        terminal.shows("40 120")
        terminal.type("sh -c 'echo slee''ping; exec sleep 600'\n")
        terminal.shows("sleeping")
        terminal.type("\x1a")
        terminal.shows("Stopped")
        terminal.type("kill -9 %1; wait; sh -c 'echo aga''in; exec sleep 600'\n")
        terminal.shows("again")
        terminal.type("\x03")
        terminal.shows("ready:")
        terminal.type("exit 6\n")
        self.assertEqual(terminal.process.wait(PATIENCE), 6)
        self.assertEqual(termios.tcgetattr(terminal.device), terminal.modes)

    def test_one_ctrl_c_reports_and_a_second_ends_the_job(self):
        cluster = self.up("--nodes 2")
        terminal = Terminal(cluster, "srun -N2 sh -c 'echo job $SLURM_JOB_ID.; exec sleep 600'")
        job = terminal.shows(r"(?s)job (\d+)\..*job \d+\.")[1]
        while True:
            terminal.type("\x03")
            if terminal.shows("tasks 0-1: running|sending Ctrl-C")[0].startswith("sending"):
                break
        self.assertEqual(terminal.process.wait(PATIENCE), 130)
        cluster.await_state(job, "CANCELLED")

    def test_a_task_that_prints_without_end_is_held_up_and_grows_nothing(self):
        cluster = self.up("--nodes 1")
        srun = background(cluster, "srun sh -c 'echo $$ $PPID $SLURM_JOB_ID >ids; exec yes'", stdout=subprocess.PIPE)
        task, supervisor, job = until(lambda: cluster.read("ids")).split()
        before = [field(pid, "status", "VmRSS") for pid in (supervisor, srun.pid)]
        for _ in range(128):
            srun.stdout.read(1 << 20)
        written = [0]
        until(lambda: written.append(field(task, "io", "wchar")) or len(written) > 10 and written[-1] == written[-10])
        grown = [field(pid, "status", "VmRSS") - kib for pid, kib in zip((supervisor, srun.pid), before, strict=True)]
        self.assertLess(max(grown), 16 << 10)
        cluster.out(f"scancel {job}")
        cluster.await_state(job, "CANCELLED")
        srun.stdout.close()
        self.assertNotEqual(srun.wait(PATIENCE), 0)

    def test_a_reader_that_has_had_enough_ends_the_step(self):
        cluster = self.up("--nodes 2")
        self.assertEqual(cluster.run("yes | srun -N2 cat | head -n1").stdout, "y\n")
        until(lambda: cluster.out("squeue -h"), "")

    def test_the_step_of_an_srun_that_vanishes_ends_and_its_job_goes_on(self):
        cluster = self.up("--nodes 1")
        job = cluster.submit("--wrap 'sleep 600'")
        cluster.await_state(job, "RUNNING")
        srun = background(cluster, f"srun --jobid {job} sh -c 'echo $$ >pid; exec sleep 600'")
        task = Path("/proc", until(lambda: cluster.read("pid")).strip())
        srun.send_signal(signal.SIGKILL)
        srun.wait()
        until(lambda: not task.exists())
        until(
            lambda: cluster.out(f"sacct -nP -j {job}.0 -o State").split("\n")[-1],
            lambda state: state.startswith("CANCELLED"),
        )
        self.assertEqual(cluster.out(f"srun --jobid {job} echo next"), "next")

    def test_output_files_and_labels(self):
        cluster = self.up("--nodes 2 --cpus 4")
        cluster.write("node-0", "old\n")
        cluster.out("srun -N1 -n4 -o node-%n printenv SLURM_PROCID; srun -N2 -l -o logs/%t printf x")
        self.assertEqual(sorted(cluster.read("node-0").split()), ["0", "1", "2", "3"])
        self.assertEqual([cluster.read("logs/0"), cluster.read("logs/1")], ["0: x\n", "1: x\n"])
        self.assertEqual(cluster.out("srun -n3 -o 1 printenv SLURM_PROCID"), "1")
        self.assertEqual(cluster.out("srun sh -c 'echo named >/dev/stdout'"), "named")
        self.assertEqual(
            cluster.out("srun -u sh -c 'test -t 1 && printf \"a\\nb\"' | od -An -c").split(), ["a", "\\n", "b"]
        )

    def test_a_flood_of_lines_from_several_tasks_arrives_whole_and_in_order(self):
        cluster = self.up("--nodes 2 --cpus 2")
        cluster.out("seq 300000 >numbers; srun -n4 -l -o labelled cat numbers; srun -n1 cat numbers | cmp - numbers")
        lines = cluster.read("labelled").splitlines()
        for rank in range(4):
            own = [line[3:] for line in lines if line.startswith(f"{rank}: ")]
            self.assertTrue(own == cluster.read("numbers").splitlines(), rank)
        self.assertEqual(len(lines), 4 * 300000)

    def test_one_lost_task_is_named_in_the_singular(self):
        cluster = self.up("--nodes 1")
        self.assertIn("n1: task 0 is lost", cluster.refusal("srun sh -c 'kill -9 $PPID; sleep 600'"))

    def test_a_step_with_more_nodes_than_srun_may_have_files_is_refused(self):
        cluster = self.up("--nodes 2")
        self.assertIn("it needs 34 open files", cluster.refusal("ulimit -n 33; srun -N2 true"))
        cluster.out("ulimit -n 34; srun -N2 true")

    def test_a_job_submitted_from_a_step_inherits_none_of_its_description(self):
        cluster = self.up("--nodes 2 --cpus 4")
        cluster.write("inner", "#!/bin/sh\nenv | grep -E '^(SLURM_(STEP|NTASKS|CPUS_PER)|PMI)'; srun echo once\n")
        cluster.out("srun -N1 -n2 -c2 sh -c '[ $SLURM_PROCID = 1 ] || sbatch -W -o out inner'")
        self.assertEqual(cluster.read("out"), "once\n")

    def test_cpus_per_task_alone_fills_the_job(self):
        cluster = self.up("--nodes 2 --cpus 4")
        self.assertEqual(cluster.out("srun -N2 --exclusive -c2 printenv SLURM_NTASKS"), "4\n4\n4\n4")
        self.assertEqual(cluster.out("salloc -Q -N2 --exclusive srun -N1 -c2 printenv SLURM_NTASKS SLURM_JOB_NUM_NODES"), "1\n2")

    def test_the_parts_of_a_heterogeneous_step_agree_on_the_job(self):
        cluster = self.up("--nodes 3")
        task = "sh -c 'echo $SLURM_JOB_ID $SLURM_JOB_NODELIST $SLURM_NTASKS'"
        self.assertEqual(cluster.out(f"srun -w n1 {task} : -w n2,n3 {task} | uniq"), "1 n[1-3] 3")

    def test_cancelling_one_step_kills_it_at_once(self):
        cluster = self.up("--nodes 1")
        done = cluster.run("salloc -Q srun sh -c 'scancel $SLURM_JOB_ID.0; exec sleep 600'")
        self.assertEqual(done.returncode, 137, done.stderr)

    def test_task_hooks_run_round_each_task(self):
        cluster = self.up("--nodes 1 --cpus 2")
        cluster.write("after", "#!/bin/sh\necho after $SLURM_PROCID >>log\n", 0o755)
        cluster.write("before", "#!/bin/sh\necho unset HOME; echo export A=b c\n", 0o755)
        self.assertEqual(
            cluster.out("srun -n2 --task-prolog=./before --task-epilog=./after sh -c 'echo $A$HOME'"), "b c\nb c"
        )
        self.assertEqual(sorted(cluster.read("log").splitlines()), ["after 0", "after 1"])

    def test_srun_ends_with_its_job_whatever_it_waits_for_before_the_step(self):
        cluster = self.up("--nodes 1")
        cluster.out("mkfifo pipe")
        cluster.write("slow", "#!/bin/sh\nexec sleep 600\n", 0o755)
        for words in ["-o pipe true", "-i pipe true", "--multi-prog pipe", "--prolog=./slow true"]:
            for ending in ["scancel --me", "kill $!"]:
                line = f"srun -Q {words} & until squeue -hs | grep -q .; do sleep 0.1; done; {ending}; wait $!"
                self.assertIn("before the step began", cluster.refusal(line))
                until(lambda: cluster.out("squeue -h"), "")

    def test_input_that_cannot_be_read_is_not_taken_for_an_empty_file(self):
        cluster = self.up("--nodes 1")
        self.assertIn("cannot read the tasks' input: Is a directory", cluster.refusal("srun -i /tmp wc -c"))

    def test_a_step_of_a_job_is_told_its_own_distribution(self):
        cluster = self.up("--nodes 1")
        line = "salloc -Q -m block srun -m plane=2 printenv SLURM_DISTRIBUTION SLURM_DIST_PLANESIZE"
        self.assertEqual(cluster.out(line), "plane\n2")

    def test_srun_says_when_export_gives_way_to_the_callers_value(self):
        done = self.up("--nodes 1").run("A=1 B=2 srun -Q --export=ALL,A=9,B=2,C=3 printenv A B C")
        self.assertEqual(done.stdout.split(), ["1", "2", "3"])
        self.assertRegex(done.stderr, "^srun: warning: --export has no effect on A,[^\n]*\n$")

    @in_lab()
    def test_a_script_is_the_same_process_whether_or_not_it_is_forked(self, lab):
        script = """#!/bin/bash
            echo $((SLURM_TASK_PID - $$)) $(($(ps -o pgid= $$) - $$)) "$TMPDIR" "$PWD" "$@"; ulimit -Sn; ls /proc/self/fd
            grep -E '^(Umask|Uid|Gid|Groups|Sig[BI]|Cap|Cpus_allowed:)' /proc/self/status; compgen -e; cat; echo errors >&2"""
        lab.write("script", script, mode=0o755)
        lab.write("input", "input\n")
        # A folder that has to be made first is left to a fork.
        for folder in [".", "new"]:
            sbatch = f"sbatch -W -w n1 -i input -o {folder}/out -e {folder}/err script one two"
            lab.out(f"as-user user1 bash -c 'umask 027; ulimit -Sn 99; unset TMPDIR; {sbatch}'")
        self.assertEqual(lab.read("out").splitlines()[:2], [f"0 0 /tmp {lab.folder} one two", "99"])
        self.assertEqual([lab.read("out"), "errors\n", "errors\n"], [lab.read(name) for name in ["new/out", "err", "new/err"]])

    def test_a_script_reads_its_named_pipe_although_its_output_needs_a_new_folder(self):
        cluster = self.up("--nodes 1")
        cluster.out("mkfifo pipe; echo once >pipe & sbatch -W -i pipe -o new/out --wrap cat")
        self.assertEqual(cluster.read("new/out"), "once\n")

    def test_a_missing_tmpdir_is_made_and_an_unusable_one_gives_way_to_tmp(self):
        cluster = self.up("--nodes 1")
        for name in ["a/b", "c/", "d/.", "e/../f"]:
            folder = f"{cluster.folder}/{name}"
            done = cluster.run(f"TMPDIR={folder} srun -Q printenv TMPDIR")
            self.assertEqual((done.stdout, done.stderr, os.path.isdir(folder)), (f"{folder}\n", "", True))
        done = cluster.run("TMPDIR=/dev/null/x srun -Q printenv TMPDIR")
        self.assertEqual(done.stdout, "/tmp\n")
        self.assertIn("Unable to create TMPDIR [/dev/null/x]: Not a directory. Setting TMPDIR to /tmp", done.stderr)
