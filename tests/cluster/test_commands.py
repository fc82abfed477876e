"""The commands beyond Slurm's recorded behaviour: other people's text, closed pipes, limits, and Muster's own."""

import json
import os
import shlex
import signal
import stat
import subprocess
from pathlib import Path

from frame import Case, in_lab, until

SLURM_NAMES = ["scrontab", "sbatch", "srun", "salloc", "squeue", "sinfo", "scancel", "scontrol", "sacct", "sstat", "seff", "sacctmgr", "sprio", "sshare",
               "sreport", "sdiag", "sbcast", "sattach"]


class WithoutACluster(Case):
    def test_every_command_gives_its_version_and_help(self):
        shell = self.shell()
        for name in SLURM_NAMES:
            with self.subTest(name):
                self.assertRegex(shell.out(f"muster {name} --version"), r"^slurm 26\.05\.0 \(muster [0-9.]+\)$")
                self.assertIn(f"Usage: {name} ", shell.out(f"muster {name} --help"))

    def test_a_missing_controller_is_one_line(self):
        shell = self.shell()
        for line in ["sbatch --wrap true", "scancel 1", "sacct", "sshare", "scontrol ping", "why 1"]:
            with self.subTest(line):
                self.assertRegex(shell.refusal(f"muster {line}"), r"^\w+: error: .*Unable to contact slurm controller.*no\.sock[^\n]*$")
        for line, start in [("squeue", "slurm_load_jobs error"), ("squeue -s", "slurm_load_jobs error"),
                            ("scontrol show job 1", "slurm_load_jobs error"), ("sinfo", "slurm_load_partitions"),
                            ("scontrol show node", "slurm_load_node error")]:
            with self.subTest(line):
                self.assertRegex(shell.refusal(line), rf"^{start}: Unable to contact slurm controller.*no\.sock[^\n]*$")

    def test_text_that_is_not_utf_8_is_refused_and_never_changed(self):
        shell = self.shell()
        for mark, line in [("SBATCH", b"-o caf\xe9"), ("SBATCH", b"-D 'a#\xe9'"), ("PBS", b"-o caf\xe9")]:
            (shell.folder / "job").write_bytes(b"#!/bin/sh\n#" + mark.encode() + b" " + line + b"\n")
            self.assertIn("line 2 of the script is not UTF-8", shell.refusal("sbatch job"))
        for name in ["SBATCH_OUTPUT", "SLURM_HOSTFILE"]:
            self.assertIn(f"{name} is not UTF-8", shell.refusal(rf"{name}=$'caf\xe9' sbatch --wrap true"))
        (shell.folder / "job").write_bytes(b"#!/bin/sh\n# caf\xe9\n#SBATCH -N1 # caf\xe9\n")
        self.assertIn("Unable to contact", shell.refusal(r"OTHER=$'caf\xe9' sbatch job"))

    def test_host_lists_need_no_controller_and_have_a_limit(self):
        shell = self.shell()
        self.assertEqual(shell.out("muster scontrol show hostnames 'n[1-131072]' | head -n 2"), "n1\nn2")
        self.assertIn("more than 131072 hosts", shell.refusal("muster scontrol show hostnames 'a[1-99999]b[1-99999]'"))

    def test_a_full_disk_is_an_error(self):
        self.assertIn("No space left", self.shell().refusal("muster scontrol show hostnames n1 >/dev/full"))

    def test_manual_pages_and_completions(self):
        shell = self.shell()
        shell.out("muster manuals out")
        self.assertIn(r"\-\-ntasks\-per\-node", shell.read("out/man1/sbatch.1"))
        completed = shell.out(". out/completions/sbatch; COMP_WORDS=(sbatch --mem-p); COMP_CWORD=1; _muster_sbatch; echo ${COMPREPLY[@]}")
        self.assertEqual(completed, "--mem-per-cpu --mem-per-gpu")


