"""The forms in which people really write batch scripts: each is read as Slurm reads it, or more kindly."""

from frame import Case, until

CONFIG = """
cluster = "forms"
controller = "head"

[groups.all]
nodes = "n[1-2]"
cpus = 4
memory = "16G"
gres = [{ name = "gpu", count = 2 }]

[partitions.batch]
groups = ["all"]
default = true

[partitions.debug]
groups = ["all"]
max_time = "30m"
"""

# The lines after `#!/bin/bash`, what `scontrol show job` must then say, and the warning, if there is one.
ACCEPTED = [
    ("#SBATCH -n 2", ["NumTasks=2"], ""),
    ("#SBATCH -n2", ["NumTasks=2"], ""),
    ("#SBATCH -J abc # note", ["JobName=abc\n"], ""),
    ("#SBATCH -J a#b", ["JobName=a\n"], ""),
    ("#SBATCH -J 'a#b'", ["JobName=a#b\n"], ""),
    ("##SBATCH -J no\n# SBATCH -J no", ["JobName=job.sh\n"], ""),
    ("  #SBATCH -J no\n#sbatch -J no", ["JobName=job.sh\n"], ""),
    ("set -e\n#SBATCH -J no", ["JobName=job.sh\n"], "#SBATCH on line 3 is ignored"),
    ("cat >inner <<E\n#SBATCH -J no\nE", ["JobName=job.sh\n"], ""),
    ("\n# note\n  \n#SBATCH -J abc", ["JobName=abc\n"], ""),
    ("#SBATCH --mem 4G\n#SBATCH --gres gpu:1", ["MinMemoryNode=4G", "TresPerNode=gres/gpu:1\n"], ""),
    ('#SBATCH -J "a b"', ["JobName=a b\n"], ""),
    ("#SBATCH -J \u201cab\u201d", ["JobName=\u201cab\u201d\n"], "line 2 of the script has a typographic quote, U+201C"),
    ("#SBATCH -J abc -n 2 --mem=1G", ["JobName=abc\n", "NumTasks=2", "MinMemoryNode=1G"], ""),
    ("#SBATCH -J one\n#SBATCH -J two", ["JobName=two\n"], ""),
    ("#SBATCH --mail-type=BEGIN\n#SBATCH --mail-type=END", ["MailType=END\n"], ""),
    ("#SBATCH --mem=4gb", ["MinMemoryNode=4G"], ""),
    ("#SBATCH --mem=4Gb", ["MinMemoryNode=4G"], ""),
    ("#SBATCH --mem=4g", ["MinMemoryNode=4G"], ""),
    ("#SBATCH --mem-per-cpu=800mb", ["MinMemoryCPU=800M"], ""),
    ("#SBATCH --mem=100", ["MinMemoryNode=100M"], ""),
    ("#SBATCH --mem=1500K", ["MinMemoryNode=2M"], ""),
    ("#SBATCH --mail-type=begin,end", ["MailType=BEGIN,END\n"], ""),
    ("#SBATCH -J $USER", ["JobName=$USER\n"], ""),
    ("#SBATCH -o ~/x.out", ["StdOut={folder}/~/x.out\n"], ""),
    ("#SBATCH --job=abc --part=debug --out=o --task=2 --cluster=forms",
     ["JobName=abc\n", "Partition=debug", "StdOut={folder}/o\n", "NtasksPerN:B:S:C=2:"], ""),
    ("#SBATCH --job=name=x", ["JobName=name=x\n"], ""),
    ("#SBATCH --tasks-per-node=2", ["NtasksPerN:B:S:C=2:"], ""),
    ("#SBATCH\t-J\tabc", ["JobName=abc\n"], ""),
    ("#SBATCH--job-name=x", ["JobName=x\n"], ""),
    ("#SBATCH -J=abc", ["JobName==abc\n"], ""),
    ("#SBATCH -t 5:30", ["TimeLimit=00:06:00"], ""),
    ("#SBATCH -t 0-2", ["TimeLimit=02:00:00"], ""),
    ("#SBATCH -t 00:90:00", ["TimeLimit=01:30:00"], ""),
    ("#SBATCH -t 0", ["TimeLimit=UNLIMITED"], ""),
    ("#SBATCH -p debug -t 60", ["TimeLimit=01:00:00", "JobState=PENDING"], None),
    ("#SBATCH --array=[1-3]", ["ArrayTaskId=1-3 "], ""),
    ("#SBATCH --gres=gpu", ["gres/gpu=1"], ""),
    ("#SBATCH --gres=gpu:0", ["billing=1\n"], ""),
    ("#SBATCH --mem=0", ["MinMemoryNode=0 "], ""),
    ("#SBATCH --mail-user=\n#SBATCH\n#SBATCH -J abc", ["JobName=abc\n"], ""),
    ("#SBATCH -J a\\ b", ["JobName=a b\n"], ""),
    ("#PBS -N abc\n#PBS -l nodes=2:ppn=3,walltime=1:30:00", ["JobName=abc\n", "NumTasks=6", "TimeLimit=01:30:00"], ""),
    ("#SBATCH -J hinted --hint=multithread", ["JobName=hinted\n"], "--hint=multithread has no effect"),
    ("#SBATCH -J own\n#PBS -N abc\n#PBS -k oe", ["JobName=own\n"], "#PBS -k oe has no effect"),
    ("#BSUB -J abc -W 1:30", ["JobName=abc\n", "TimeLimit=01:30:00"], ""),
    ("#SLURM -J abc", ["JobName=abc\n"], "#SLURM on line 2 is obeyed"),
    # Slurm refuses these.
    ("#SBATCH --mem=1.5G", ["MinMemoryNode=1.50G"], ""),
    ("#SBATCH --mem=4GiB", ["MinMemoryNode=4G"], ""),
    ("#SBATCH --workdir=/tmp", ["WorkDir=/tmp\n"], ""),
]

