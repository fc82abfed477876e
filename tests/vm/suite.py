"""Runs inside the guest: 2 sockets x 2 cores x 2 threads, a NUMA node for each socket, cgroup v2 and systemd."""

import signal
import subprocess
import tempfile
import unittest
from pathlib import Path

from frame import Shell, until

CONF = """
cluster = "vm"
controller = "localhost"
{top}
[jobs]
kill_wait = "3s"
{more}
[groups.all]
nodes = "vm"
smt = "{smt}"
mounts = ["/data"]
health_interval = "2s"
gres = [{gres}]
[partitions.batch]
groups = ["all"]
default = true
"""
AS_USER = "setpriv --reuid tester --regid tester --init-groups"
CPUS = "grep Cpus_allowed_list /proc/self/status | cut -f2"
GATE = "until [ -e go ]; do sleep 0.3; done"
JOBS = Path("/sys/fs/cgroup/system.slice/muster-jobs.service/node-vm")


def setUpModule():
    shell = Shell("/tmp")
    # The stand-ins have the numbers of /dev/full and /dev/random, so they can really be opened.
    shell.out("""set -e
        useradd -m tester
        mknod -m 666 /dev/stand-in0 c 1 7
        mknod -m 666 /dev/stand-in1 c 1 8
        dd if=/dev/zero of=/swap bs=1M count=300 status=none; chmod 600 /swap; mkswap /swap; swapon /swap
        mkdir /data; mount -t tmpfs data /data
        mkdir -p /etc/muster
        muster keygen /etc/muster/muster.key
        muster link /usr/local/bin
        systemctl daemon-reload""")


def thread_set(text):
    return {
        cpu for part in text.split(",") for ends in [part.split("-")] for cpu in range(int(ends[0]), int(ends[-1]) + 1)
    }


class Node(unittest.TestCase):
    smt = "idle"
    # Lines for the top of the file, and for the end of [jobs].
    top = more = ""
    gres = '{ name = "gpu", count = 2, files = ["/dev/stand-in0", "/dev/stand-in1"] }'

    @classmethod
    def setUpClass(cls):
        Path("/etc/muster/muster.toml").write_text(CONF.format(smt=cls.smt, gres=cls.gres, top=cls.top, more=cls.more))
        shell = Shell("/tmp")
        shell.env["MUSTER_SOCKET"] = ""
        shell.out("systemctl stop musterd; systemctl restart musterctld musterd")
        until(
            lambda: shell.run("scontrol show node vm").stdout,
            lambda text: f"SMT={cls.smt}" in text and "State=IDLE " in text,
            240,
        )

    def setUp(self):
        self.sh = Shell(tempfile.mkdtemp())
        self.sh.env["MUSTER_SOCKET"] = ""
        self.sh.folder.chmod(0o777)

    def tearDown(self):
        self.sh.out("scancel -u tester")
        until(lambda: self.sh.out("squeue -h"), "")
        self.assertEqual(list(JOBS.glob("job-*")), [])

    def srun(self, options, script):
        self.sh.write("task.sh", script)
        return self.sh.out(f"{AS_USER} srun {options} sh task.sh")

    def sbatch(self, options, script):
        return self.sh.out(f"{AS_USER} sbatch --parsable {options}", stdin=f"#!/bin/bash\n{script}\n")

    def reason(self):
        return self.sh.out("sinfo -h -o %E")

    def max_rss(self, job, state):
        """In MiB."""
        self.sh.await_state(job, state)
        return float(until(lambda: self.sh.out(f"sacct -nP -j {job}.batch -o MaxRSS --units=M").strip("M\n")))

    def assert_four_cores(self, smt_active):
        self.assertEqual(Path("/sys/devices/system/cpu/smt/active").read_text().strip(), smt_active)
        self.assertEqual(self.sh.out("sinfo -h -o %c"), "4")
        threads = self.srun("-n4", CPUS).split()
        siblings = {
            Path(f"/sys/devices/system/cpu/cpu{int(one)}/topology/thread_siblings_list").read_text() for one in threads
        }
        self.assertEqual(len(siblings), 4, threads)


