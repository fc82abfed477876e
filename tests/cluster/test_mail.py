"""The mail program's subjects and variables."""

import re

from frame import Case, until


class Mail(Case):
    def setUp(self):
        self.cluster = self.up("--nodes 1")
        folder = self.cluster.folder
        program = self.cluster.write("mail", f'#!/bin/sh\nenv | grep ^SLURM_ >{folder}/variables\necho "$2" >>{folder}/subjects\n', 0o755)
        self.cluster.reconfigure(lambda text: f'{text}\n[hooks]\nmail = "{program}"\n')

    def subjects(self, count):
        """Takes them, with the times masked."""
        lines = until(lambda: self.cluster.read("subjects").splitlines(), lambda lines: len(lines) >= count)
        self.cluster.write("subjects", "")
        return [re.sub(r"00:00:\d\d", "T", line) for line in lines]

    def variables(self, names):
        found = dict(line.split("=", 1) for line in self.cluster.read("variables").splitlines())
        return [found.get(f"SLURM_{name}") for name in names.split()]

    def test_a_job(self):
        job = self.cluster.submit("-J $'a\\nb' --mail-type=ALL --wrap 'exit 3'")
        self.assertEqual(self.subjects(2), [f"Slurm Job_id={job} Name=a b Began, Queued time T",
                                            f"Slurm Job_id={job} Name=a b Failed, Run time T, FAILED, ExitCode 3"])
        self.assertEqual(self.variables("JOB_ID JOB_NAME JOB_STATE JOB_MAIL_TYPE JOB_EXIT_CODE JOB_EXIT_CODE2 JOB_EXIT_CODE_MAX JOB_WORK_DIR"),
                         [job, "a b", "FAILED", "Failed", "768", "3:0", "3", str(self.cluster.folder)])

    def test_a_job_that_is_requeued_or_never_runs(self):
        job = self.cluster.submit("-J n --mail-type=REQUEUE,END --wrap 'sleep 600'")
        self.cluster.await_state(job, "RUNNING")
        self.cluster.out(f"scontrol requeuehold {job}")
        self.assertEqual(self.subjects(1), [f"Slurm Job_id={job} Name=n Requeued, Run time T"])
        self.cluster.out(f"scancel {job}")
        self.assertEqual(self.subjects(1), [f"Slurm Job_id={job} Name=n Ended, Run time T, CANCELLED, ExitCode 0"])

    def test_an_array_as_a_whole(self):
        for indices, result in [("0", "Ended, COMPLETED, ExitCode [0-0]"), ("0-2", "Failed, Mixed, ExitCode [0-2]"),
                                ("2-4", "Failed, FAILED, ExitCode [2-4]")]:
            job = self.cluster.submit(f"-J n -a {indices} --mail-type=ALL --wrap 'exit $SLURM_ARRAY_TASK_ID'")
            whole = f"Slurm Array Summary Job_id={job}_* ({job}) Name=n"
            self.assertEqual(self.subjects(2), [f"{whole} Began", f"{whole} {result}"])
        self.assertEqual(self.variables("JOB_ID ARRAY_JOB_ID ARRAY_TASK_COUNT JOB_EXIT_CODE_MIN JOB_EXIT_CODE_MAX"), [job, job, "3", "2", "4"])

    def test_an_array_begins_without_its_first_task(self):
        job = self.cluster.submit("-J n -H -a 1-3 --mail-type=BEGIN,END --wrap true")
        self.cluster.out(f"scancel {job}_1; scontrol release {job}")
        self.assertEqual([subject.split("Name=n ")[1] for subject in self.subjects(2)], ["Began", "Ended, Mixed, ExitCode [0-0]"])

    def test_tasks_that_end_together_send_one_mail(self):
        job = self.cluster.submit("-J n -H -a 1-5 --mail-type=END --wrap true")
        self.cluster.out(f"scontrol update JobId={job}_2 Comment=a; scontrol update JobId={job}_4 Comment=b; scancel {job}")
        # Mail is sent in order, so a second one for the array would come before this job's.
        last = self.cluster.submit("-J last --mail-type=END --wrap true")
        until(lambda: self.cluster.read("subjects"), lambda text: f"Job_id={last} " in text)
        self.assertEqual(len(self.subjects(2)), 2)

    def test_an_array_begins_once_though_its_first_task_is_requeued(self):
        script = '[ "$SLURM_RESTART_COUNT" ] || { scontrol requeue $SLURM_JOB_ID; sleep 600; }'
        self.cluster.out(f"sbatch -W -J n -a 0-1%1 --mail-type=BEGIN,END --wrap '{script}'")
        self.assertEqual([subject.split("Name=n ")[1] for subject in self.subjects(2)], ["Began", "Ended, COMPLETED, ExitCode [0-0]"])

    def test_parts_that_ask_for_the_same_mail_send_one(self):
        self.cluster.reconfigure(lambda text: text + '[groups.more]\nmax = 1\ncpus = 1\nmemory = "1G"\nprovider = { kind = "local" }\n'
                                                     '[partitions.more]\ngroups = ["more"]\n')
        job = self.cluster.submit("-J n --mail-type=BEGIN,END : -p more --mail-type=BEGIN,END --wrap true")
        self.assertEqual(self.subjects(2), [f"Slurm Job_id={job} Name=n Began, Queued time T",
                                            f"Slurm Job_id={job} Name=n Ended, Run time T, COMPLETED, ExitCode 0"])