# The same lines, the exit status, and what the one line of error must hold.
REFUSED = [
    ("#SBATCH --mem = 4G", 255, ["Invalid --mem specification", "line 2", "a space beside '='"]),
    ("#SBATCH --mem= 4G", 255, ["Invalid --mem specification", "line 2", "a space beside '='"]),
    ("#SBATCH --mem=$MEM", 255, ["Invalid --mem specification", "$MEM"]),
    ("#SBATCH --mem=4G\u00a0", 255, ["Invalid --mem specification", "line 2", "a no-break space, U+00A0"]),
    ("#SBATCH\u00a0--mem=4G", 255, ["Invalid directive found in batch script", "a no-break space, U+00A0"]),
    ("#SBATCH --mem=4 G", 255, ["Invalid directive found in batch script: G"]),
    ("#SBATCH -J a b", 255, ["Invalid directive found in batch script: b"]),
    ("#SBATCH \u2013-mem=4G", 255, ["Invalid directive found in batch script", "line 2", "a typographic dash, U+2013"]),
    ("#SBATCH \u2013mem=4G", 255, ["Invalid directive found in batch script", "line 2", "a typographic dash, U+2013"]),
    ("#SBATCH --job_name=x", 255, ["unrecognized option", "did you mean --job-name?"]),
    ("#SBATCH --Mem=4G", 255, ["unrecognized option", "did you mean --mem?"]),
    ("#SBATCH --cpus=2", 255, ["is ambiguous; possibilities:", "'--cpus-per-task'"]),
    ("#SBATCH --ntask=2", 255, ["is ambiguous; possibilities:", "'--ntasks'"]),
    ("#SBATCH --node=2", 255, ["is ambiguous; possibilities:", "'--nodes'"]),
    ("#SBATCH -t 2h", 255, ["Invalid --time specification"]),
    ("#SBATCH -time=5", 255, ["Invalid --time specification"]),
    ("#SBATCH -n=2", 1, ['Invalid numeric value "=2" for --ntasks.']),
    ("#SBATCH --mem=1G\n#SBATCH --mem-per-cpu=1G", 1, ["are mutually exclusive.", "line 3"]),
    ('\n#SBATCH -J "abc', 1, ["Unmatched", "line 3"]),
    ("#SBATCH -p Debug", 1, ["Invalid partition name specified", "Debug"]),
    ("#SBATCH --threads-per-core=2", 1, ["sibling threads"]),
    ("#SBATCH --container=/x", 255, ["--container is not supported"]),
]

WHOLE_FILES = [
    (b"\n#!/bin/sh\ntrue\n", "This does not look like a batch script."),
    (b"true\n", "This does not look like a batch script."),
    ("#!/bin/sh\ntrue\n".encode("utf-16"), "UTF-16"),
    (b"", "Batch script is empty!"),
    (b"#!/bin/sh\n\0", "NULL characters"),
    (b"#!/bin/sh\n" + b"#" * (4 << 20), "larger than the limit of 4 MiB"),
]