class WithNvidiaCards(Node):
    """A display card that is not declared, and two others that are declared out of the bus's order."""

    gres = '{ name = "gpu", type = "a100", count = 1 }, { name = "gpu", type = "t4", count = 1 }, { name = "shard", count = 4 }'

    @classmethod
    def setUpClass(cls):
        shell = Shell("/opt")
        shell.out(f"cp {Path(__file__).resolve().parent}/{{libnvidia-ml.so.1,cuda-sees}} .")
        shell.out("for n in 0 1 2; do mknod -m 666 /dev/nvidia$n c 195 $n; done")
        cards = enumerate([(2, "NVIDIA T400"), (0, "Tesla T4"), (1, "NVIDIA A100")])
        shell.write("gpus", "".join(f"card bus=0000:0{bus}:00.0 minor={minor} name={name}\n" for bus, (minor, name) in cards))
        cls.addClassCleanup(shell.write("/etc/default/musterd", "FAKE_GPUS=/opt/gpus\nLD_LIBRARY_PATH=/opt\n").unlink)
        super().setUpClass()

    def test_a_card_that_was_not_granted_cannot_be_opened(self):
        sees = "export FAKE_GPUS=/opt/gpus; /opt/cuda-sees; unset CUDA_VISIBLE_DEVICES; /opt/cuda-sees"
        a100, t4 = "nvidia1 NVIDIA A100", "nvidia0 Tesla T4"
        for options, card in [("", "none"), ("--gres=gpu:a100:1", a100), ("--gres=gpu:t4:1", t4),
                              ("--gres=shard:a100:1", a100), ("--gres=shard:t4:2", t4)]:
            self.assertEqual(self.srun(options, sees).splitlines(), [card, card])


class InContainers(Node):
    OPTIONS = "--container-image=/image --container-mounts=/usr:/usr:ro,.:/work --container-workdir=/work"

    @classmethod
    def setUpClass(cls):
        Shell("/").out("mkdir image; ln -s usr/{bin,lib,lib64} image")
        super().setUpClass()

    def test_a_container_is_held_to_its_cores_memory_and_gpus_and_leaves_nothing(self):
        mounts = Path("/proc/self/mounts").read_text()
        script = f"""setsid sleep 600 >/dev/null 2>&1 &
            {CPUS}; taskset -c 0-7 sh -c '{CPUS}'; ls /dev/stand-in*; cut -d: -f3 /proc/self/cgroup
            for keeper in $(grep -ls 'keep-containe[r]' /proc/[0-9]*/cmdline | cut -d/ -f3); do
                cut -d: -f3 /proc/$keeper/cgroup; stat -c %u /proc/$keeper
            done; id -u"""
        own, widened, device, task, keeper, keepers_uid, uid = self.srun(f"-c1 --gpus=1 {self.OPTIONS}", script).split()
        self.assertEqual((len(thread_set(own)), widened, device), (1, own, "/dev/stand-in0"))
        self.assertEqual((keeper, keepers_uid), (f"{task}.helper", uid))

        for eater in ["python3 -c 'bytearray(b\"x\") * (300 << 20)'", "head -c 300M /dev/zero >/tmp/file"]:
            self.sh.await_state(self.sbatch(f"--mem=100M {self.OPTIONS}", f"head -c 9M /dev/zero >/large; {eater}"), "OUT_OF_MEMORY")
        until(lambda: self.sh.run("grep -ls \"^Uid:.$(id -u tester)\" /proc/[0-9]*/status").stdout, "")
        self.assertEqual(Path("/proc/self/mounts").read_text(), mounts)
        self.assertEqual(list(Path("/var/spool/muster/containers").glob("*/scratch/*")), [])

    def test_the_doctor_and_a_job_name_the_setting_that_forbids_containers(self):
        self.assertNotIn("containers cannot run", self.sh.run("muster doctor").stdout)
        self.assertIn("other users could change", self.sh.run("""cd /var/spool/muster; mkdir -p containers; chmod 777 containers
            muster doctor; chmod 711 containers""").stdout)
        setting = Path("/proc/sys/user/max_user_namespaces")
        self.addCleanup(setting.write_text, setting.read_text())
        setting.write_text("0")
        self.assertIn("containers cannot run: user.max_user_namespaces is 0", self.sh.run("muster doctor").stdout)
        self.assertIn("user.max_user_namespaces is 0", self.sh.refusal(f"{AS_USER} srun {self.OPTIONS} true"))
        self.assertEqual(self.reason(), "none")