class WithACluster(Case):
    def test_a_script_whose_file_name_is_not_utf_8_says_what_its_job_is_named(self):
        cluster = self.up("--nodes 1")
        cluster.out(r"printf '#!/bin/sh\necho ran\n' >$'caf\xe9.sh'")
        self.assertIn("the job is named caf_E9.sh", cluster.run(r"sbatch -W -o %x.out $'caf\xe9.sh'").stderr)
        self.assertEqual(cluster.read("caf_E9.sh.out"), "ran\n")
        self.assertEqual(cluster.run(r"sbatch -H -J named $'caf\xe9.sh'").stderr, "")

    def test_files_as_windows_saves_them(self):
        cluster = self.up("--nodes 2")
        for number, encoding in enumerate(["utf-8", "utf-16-le", "utf-16-be"]):
            files = {"hosts": "n2*2 # twice\nn1\n", "programs": "0 echo caf\u00e9 \\\n %t\n",
                     "accounts": f"Account - 'a{number}':Description='caf\u00e9'\n"}
            for name, text in files.items():
                (cluster.folder / name).write_bytes(("\ufeff" + text.replace("\n", "\r\n")).encode(encoding))
            with self.subTest(encoding):
                self.assertEqual(cluster.out("scontrol show hostlist $PWD/hosts"), "n[2,2,1]")
                self.assertEqual(cluster.out("srun -n1 --multi-prog programs"), "caf\u00e9 0")
                cluster.out("sacctmgr -i load accounts")
                self.assertEqual(cluster.out(f"sacctmgr -nP show account a{number} format=Description"), "caf\u00e9")

    def test_a_least_time_of_0_takes_the_least_time_back(self):
        cluster = self.up("--nodes 1")
        job = cluster.submit("-H -t 20 --time-min 5 --wrap true")
        cluster.out(f"scontrol update JobId={job} TimeMin=0")
        self.assertIn("TimeMin=N/A", cluster.out(f"scontrol show job {job}"))

    def test_a_new_working_directory_is_taken_from_the_callers(self):
        cluster = self.up("--nodes 1")
        job = cluster.submit("-H -o out --wrap pwd")
        self.assertIn("WorkDir is empty", cluster.refusal(f"scontrol update JobId={job} WorkDir="))
        cluster.out(f"mkdir other; scontrol update JobId={job} WorkDir=./other; scontrol release {job}")
        cluster.await_state(job, "COMPLETED")
        self.assertEqual(cluster.out("cat other/out"), str(cluster.folder / "other"))

    def test_control_characters_reach_no_terminal(self):
        cluster = self.up()
        name = "a\x1b[2J\r\x07\u009b\u202e\ufffe\nb"
        job = cluster.submit(f"-H -J {shlex.quote(name)} --comment={shlex.quote(name)} --wrap true")
        for line in ["squeue -o '%j %k'", "scontrol show job", "sacct -P -o JobName,Comment,SubmitLine", "squeue --json",
                     "sacct --yaml", f"muster why {job}", "muster events", "muster events --json"]:
            with self.subTest(line):
                shown = cluster.out(f"{line} -j {job}" if line.startswith("sacct") else line)
                self.assertFalse(set(shown) & set("\x1b\r\x07\u009b\u202e"), shown)
        self.assertEqual(len(cluster.out("squeue -h -o %j").splitlines()), 1)
        self.assertEqual(cluster.json("squeue --json")["jobs"][0]["name"], name)
        self.assertIn("\\ufffe", cluster.out("squeue --yaml"))

    @in_lab(conf="PartitionName=quiet Nodes=n1 Hidden=YES")
    def test_jobs_in_a_hidden_partition_are_listed_on_request(self, lab):
        job = lab.submit("-H -p quiet --wrap true", user="user1")
        listed = [lab.out(f"as-user user1 squeue -h -o %i {option}") for option in ["", "-a", "-p quiet", f"-j {job}"]]
        self.assertEqual(listed, ["", job, job, job])

    @in_lab()
    def test_requests_beyond_the_recordings(self, lab):
        self.assertEqual(lab.out(f"squeue -h -o %D -j {lab.submit('-H -n9 --wrap true')}"), "3")
        self.assertEqual(lab.out("salloc -Q -J outer srun -J inner printenv SLURM_JOB_NAME"), "inner")
        self.assertEqual(lab.out("salloc -Q -n4 -m plane=2 srun -n1 printenv SLURM_DIST_PLANESIZE"), "2")
        self.assertIn("Memory required by task is not available", lab.refusal("salloc -Q --mem=100 srun --mem=200 true"))
        parts = lab.submit("-H : --wrap true")
        self.assertIn("individual component", lab.refusal(f"scancel {parts}+1"))
        self.assertEqual(lab.run("SLURM_EXIT_ERROR=9 srun -p nope true").returncode, 9)
        self.assertEqual(lab.run("SLURM_EXIT_ERROR=9 srun false").returncode, 1)

    def test_a_reader_may_stop_early(self):
        cluster = self.up()
        cluster.submit("-H -a 0-999 --wrap true")
        done = cluster.run("squeue -r -o %.999i | head -n 1")
        self.assertEqual((done.returncode, done.stdout.strip(), done.stderr), (0, "JOBID", ""))

    def test_an_option_with_no_effect_says_so_once(self):
        done = self.up().run("sbatch -H --cpu-freq=high --wrap true : --cpu-freq=high")
        self.assertEqual((done.returncode, done.stderr), (0, "sbatch: warning: --cpu-freq has no effect: clock frequencies are left alone\n"))

    def test_an_empty_variable_cancels_nothing(self):
        cluster = self.up()
        job = cluster.submit("-H --wrap true")
        for line in ["scancel --me ''", "scancel --me -p ''", "scancel -t PD -u ''", "scancel --me -w ''", "scancel --me -A ,"]:
            cluster.refusal(line)
        cluster.out("scancel --me -n ''; scancel --me -t SPECIAL_EXIT")
        self.assertEqual(cluster.state(job), "PENDING")

    def test_a_job_that_ends_itself_hears_the_reply_despite_its_sigterm(self):
        cluster = self.up("--nodes 1")
        for words in (["scontrol", "requeue"], ["scancel"]):
            job = cluster.submit("--wrap 'sleep 600'")
            cluster.await_state(job, "RUNNING")
            os.kill(cluster.pid(), signal.SIGSTOP)
            try:
                command = subprocess.Popen([*words, job], env={**cluster.env, "SLURM_JOB_ID": job})
                status = Path(f"/proc/{command.pid}/status")
                until(status.read_text, lambda text: "(sleeping)" in text)
                command.terminate()
            finally:
                os.kill(cluster.pid(), signal.SIGCONT)
            self.assertEqual(command.wait(), 0)

    def test_every_field_can_be_shown(self):
        cluster = self.up("--nodes 2")
        ended, held = cluster.submit("-W -N2 --wrap 'srun true'"), cluster.submit("-H -a 1-3 --wrap true")
        for line, rows in [("squeue -t all -o %all", 3), (f"sacct -P -o ALL -j {ended},{held}", 5), ("sinfo -o %all", 3)]:
            with self.subTest(line):
                table = cluster.out(line).splitlines()
                self.assertEqual(len(table), rows, table)
                self.assertEqual(len({row.count("|") for row in table}), 1, table)

    def test_seff_and_report_add_up_what_was_used(self):
        cluster = self.up("--nodes 1 --cpus 2")
        job = cluster.submit("-W -c2 --mem=200 --wrap \"perl -e '\\$x = q(a) x 40e6; 1 while (times)[0] < 1.5'\"")
        seff = dict(line.split(": ", 1) for line in cluster.out(f"seff {job}").splitlines())
        self.assertEqual((seff["State"], seff["Cores per node"]), ("COMPLETED (exit code 0)", "2"))
        self.assertGreaterEqual(seff["CPU Utilized"], "00:00:01")
        self.assertGreater(float(seff["Memory Utilized"].removesuffix(" MB")), 38)
        self.assertIn("% of 200.00 MB", seff["Memory Efficiency"])
        seconds = int(cluster.out(f"sacct -nPX -j {job} -o CPUTimeRAW"))
        (mine,) = cluster.json("muster report --json")["by_user"]
        self.assertEqual((mine["name"], mine["jobs"], round(mine["cpu_hours"] * 3600)), (cluster.out("id -un"), 1, seconds))
        self.assertEqual(cluster.json("muster report --json -S 2001-01-01 -E 2002-01-01")["by_user"], [])

    def test_why_names_the_dependency(self):
        cluster = self.up()
        first = cluster.submit("-H --wrap true")
        second = cluster.submit(f"-d afterok:{first} --wrap true")
        self.assertIn(f"Job {second} is PENDING (Dependency).", cluster.out(f"muster why {second}"))
        self.assertEqual([job for cause in cluster.json(f"muster why {second} --json")["causes"] for job in cause["jobs"]], [int(first)])
        self.assertIn("Invalid job id", cluster.refusal("muster why 999"))

    def test_events_are_followed_through_a_restart_without_repeats(self):
        cluster = self.up()
        with open(cluster.folder / "events", "w") as file:
            follower = subprocess.Popen(["muster", "events", "--follow", "--json"], env=cluster.env, stdout=file)
        self.addCleanup(follower.wait)
        self.addCleanup(follower.terminate)

        def submitted():
            events = map(json.loads, cluster.read("events").splitlines())
            return [event["subject"] for event in events if event["kind"] == "job.submitted"]

        first = cluster.submit("-H --wrap true")
        until(submitted, [first])
        cluster.kill_controller()
        until(submitted, [first, cluster.submit("-H --wrap true")])

    def test_a_reason_for_a_node_in_service_has_no_effect_and_says_so(self):
        cluster = self.up("--nodes 2")
        cluster.out("scontrol update NodeName=n1 State=DRAIN Reason=old")
        self.assertIn("no effect on n2,", cluster.run("scontrol update NodeName=n[1-2] Reason=new").stderr)
        self.assertEqual(cluster.out("sinfo -hR -o '%N %E'"), "n1 new")

    def test_a_backup_is_private_and_whole(self):
        cluster = self.up()
        cluster.write("copy", "an older backup", 0o644)
        self.assertIn("--force", cluster.refusal("echo y | muster backup copy"))
        self.assertEqual(cluster.run("script -qec 'muster backup copy' /dev/null", stdin="n\n").returncode, 1)
        self.assertEqual(cluster.read("copy"), "an older backup")
        cluster.out("script -qec 'muster backup copy' /dev/null", stdin="y\n")
        cluster.out("muster backup new; muster backup --force new")
        copy = cluster.folder / "copy"
        self.assertEqual((stat.S_IMODE(copy.stat().st_mode), copy.read_bytes()[:15]), (0o600, b"SQLite format 3"))
        self.assertIn("cannot write", cluster.refusal("muster backup nowhere/copy"))

    def test_accounts_survive_dump_and_load(self):
        source, target = self.up(), self.up()
        for words in ["add qos fast Priority=5 MaxTRESPerUser=cpu=4,mem=2G GraceTime=90 Preempt=normal Flags=DenyOnLimit",
                      "add account top Description=\"Ann's lab: 2\" GrpJobs=5", "add account a-b Parent=top MaxWall=1:30:00",
                      "add user ann Account=top,a-b DefaultAccount=a-b AdminLevel=Operator QOS+=fast Fairshare=3",
                      "add user bob Account=top Fairshare=parent", "modify account a-b set Fairshare=Parent"]:
            source.out(f"sacctmgr -i {words}")
        source.out("sacctmgr dump file=accounts.cfg")
        saved = target.write("accounts.cfg", "\ufeff" + source.read("accounts.cfg").replace("\n", "\r\n"))
        target.out(f"sacctmgr -i load {saved}")
        for entity in ["account", "user", "qos", "association"]:
            self.assertEqual(target.out(f"sacctmgr -P show {entity}"), source.out(f"sacctmgr -P show {entity}"))
        self.assertEqual(target.out("sacctmgr -nP show account top format=Description"), "Ann's lab: 2")
        self.assertEqual(target.out("sshare -nPa -A top,a-b -o User,RawShares").split(), ["|1", "ann|3", "bob|parent", "|parent", "ann|3"])

    def test_a_dump_of_slurms_keeps_its_meaning(self):
        cluster = self.up()
        cluster.write("site.cfg", "# A comment\rAccount - 'lab':Fairshare=parent\rParent - 'lab'\n"
                      "User - 'ann':Fairshare=2147483647:MaxJobs=50\nUser - 'ann':Partition='debug':Fairshare=1:MaxJobs=1\n"
                      "User - 'bob':Partition='debug':Fairshare=4:MaxJobs=2\n")
        self.assertIn("there is no partition debug", cluster.run("sacctmgr -i load site.cfg").stderr)
        self.assertEqual(cluster.out("sacctmgr -nP show assoc account=lab format=User,Partition,Share,MaxJobs").split(),
                         ["||parent|", "ann||parent|50", "ann|debug|1|1", "bob|debug|4|2"])
        (cluster.folder / "site.cfg").write_bytes(b"Account - 'x':Description='caf\xe9'\n")
        self.assertIn("not UTF-8", cluster.refusal("sacctmgr -i load site.cfg"))
        self.assertIn("has no Cluster, Account", cluster.refusal("sacctmgr -i load /dev/null"))

    def test_sacctmgr_changes_nothing_without_a_yes(self):
        cluster = self.up()
        self.assertEqual(cluster.run("sacctmgr add account a").returncode, 1)
        self.assertEqual(cluster.out("sacctmgr -nP show account a"), "")
        cluster.out("sacctmgr add account a", stdin="y\n")
        self.assertEqual(cluster.out("sacctmgr -nP show account a format=Account"), "a")
