"""`muster migrate` beside a real Slurm. `make test-migration` installs that and runs these."""

import os
import re
import subprocess
from pathlib import Path

from frame import BIN, Case, in_lab, until

CONF = """PriorityCalcPeriod=1
JobAcctGatherFrequency=task=1
SchedulerParameters=sched_interval=1,batch_sched_delay=0,bf_interval=1
AccountingStoreFlags=job_comment"""
SITE = r"""set -e
sacctmgr -i add qos high Priority=50 UsageFactor=2 MaxWall=2:00:00 MaxTRESPerUser=gres/gpu=2 Flags=DenyOnLimit,OverPartQOS \
  Preempt=normal Description='a|b' GrpWall=100 MaxJobsAccruePerUser=3
sacctmgr -i add account physics Description='x: y|z' Fairshare=10 GrpTRES=cpu=12
sacctmgr -i add account astro,bio Parent=physics Description=$'two\nuser-facing lines' MaxJobs=20
sacctmgr -i add user user1 Account=astro QOS=normal,high
sacctmgr -i add user user2 Account=bio AdminLevel=Operator MaxSubmitJobs=50
sacctmgr -i add user user2 Account=astro Partition=debug
sacctmgr -i add coordinator Account=physics Names=user1
"""
JOBS = r"""set -e
scontrol create reservation ReservationName=daily StartTime=now+1day Duration=60 Nodes=n2 Users=user1 Flags=DAILY,MAGNETIC
scontrol create reservation ReservationName=begun StartTime=now Duration=600 Nodes=n4 Accounts=bio
scontrol create reservation ReservationName=cores StartTime=now+3day Duration=60 CoreCnt=1 Nodes=n1 Accounts=physics
scontrol create reservation ReservationName='gpu course' StartTime=now+5day Duration=60 Nodes=n3 Users=user1
one() { as-user user1 sbatch -Q "$@"; }
one -J $'a|b\nc' --comment=$'x\ny' --qos=high --gpus=1 -c2 --wrap 'srun sleep 6; srun -J "s|t" sh -c "exit 3"'
one -a 1-3%2 --wrap 'exit $((SLURM_ARRAY_TASK_ID == 2))'
one -n1 : -n2 --wrap 'srun true'
one -N2 --mem=100 --wrap 'kill -9 $$'
one -J never -H -a 5-9 --wrap true
one -J never -H --wrap true
as-user user2 sbatch -Q -J long --wrap 'srun true; sleep 3; srun true'
as-user user2 srun -Q -J direct true
one -J stopped --wrap 'sleep 600'
"""
# Not AllocCPUS: for a job that never ran, 22.05 has its request there, and later releases 0, as Muster does.
JOB_ROWS = ("sacct -a -D -nP --delimiter=^ -o JobID,JobIDRaw,User,Account,Partition,QOS,State,ExitCode,Submit,Start,End,Elapsed,"
            "Timelimit,NodeList,AllocTRES,ReqTRES,ReqMem,NTasks,MaxRSS,WorkDir -j ")
ACCOUNT_ROWS = [
    "show association format=Account,User,Partition,Share,QOS,GrpTRES,MaxJobs,MaxSubmit",
    "show user format=User,DefaultAccount,Admin",
    "show account names=physics format=Account,Description,Organization",
    "show qos format=Name,Priority,UsageFactor,MaxWall,MaxTRESPU,Preempt,Description",
]


def install_muster(lab):
    lab.env |= {"PATH": f"{lab.env['PATH']}:{BIN}", "MUSTER_CONF": str(lab.folder / "etc/muster.toml")}


def rows(lab, line):
    return sorted(lab.out(line).splitlines())


def order_of_shares(lab, command):
    shares = [line.split("|") for line in lab.out(f"{command} -a -nP -o Account,User,FairShare").splitlines()]
    return [user for _, user in sorted((float(share), f"{user} {account.strip()}") for account, user, share in shares
                                       if (user, account.strip()) in (("user1", "astro"), ("user2", "bio"), ("root", "root")))]