class WithSiblingsIdle(Node):
    def test_each_task_has_one_thread_of_a_core_of_its_own(self):
        self.assert_four_cores(smt_active="1")
        self.assertNotIn("cpuset", self.sh.out("scontrol show node vm"))

    def test_the_pmix_server_is_confined_with_its_job(self):
        # It loads the library that the job names. Any caller starts it.
        script = """bash -c 'exec 3<>/dev/tcp/127.0.0.1/${PMIX_SERVER_URI3##*:}'
            until server=$(grep -ls 'host-pmi[x]' /proc/[0-9]*/cmdline | cut -d/ -f3 | grep .); do sleep 0.3; done
            cut -d: -f3 /proc/$server/cgroup; taskset -pc 0-7 $server | tail -n1 | cut -d: -f2; echo $SLURM_JOB_ID"""
        cgroup, cpus, job = self.srun("-c1", script).split()
        self.assertEqual(Path(f"/sys/fs/cgroup{cgroup}"), JOBS / f"job-{job}-0/step-0.helper")
        self.assertEqual(len(thread_set(cpus)), 1)

    def test_a_task_stays_in_one_numa_node_and_cannot_leave_its_cores(self):
        self.sh.await_state(self.sbatch("-c1", GATE), "RUNNING")
        own, widened, escape = self.srun(
            "-c2", f"{CPUS}; taskset -c 0-7 sh -c '{CPUS}'; echo $$ >{JOBS}/supervisors/cgroup.procs || echo refused"
        ).split()
        self.assertIn(thread_set(own), [{0, 2}, {4, 6}])
        self.assertEqual((widened, escape), (own, "refused"))

    def test_a_task_cannot_take_its_neighbours_core(self):
        lines = self.srun("-n2", f"echo $({CPUS}) $(taskset -c 0-7 sh -c '{CPUS}')").splitlines()
        self.assertEqual([len(set(line.split())) for line in lines], [1, 1])

    def test_binding_options(self):
        self.assertEqual(
            sorted(self.srun("-l -n4 -m block:block", CPUS).splitlines()), ["0: 0", "1: 2", "2: 4", "3: 6"]
        )
        self.assertEqual(sorted(self.srun("-l -n4", CPUS).splitlines()), ["0: 0", "1: 4", "2: 2", "3: 6"])
        self.assertEqual(
            sorted(self.srun("-l -n2 --exclusive --cpu-bind=sockets", CPUS).splitlines()), ["0: 0,2", "1: 4,6"]
        )
        self.assertEqual(self.srun("--exclusive --cpu-bind=map_cpu:6", CPUS), "6")
        policy = "head -n1 /proc/self/numa_maps | cut -d' ' -f2"
        self.assertEqual(
            sorted(self.srun("-l -n2 -c2 --mem-bind=local", policy).splitlines()), ["0: bind:0", "1: bind:1"]
        )
        self.assertIn("outside of job step allocation", self.sh.refusal("srun --exclusive --cpu-bind=map_cpu:1 true"))

    def test_a_job_over_its_memory_ends_and_its_neighbour_completes(self):
        neighbour = self.sbatch("--mem=100M", GATE)
        self.sh.await_state(neighbour, "RUNNING")
        greedy = self.sbatch("--mem=64M -o greedy.out", "python3 -c 'held = b\"x\" * 150_000_000'; echo survived")
        self.sh.await_state(greedy, "OUT_OF_MEMORY")
        self.assertIn("memory limit of 64M", self.sh.read("greedy.out"))
        self.assertNotIn("survived", self.sh.read("greedy.out"))
        self.assertIn("Out Of Memory", self.sh.refusal("srun --mem=64M python3 -c 'held = b\"x\" * 150_000_000'"))
        self.sh.write("go", "")
        self.sh.await_state(neighbour, "COMPLETED")

    def test_a_tiny_request_can_still_start_a_shell(self):
        self.assertEqual(self.srun("--mem=1M", "bash -c 'echo started'"), "started")

    def test_usage_comes_from_the_cgroup(self):
        # Shared memory that no process maps is in no resident size.
        job = self.sbatch("--mem=200M", f"head -c 60M /dev/zero >/dev/shm/held; touch up; {GATE}; rm /dev/shm/held")
        until((self.sh.folder / "up").exists)
        self.sh.out(f"sstat -j {job}.batch; touch go")
        self.assertGreater(self.max_rss(job, "COMPLETED"), 59)

    def test_usage_leaves_the_page_cache_out(self):
        script = "dd if=/dev/zero of=data bs=1M count=150 conv=fsync; python3 -c 'held = b\"x\" * (30 << 20)'; rm data"
        peak = self.max_rss(self.sbatch("--mem=400M", script), "COMPLETED")
        self.assertTrue(25 < peak < 70, peak)
        greedy = self.sbatch("--mem=64M", "python3 -c 'held = b\"x\" * 150_000_000'; echo survived")
        self.assertGreater(self.max_rss(greedy, "OUT_OF_MEMORY"), 55)

    def test_a_job_opens_only_the_gpu_that_it_was_given(self):
        opens = "for n in 0 1; do if head -c0 /dev/stand-in$n 2>/dev/null; then echo $n; fi; done; echo ${CUDA_VISIBLE_DEVICES-none}"
        self.assertEqual(self.srun("", opens).split(), ["none"])
        self.assertEqual(self.srun("--gres=gpu:2", opens).split(), ["0", "1", "0,1"])
        self.sh.await_state(self.sbatch("--gres=gpu:1", GATE), "RUNNING")
        self.assertEqual(self.srun("--gres=gpu:1", opens).split(), ["1", "0"])

    def test_no_process_outlives_its_job(self):
        strays = "(trap '' TERM HUP; setsid sleep 7001 &) ; (setsid sh -c 'trap \"\" TERM; sleep 7001' &)"
        for ending in ["touch go", "scancel -u tester", "kill -KILL $(cat supervisor)"]:
            job = self.sbatch("--no-requeue", f"echo $PPID >supervisor; {strays}; {GATE}")
            until(lambda: self.sh.run("pgrep -cxf 'sleep 7001'").stdout, "2\n")
            self.sh.out(ending)
            until(lambda job=job: self.sh.out(f"squeue -h -j {job}"), "")
            self.assertEqual(self.sh.run("pgrep -cxf 'sleep 7001'").stdout, "0\n", ending)
            self.sh.out("rm -f go")

    def test_a_suspended_job_is_frozen(self):
        job = self.sbatch("", f"touch up; {GATE}")
        until((self.sh.folder / "up").exists)
        for verb, frozen in [("suspend", 1), ("resume", 0)]:
            self.sh.out(f"scontrol {verb} {job}")
            until(
                lambda frozen=frozen: f"frozen {frozen}" in (JOBS / f"job-{job}-0/step-batch/cgroup.events").read_text()
            )

    def test_a_node_drains_for_as_long_as_a_process_will_not_die(self):
        # A write to a frozen file system cannot be interrupted.
        self.sh.out(f"cp {Path(__file__).resolve().parent}/disk .; mkdir frozen; mount -o loop disk frozen; chmod 777 frozen; fsfreeze -f frozen")
        job = self.sbatch("", "echo $$ >pid; : >frozen/file")
        until(lambda: self.sh.run("ps -o state= -p $(cat pid)").stdout, "D\n")
        self.sh.out(f"scancel {job}")
        until(self.reason, f"Kill task failed: a process of job {job} does not die", patience=180)
        self.sh.out("fsfreeze -u frozen")
        until(self.sh.node_states, {"vm": "idle"})

    def test_a_node_drains_for_as_long_as_a_mount_is_hung(self):
        # A FUSE file system with nobody behind it.
        with open("/dev/fuse", "r+b", buffering=0) as device:
            options = f"fd={device.fileno()},rootmode=40000,user_id=0,group_id=0"
            subprocess.run(["mount", "-i", "-t", "fuse", "-o", options, "hung", "/data"], pass_fds=[device.fileno()], check=True)
            job = self.sbatch("--no-requeue", "true")
            until(self.reason, "the mount /data is hung")
            self.sh.await_state(job, "PENDING")
        self.sh.out("umount -l /data")
        self.sh.await_state(job, "COMPLETED")

    def test_restarting_the_agent_disturbs_no_job(self):
        job = self.sbatch("-o out", f"srun sh -c 'touch up; {GATE}; echo step; exit 3'")
        until((self.sh.folder / "up").exists)
        before = self.sh.out("systemctl show -P MainPID musterd")
        self.sh.out("systemctl daemon-reload; systemctl restart musterd; systemctl restart musterctld")
        self.assertNotIn(self.sh.out("systemctl show -P MainPID musterd"), [before, "0"])
        self.assertEqual(self.srun("", "echo new"), "new")
        self.sh.write("go", "")
        self.sh.await_state(job, "FAILED")
        self.assertIn("step\n", self.sh.read("out"))
        self.assertRegex(self.sh.out(f"scontrol show job {job}"), "Restarts=0 .*ExitCode=3:0")

    def test_a_restore_leads_back_to_systemd_with_the_running_job(self):
        self.sh.out("muster backup muster.backup")
        job = self.sbatch("-o out", f"touch up; {GATE}; srun echo step")
        until((self.sh.folder / "up").exists)
        self.sh.out("systemctl stop musterctld; rm -r /var/lib/muster/*")
        with (self.sh.folder / "log").open("w") as log:
            command = ["musterctld", "--restore", "muster.backup"]
            with subprocess.Popen(command, cwd=self.sh.folder, stderr=log, stdout=log) as by_hand:
                try:
                    until(lambda: "is listening" in self.sh.read("log"))
                finally:
                    by_hand.send_signal(signal.SIGINT)
        self.sh.out("systemctl start musterctld")
        until(lambda: self.sh.run(f"squeue -h -j {job} -o %T").stdout, "RUNNING\n")
        self.sh.write("go", "")
        self.sh.await_state(job, "COMPLETED")
        self.assertEqual(self.sh.read("out"), "step\n")


