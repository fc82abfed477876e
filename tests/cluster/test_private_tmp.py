"""Each job's own /tmp and /dev/shm. `tests/vm` has them under systemd, and with SSH."""

import os
import re
import tempfile
from pathlib import Path

from frame import in_lab, needs, until
from registry import ContainerCase, folder_image

GATE = "until [ -e go ]; do sleep 0.1; done"
PLUGIN = "JobContainerType=job_container/tmpfs"


class PrivateTmp(ContainerCase):
    def configure(self, lab, edit):
        conf = Path(lab.env["MUSTER_CONF"])
        conf.write_text(edit(conf.read_text()))
        lab.out("scontrol reconfigure")

    def use_scratch(self, lab):
        """The labs share the machine's /tmp, so each keeps its jobs' files to itself."""
        self.configure(lab, lambda text: re.sub(r"(\[groups\..*\]\n)", rf'\1scratch_dir = "{lab.folder}/scratch/%n"\n', text))

    def leftovers(self, lab):
        return lab.out("find scratch -mindepth 3; on n1 find /dev/shm -mindepth 2; find $LAB_DIR/spool -name '*.private-folders'")

    def start(self, lab, name, script, options="", user="user1"):
        lab.write(f"{name}.sh", f"#!/bin/sh\n{script}\n")
        return lab.submit(f"-w n1 -o {name}.out {options} {name}.sh", user)

    @in_lab(conf=PLUGIN)
    def test_a_jobs_steps_share_them_and_nobody_else_does(self, lab):
        self.use_scratch(lab)
        name = f"mark.{Path(lab.env['LAB_DIR']).name}"
        marks = f"/tmp/{name} /dev/shm/{name}"
        script = f"""echo $SLURM_JOB_ID | tee {marks} >/dev/null; touch began.$SLURM_JOB_ID; {GATE}
            srun cat {marks}; stat -c %a /tmp /dev/shm
            mkdir /tmp/shut; touch /tmp/shut/file; chmod 0 /tmp/shut; ln -s $PWD /tmp/link
            python3 -c 'import os; os.chdir("/tmp"); [(os.mkdir("d"), os.chdir("d")) for _ in range(20000)]'"""
        jobs = [self.start(lab, f"job{number}", script, "--mem=500", user) for number, user in enumerate(["user1", "user1", "user2"])]
        until(lambda: len(list(lab.folder.glob("began.*"))), 3)
        self.assertEqual(lab.run(f"on n1 cat {marks}").stdout, "")
        self.assertIn("Permission denied", lab.refusal("on n1 as-user user2 ls scratch/n1/muster-jobs.n1"))
        lab.write("go", "")
        for number, job in enumerate(jobs):
            lab.await_state(job, "COMPLETED")
            self.assertEqual(lab.read(f"job{number}.out").split(), [job, job, "1777", "1777"])
        self.assertEqual(self.leftovers(lab), "")
        self.assertEqual(set(lab.node_states().values()), {"idle"})

    @in_lab(conf=PLUGIN)
    def test_a_working_folder_and_output_under_tmp_outlast_the_job(self, lab):
        self.use_scratch(lab)
        work, hidden, logs = (self.enterContext(tempfile.TemporaryDirectory(dir="/tmp")) for _ in range(3))
        for folder in [work, hidden, logs]:
            os.chmod(folder, 0o777)
        Path(logs, "in").write_text("input\n")
        lab.write("job", f"#!/bin/sh\ncat; srun sh -c 'echo $PWD >result'; test -e {hidden} || echo hidden\n")
        lab.out(f"as-user user1 sbatch -W -D {work} -i {logs}/in -o {logs}/new/out job")
        self.assertEqual(Path(logs, "new/out").read_text(), "input\nhidden\n")
        self.assertEqual(Path(work, "result").read_text(), f"{work}\n")
        # Root mounts it, and so must not follow a user's link.
        link = Path(f"{work}.link")
        self.addCleanup(link.unlink)
        link.symlink_to(hidden)
        self.assertEqual(lab.out(f"as-user user1 srun -Q -D {link} pwd"), "/tmp")

    @in_lab(conf=PLUGIN)
    def test_they_last_through_a_restart_and_a_reload_but_not_a_requeue(self, lab):
        self.use_scratch(lab)
        job = self.start(lab, "job", f"cat /tmp/mark; echo kept >/tmp/mark; echo began; {GATE}; srun cat /tmp/mark", "--open-mode=append")
        until(lambda: lab.read("job.out").count("began"), 1)
        lab.out(f"scontrol requeue {job}")
        until(lambda: lab.read("job.out").count("began"), 2)
        self.assertNotIn("kept", lab.read("job.out"))

        # As after a reboot that has lost the spool's last records.
        spool = lab.out("ls scratch/n1/muster-jobs.n1").split(".")[1][:8]
        stale, of_another_cluster = (lab.write(f"scratch/n1/muster-jobs.n1/999-0.{own}00000000.0/file", "") for own in [spool, "00000000"])
        lab.out("daemon kill n1; daemon start n1")
        until(lambda: not stale.parent.exists())
        lab.out(f"rm {of_another_cluster} && rmdir {of_another_cluster.parent}")
        self.configure(lab, lambda text: re.sub("(private_tmp|scratch_dir) = .*", "", text))
        self.assertEqual(lab.out("srun -Q -w n1 --mem=100 stat -c %i /tmp"), lab.out("stat -c %i /tmp"))
        lab.write("go", "")
        lab.await_state(job, "COMPLETED")
        self.assertTrue(lab.read("job.out").endswith("began\nkept\n"), lab.read("job.out"))
        self.assertEqual(self.leftovers(lab), "")

    @in_lab(conf=f"{PLUGIN}\nProlog=@DIR@/work/hook\nEpilog=@DIR@/work/hook")
    def test_the_prolog_and_the_epilog_are_told_where_it_is(self, lab):
        self.use_scratch(lab)
        lab.write("hook", f"#!/bin/sh\necho $SLURM_SCRIPT_CONTEXT >>$MUSTER_JOB_TMP/log; cp $MUSTER_JOB_TMP/log {lab.folder}\n", 0o755)
        lab.out("srun sh -c 'echo task >>/tmp/log'")
        until(lambda: lab.read("log").split(), ["prolog_slurmd", "task", "epilog_slurmd"])

    @in_lab(conf=PLUGIN)
    def test_a_user_cannot_take_the_place_of_the_jobs_folders(self, lab):
        self.use_scratch(lab)
        lab.out("on n1 as-user user2 sh -c 'mkdir trap; ln -s $PWD/trap /dev/shm/muster-jobs.n1'")
        self.assertEqual(lab.out("as-user user1 srun -Q -w n1 sh -c 'touch /dev/shm/secret; ls trap'"), "")
        lab.out("mkdir -m 777 scratch/n2; sbatch -w n2 --wrap true")
        until(lambda: lab.out("sinfo -h -n n2 -p batch -o %E"), lambda reason: "users could replace" in reason)

    @needs("mpicc.openmpi")
    @in_lab(conf=PLUGIN)
    def test_pmix_containers_and_added_names_work_with_them(self, lab):
        self.use_scratch(lab)
        hosts = Path(lab.env["LAB_DIR"], "etc/hosts")
        hosts.write_text(hosts.read_text().replace("198.18.0.2 n2\n", ""))
        lab.write("size.c", "#include <mpi.h>\nint main(void) { return MPI_Init(0, 0) || MPI_Finalize(); }\n")
        lab.out("mpicc.openmpi -o size size.c")
        folder_image(lab.folder / "image")
        job = self.start(lab, "job", f"""set -e; echo shared >/dev/shm/mark; getent hosts n2 | cut -d' ' -f1
            export OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,vader OMPI_MCA_osc=^ucx OMPI_MCA_mpi_yield_when_idle=1
            srun -N1 -n2 -w n1 --mpi=pmix ./size
            srun -N1 -n1 -w n1 --container-image={lab.folder}/image cat /dev/shm/mark; ls /dev/shm""", "-w n[1-2] --ntasks-per-node=2")
        until(lambda: lab.state(job), lambda state: state in ["COMPLETED", "FAILED"])
        self.assertEqual(lab.read("job.out").split(), ["198.18.0.2", "shared", "mark"])
        self.assertEqual(self.leftovers(lab), "")