class Migration(Case):
    def start_muster(self, lab):
        conf = Path(lab.env["MUSTER_CONF"])
        self.assertIn("Now start musterctld", lab.run("muster migrate --yes").stdout)
        conf.write_text(f'state_dir = "{lab.folder}/state"\n' + conf.read_text())
        with open(f"{os.environ['LAB_DIR']}/log/musterctld", "w") as log:
            controller = subprocess.Popen(["musterctld"], env=lab.env, stderr=log)
        self.addCleanup(controller.wait)
        self.addCleanup(controller.terminate)
        until(lambda: lab.run("muster scontrol ping").returncode, 0)

    def assert_alike(self, lab):
        ids = ",".join(lab.out("seq 1 30").split())
        ended = [row for row in rows(lab, JOB_ROWS + ids) if "^Unknown^00" not in row and "^RUNNING^" not in row]
        self.assertGreater(len(ended), 25)
        self.assertEqual(rows(lab, "muster " + JOB_ROWS + ids), ended)
        for query in ACCOUNT_ROWS:
            self.assertEqual(rows(lab, f"muster sacctmgr -nP {query}"), rows(lab, f"sacctmgr -nP {query}"))

    @in_lab(conf=CONF, driver="slurm")
    def test_a_site_is_moved_twice(self, lab):
        install_muster(lab)
        lab.out(SITE)
        until(lambda: "user2" in lab.out("sshare -a"))
        lab.out(JOBS)
        until(lambda: lab.out("squeue -h -o %j | sort -u"), "never\nstopped")
        lab.out("scontrol requeue $(squeue -h -n stopped -o %i); scancel -n never")
        until(lambda: lab.out("squeue -h -o %T"), "PENDING")
        until(lambda: lab.out("sacct -anX -s R -S now -E now"), "")
        # One job has begun, and had a step, long before the others.
        long_job = lab.out("sacct -anPX --name long -o JobIDRaw")
        lab.out("mariadb --no-defaults --socket=/run/db.sock slurm_acct_db", stdin=f"""
            UPDATE lab_job_table SET time_submit = time_submit - 9e5, time_eligible = time_eligible - 9e5,
                time_start = time_start - 9e5, time_suspended = 9e5 WHERE id_job = {long_job};
            UPDATE lab_step_table s JOIN lab_job_table j USING (job_db_inx) SET s.time_start = s.time_start - 9e5,
                s.time_end = s.time_end - 9e5 WHERE id_job = {long_job} AND id_step = 0;""")
        before = lab.out("sacctmgr -nP show transactions; scontrol show reservation; squeue -h")

        plan = lab.out("muster migrate --dry-run")
        for line in ("4 accounts, 3 users and 2 QOS", "Flags=OverPartQOS of high is left out", "GrpWall=", "MaxJobsAccruePU=3",
                     "of user1 in batch: PENDING",
                     "daily is carried over without the flag MAGNETIC", "cores is not carried over: it has single cores",
                     "gpu course is not carried over", "History: 12 jobs since"):
            self.assertIn(line, plan)
        self.assertIn("add --yes", lab.refusal("muster migrate"))
        self.assertFalse((lab.folder / "etc").exists())
        self.start_muster(lab)
        self.assertIn("Loaded 12 jobs.", lab.out("muster migrate --yes"))
        self.assertEqual(lab.out("sacctmgr -nP show transactions; scontrol show reservation; squeue -h"), before)
        self.assertIn("Made 0 changes", lab.out("muster migrate --yes"))
        self.assert_alike(lab)
        first = lab.json("muster sacct -j 1 --json")["jobs"][0]
        self.assertEqual((first["name"], first["comment"]["job"], first["steps"][-1]["step"]["name"]), ("a|b\nc", "x\ny", "s|t"))
        self.assertEqual(lab.json("muster sacctmgr --json show account bio")["accounts"][0]["description"], "two\nuser-facing lines")
        times = r"scontrol -o show reservation | grep -v '=cores\|=gpu c' | tr ' ' '\n' | grep -E '^(EndTime|Nodes|Users|Accounts)='"
        self.assertEqual(rows(lab, "muster " + times), rows(lab, times))

        # The day of the switch: both have gone on, and a limit and a right have been taken away.
        trial = lab.out("muster sbatch --parsable -H --wrap true")
        self.assertEqual(trial, "2000")
        lab.out("sacctmgr -i modify user user2 set MaxSubmitJobs=-1 AdminLevel=None; scancel -n stopped; "
                "scontrol delete ReservationName=daily; muster sacctmgr -i add user gone Account=bio AdminLevel=Admin; "
                "as-user user2 sbatch --wait -J late --wrap true; scontrol requeue 5; scontrol update JobId=5 StartTime=now")
        until(lambda: lab.out("sacct -anPX --name late -o State"), "COMPLETED")
        until(lambda: lab.out("sacct -DnPX -j 5 -o State"), "REQUEUED\nFAILED")
        said = lab.out("muster migrate --yes")
        self.assertIn("Loaded 3 jobs; 12 had been loaded before. The next job id is 2001.\nBrought 1 of those up to date.", said)
        for line in ("Its queue is empty", "daily is not in Slurm", "gone in the account bio is not in Slurm"):
            self.assertIn(line, said)
        self.assertEqual(lab.out("muster sacctmgr -nP show user gone format=Admin"), "None")
        lab.out("muster sacctmgr -i delete user gone")
        self.assert_alike(lab)
        self.assertEqual(order_of_shares(lab, "muster sshare"), ["user1 astro", "user2 bio", "root root"])
        until(lambda: order_of_shares(lab, "sshare"), order_of_shares(lab, "muster sshare"), patience=150)

    @in_lab(conf=CONF, driver="slurm")
    def test_a_job_that_was_held_while_it_ran_comes_by_either_way(self, lab):
        install_muster(lab)
        lab.out("sbatch --wrap 'srun true; until [ -e go ]; do sleep 0.1; done'")
        until(lambda: lab.out("sacct -nP -j 1.0 -o JobID,State"), lambda shown: "1.0|COMPLETED" in shown)
        lab.out("scontrol hold 1; scontrol requeue 1")
        until(lambda: lab.out("squeue -h -o %T"), "PENDING")
        # Slurm's node refuses a job that it has killed in the same second.
        lab.out("scontrol update JobId=1 ExcNodeList=n1")
        lab.out("touch go; scontrol release 1; scontrol update JobId=1 StartTime=now; sbatch -H --wrap true; scancel 2")
        query = "sacct -D -nP -j 1,2 -o JobID,State"
        until(lambda: lab.out(f"{query} -X"), "1|REQUEUED\n1|COMPLETED\n2|CANCELLED by 0")
        self.start_muster(lab)
        self.assertIn("Loaded 3 jobs.", lab.out("muster migrate --yes"))
        self.assertEqual(lab.out(f"muster {query}"), lab.out(query))
        manual = (Path(__file__).parents[2] / "docs/moving-from-slurm.md").read_text()
        saves = re.findall(r"(sacct -a -D .* --json) >", manual)
        self.assertEqual(len(saves), 2)
        for save in saves:
            self.assertIn("Loaded 0 jobs; 3 had been", lab.out(f"{save} | muster import-history -"))
        self.assertEqual(lab.out(f"muster {query}"), lab.out(query))

    @in_lab(conf=CONF, driver="slurm")
    def test_reservations_follow_slurms_though_each_needs_the_node_that_the_next_gives_up(self, lab):
        install_muster(lab)
        for name, node in {"a": "n1", "b": "n2", "c": "n3"}.items():
            lab.out(f"scontrol create reservation ReservationName={name} StartTime=now+1day Duration=60 Nodes={node} Users=user1")
        self.start_muster(lab)
        lab.out("muster migrate --yes")
        for name, node in {"c": "n4", "b": "n3", "a": "n2"}.items():
            lab.out(f"scontrol update ReservationName={name} Nodes={node}")
        self.assertIn("3 of 3 reservations are in place", lab.out("muster migrate --yes"))
        self.assertEqual(re.findall(r" Nodes=(\w+)", lab.out("muster scontrol -o show reservation")), ["n2", "n3", "n4"])