class RestApi(Node):
    def test_the_manuals_first_lines_submit_a_job(self):
        lines = Path(__file__).with_name("rest.md").read_text().split("```")[1].removeprefix("sh\n")
        self.assertIn('"job_id"', self.sh.out(f"set -e\n{lines}"))
        until(lambda: [file.read_text() for file in self.sh.folder.glob("slurm-*.out")], ["vm\n"])


class Logins(Node):
    """Through the guest's own sshd, with its PAM files as Debian has them."""

    top = 'admins = ["listed"]\nnode_timeout = "40s"'
    more = "private_tmp = true\n[ssh]\nrequire_job = true"
    SSH = "ssh -i /root/key -o StrictHostKeyChecking=accept-new -o LogLevel=INFO"
    STAY = "(trap '' HUP TERM; exec setsid sleep 7002) </dev/null >/dev/null 2>&1 & exec sleep 7002"

    @classmethod
    def setUpClass(cls):
        Shell("/root").out("""set -e; [ ! -e key ] || exit 0
            cp /etc/pam.d/sshd sshd.pam; ssh-keygen -q -t ed25519 -N '' -f key
            useradd -m other; useradd -m listed; useradd -m promoted; useradd -m -G sudo sudoer
            for home in /root /home/*; do install -D -m 644 key.pub $home/.ssh/authorized_keys; done""")
        super().setUpClass()

    def ssh(self, script, user="tester"):
        return self.sh.out(f"{self.SSH} {user}@vm sh", stdin=script)

    def refusal(self, user="tester"):
        return self.sh.refusal(f"{self.SSH} {user}@vm true")

    def running(self, options, script=""):
        job = self.sbatch(options, f"{script}\ntouch up.$SLURM_JOB_ID; {GATE}")
        until((self.sh.folder / f"up.{job}").exists)
        return job

    def stay(self):
        """A session with a terminal, which leaves a process behind."""
        command = [*self.SSH.split(), "-tt", "tester@vm", self.STAY]
        session = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, text=True)
        self.addCleanup(session.kill)
        until(self.sleepers, 2)
        return session

    def sleepers(self):
        return int(self.sh.run("pgrep -cxf 'sleep 7002'").stdout)

    def assert_logged_out(self, session, line):
        self.assertIn(line, session.communicate(timeout=120)[0])
        until(self.sleepers, 0)