class Forms(Case):
    def test_accepted_forms(self):
        cluster = self.up(config=CONFIG)
        for lines, facts, warning in ACCEPTED:
            with self.subTest(lines):
                cluster.write("job.sh", f"#!/bin/bash\n{lines}\ntrue\n")
                done = cluster.run("sbatch --parsable --hold job.sh")
                self.assertEqual(done.returncode, 0, done.stderr)
                if warning is not None:
                    self.assertIn(warning, done.stderr)
                    self.assertEqual(len(done.stderr.splitlines()), 1 if warning else 0, done.stderr)
                shown = cluster.out(f"scontrol show job {done.stdout.strip().split(';')[0]}")
                for fact in facts:
                    self.assertIn(fact.format(folder=cluster.folder.resolve()), shown)

    def test_refused_forms(self):
        cluster = self.up(config=CONFIG)
        files = [(f"#!/bin/bash\n{lines}\ntrue\n".encode(), status, phrases) for lines, status, phrases in REFUSED]
        for text, status, phrases in files + [(text, 1, [phrase]) for text, phrase in WHOLE_FILES]:
            with self.subTest(text[:60]):
                (cluster.folder / "job.sh").write_bytes(text)
                done = cluster.run("sbatch job.sh")
                self.assertEqual((done.returncode, len(done.stderr.splitlines())), (status, 1), done.stderr)
                for phrase in phrases:
                    self.assertIn(phrase, done.stderr)
        self.assertEqual(cluster.out("squeue -h -t all"), "")

    def test_a_script_saved_on_another_system_runs_with_one_warning(self):
        cluster = self.up(config=CONFIG)
        clean = "#!/bin/bash\n#SBATCH -J saved -o out\nprintf '[%s]' $SLURM_JOB_NAME\n"
        for text in [clean.replace("\n", "\r\n"), "\ufeff" + clean, "\ufeff" + clean.replace("\n", "\r\n"), clean.replace("\n", "\r")]:
            with self.subTest(text):
                (cluster.folder / "job.sh").write_bytes(text.encode())
                done = cluster.run("rm -f out; sbatch --wait job.sh")
                self.assertEqual((done.returncode, len(done.stderr.splitlines())), (0, 1), done.stderr)
                self.assertEqual(cluster.read("out"), "[saved]")

    def test_a_stronger_source_replaces_another_kind_of_memory_option(self):
        cluster = self.up(config=CONFIG)
        cluster.write("job.sh", "#!/bin/sh\n#SBATCH --mem=1G\n")
        self.assertIn("MinMemoryCPU=100M", cluster.out(f"scontrol show job {cluster.submit('-H --mem-per-cpu=100 job.sh')}"))

    def test_a_job_submitted_from_a_job_does_not_inherit_its_shape(self):
        cluster = self.up(config=CONFIG)
        cluster.write("inner.sh", "#!/bin/sh\necho ${SLURM_NTASKS-none} ${SLURM_MEM_PER_NODE-none} ${SLURM_ARRAY_TASK_ID-none}\n")
        cluster.out("sbatch -W -n2 --mem=100 -a 7 --wrap 'sbatch -W --mem-per-cpu=100 -o out inner.sh'")
        self.assertEqual(cluster.read("out"), "none none none\n")

    def test_a_job_submitted_from_a_job_has_its_own_variables_and_none_of_the_other(self):
        cluster = self.up(config=CONFIG)
        cluster.write("inner.sh", "#!/bin/sh\nenv | grep -E 'HET_|_BIND|_PER_CORE|_DEPENDENCY' | sort\n")
        inner = "sbatch -W -o out -d singleton --ntasks-per-core=1 --mem-bind=local inner.sh"
        for outer in [f"sbatch -W -O : --gpu-bind=closest --wrap '{inner}'", f"salloc -O : --gpu-bind=closest {inner}"]:
            with self.subTest(outer):
                cluster.out(outer)
                self.assertEqual(cluster.read("out").split(),
                                 ["SLURM_JOB_DEPENDENCY=singleton", "SLURM_MEM_BIND=local", "SLURM_NTASKS_PER_CORE=1"])


class Requeues(Case):
    def test_a_task_that_has_its_arrays_id_requeues_only_itself(self):
        cluster = self.up("--nodes 1")
        cluster.write("job", """#!/bin/sh
            echo $SLURM_ARRAY_TASK_ID >>ran
            [ $SLURM_JOB_ID = $SLURM_ARRAY_JOB_ID -a -z "$SLURM_RESTART_COUNT" ] || exit 0
            scontrol requeue $SLURM_JOB_ID
            exec sleep 600
        """)
        cluster.out("sbatch -W -a 0-2%1 job")
        self.assertEqual(cluster.read("ran").split(), ["0", "1", "2", "2"])

    def test_an_open_mode_on_a_later_part_holds_for_the_script(self):
        cluster = self.up("--nodes 2")
        cluster.write("out", "old\n")
        cluster.out("sbatch -W -o out -n1 : -n1 --open-mode=append --wrap 'echo new'")
        self.assertEqual(cluster.read("out"), "old\nnew\n")

    def test_wait_goes_on_while_the_job_is_held_with_a_special_exit(self):
        cluster = self.up("--nodes 1")
        cluster.write("job", '#!/bin/sh\n[ -n "$SLURM_RESTART_COUNT" ] && exit 7\nexec sleep 600\n')
        cluster.out("(sbatch -W --parsable job >id; echo $? >status) >/dev/null 2>&1 &")
        job = until(lambda: cluster.read("id").strip())
        cluster.await_state(job, "RUNNING")
        cluster.out(f"scontrol requeuehold State=SpecialExit {job}")
        cluster.await_state(job, "SPECIAL_EXIT")
        cluster.out(f"scontrol release {job}")
        self.assertEqual(until(lambda: cluster.read("status").strip()), "7")