class Ssh(Logins):
    def test_a_user_without_a_job_is_refused(self):
        self.assertIn("Access denied: you have no running job on vm.", self.refusal())
        self.running("")
        self.assertIn("you have no running job", self.refusal("other"))
        self.assertIn("Permission denied", self.sh.refusal(
            f"{AS_USER} python3 -c 'import socket; socket.socket(socket.AF_UNIX).connect(\"/run/muster/vm.logins\")'"))

    def test_a_session_has_its_jobs_cores_memory_gpus_variables_and_tmp(self):
        mounts = Path("/proc/self/mounts").read_text()
        mark = "echo $SLURM_JOB_ID | tee /tmp/mark >/dev/shm/mark"
        older = self.running("--gres=gpu:1 --mem=100M", mark)
        job = self.running("--gres=gpu:1 --mem=150M -J 'a #b $c'", f"{mark}; {CPUS} >cpus")
        cpus = self.sh.read("cpus").strip()
        cgroup = f"/system.slice/muster-jobs.service/node-vm/job-{job}-0/sessions"
        self.assertEqual(self.ssh(f"""cut -d: -f3 /proc/self/cgroup; taskset -c 0-7 sh -c '{CPUS}'
            for n in 0 1; do if head -c0 /dev/stand-in$n 2>/dev/null; then echo opens $n; fi; done
            echo $SLURM_JOB_ID $CUDA_VISIBLE_DEVICES $SLURM_JOB_NAME ${{XDG_SEAT-}}; cat /tmp/mark /dev/shm/mark
            systemd-run --user true 2>/dev/null || echo no way out
            /usr/local/bin/srun cat /tmp/mark </dev/null
            python3 -c 'held = b"x" * 300_000_000'; echo $?""").splitlines(),
            [cgroup, cpus, "opens 1", f"{job} 0 a #b $c", job, job, "no way out", job, "137"])
        self.assertEqual(self.sh.out(f"{AS_USER} srun --jobid={older} cat /tmp/mark"), older)
        self.assertFalse(Path("/tmp/mark").exists())
        self.sh.out(f"scp -i /root/key cpus tester@vm:/tmp/copy; {AS_USER} srun --jobid={job} cmp cpus /tmp/copy")
        self.assertIn(f"This session is part of job {job}", self.sh.out(f"{self.SSH} -tt tester@vm", stdin="exit\n"))
        self.assertEqual(Path("/proc/self/mounts").read_text(), mounts)
        self.sh.write("go", "")
        self.sh.await_state(job, "COMPLETED")
        self.sh.await_state(older, "COMPLETED")
        self.assertEqual(self.sh.out("find /tmp/muster-jobs.vm /dev/shm/muster-jobs.vm -mindepth 1; ls cpus"), "cpus")
        self.assertEqual(self.sh.out(f"sacct -nP -j {job} -o JobID").split(), [job, f"{job}.batch", f"{job}.0", f"{job}.1"])

    def test_a_session_is_suspended_and_ends_with_its_job(self):
        job = self.running("")
        session = self.stay()
        self.sh.out(f"systemctl restart musterd; scontrol suspend {job}")
        until(lambda: "frozen 1" in (JOBS / f"job-{job}-0/sessions/cgroup.events").read_text())
        self.assertIn(f"your job {job} on vm is suspended", self.refusal())
        self.sh.out(f"scontrol resume {job}")
        until(lambda: self.sh.run(f"{self.SSH} tester@vm true").returncode, 0)
        self.assertEqual(self.sleepers(), 2)
        self.sh.write("go", "")
        self.assert_logged_out(session, f"Job {job} has ended, and this session ends with it.")
        self.assertIn("you have no running job", self.refusal())
        self.assertEqual(self.sh.out("who"), "")

    def test_an_allocation_without_steps_takes_a_login_at_once(self):
        self.sh.out("install -o tester -m 600 /root/key key")
        line = f"{AS_USER} salloc -Q sh -c 'echo $SLURM_JOB_ID; ssh -i key -o StrictHostKeyChecking=no vm printenv SLURM_JOB_ID'"
        outside, inside = self.sh.out(line).split()
        self.assertEqual(inside, outside)

    def test_only_administrators_get_in_while_the_agent_is_down_and_sessions_do_not_outlast_the_lease(self):
        self.assertIn("Access denied", self.refusal("promoted"))
        self.sh.out("sacctmgr -i add user promoted Account=root AdminLevel=Admin")
        until(lambda: self.sh.run(f"{self.SSH} promoted@vm true").returncode, 0)
        self.running("--no-requeue")
        session = self.stay()
        self.addCleanup(until, self.sh.node_states, {"vm": "idle"})
        try:
            self.sh.out("systemctl stop musterd")
            for user in ["root", "listed", "promoted", "sudoer"]:
                self.assertIn("/user.slice/", self.ssh("cat /proc/self/cgroup", user))
            self.assertIn("musterd does not answer", self.refusal())
            self.assert_logged_out(session, "")
        finally:
            self.sh.out("systemctl start musterd")
        self.sh.out("sacctmgr -i modify user promoted set AdminLevel=None")
        until(lambda: self.sh.run(f"{self.SSH} promoted@vm true").returncode, 255)

    def test_a_password_login_is_treated_alike(self):
        self.sh.write("askpass", "#!/bin/sh\necho secret\n", 0o755)
        setting = self.sh.write("/etc/ssh/sshd_config.d/test.conf", "ChallengeResponseAuthentication yes\n")
        self.addCleanup(setting.unlink)
        self.sh.out("echo tester:secret | chpasswd; systemctl restart ssh")
        ssh = "SSH_ASKPASS=$PWD/askpass SSH_ASKPASS_REQUIRE=force ssh -o StrictHostKeyChecking=no -o NumberOfPasswordPrompts=1"
        lines = [f"{ssh} -o PreferredAuthentications={way} tester@vm printenv SLURM_JOB_ID" for way in ["password", "keyboard-interactive"]]
        for line in lines:
            self.assertIn("you have no running job", self.sh.refusal(line))
        job = self.running("")
        self.assertEqual([self.sh.out(line) for line in lines], [job, job])

    def test_the_key_alone_turns_it_off_and_on_and_the_doctor_sees_what_defeats_it(self):
        self.assertNotIn("ssh.require_job", self.sh.run("muster doctor").stdout)
        setting = self.sh.write("/etc/ssh/sshd_config.d/test.conf", "UsePAM no\n")
        self.assertIn("sshd does not use PAM", self.sh.run("muster doctor").stdout)
        setting.unlink()
        self.sh.out("""sed -i '/^require_job/a open_nodes = "vm"' /etc/muster/muster.toml; scontrol reconfigure""")
        until(lambda: self.sh.run("cmp /etc/pam.d/sshd /root/sshd.pam").returncode, 0)
        self.assertEqual(self.ssh("echo in"), "in")
        self.sh.out("sed -i /^open_nodes/d /etc/muster/muster.toml; scontrol reconfigure")
        until(lambda: self.sh.run(f"{self.SSH} tester@vm true").returncode, 255)
        self.sh.out("rm /usr/lib/muster/pam_muster.so")
        self.assertEqual(self.ssh("echo in", "root"), "in")
        self.assertIn("or its files, are missing", self.sh.run("muster doctor").stdout)
        self.sh.out("scontrol reconfigure")
        until(lambda: self.sh.run(f"{self.SSH} tester@vm true").returncode, 255)

    def test_the_cleaner_of_tmp_spares_a_running_jobs_files(self):
        job = self.running("", "echo old >/tmp/file")
        control = self.sh.write("/tmp/cleaned/file", "")
        self.sh.out(f"echo -e 'x {self.sh.folder}\\nx /tmp/muster-names.*\\nx {Path(__file__).parents[2]}\\nd /tmp - - - 0' | systemd-tmpfiles --clean -")
        self.assertFalse(control.exists())
        self.assertEqual(self.sh.out(f"{AS_USER} srun --jobid={job} cat /tmp/file"), "old")


class SshWithoutCgroups(Logins):
    more = "[ssh]\nrequire_job = true"

    @classmethod
    def setUpClass(cls):
        cls.addClassCleanup(Shell("/").write("/etc/default/musterd", "MUSTER_CGROUP=/none\n").unlink)
        super().setUpClass()

    def test_a_session_is_pinned_watched_and_ended(self):
        job = self.running("--mem=100M", f"{CPUS} >cpus")
        self.assertEqual(self.ssh(f"{CPUS}; echo $SLURM_JOB_ID").split(), [self.sh.read("cpus").strip(), job])
        self.sh.refusal(f"""{self.SSH} tester@vm "python3 -c 'import time; held = b\\"x\\" * 300_000_000; time.sleep(600)'" """)
        session = self.stay()
        self.sh.out(f"scancel {job}")
        self.assert_logged_out(session, f"Job {job} has been cancelled")


class WithSmtOff(Node):
    """Last, by its name: the guest keeps SMT off."""

    smt = "off"

    def test_the_agent_switches_smt_off(self):
        self.assert_four_cores(smt_active="0")


if __name__ == "__main__":
    unittest.main()
