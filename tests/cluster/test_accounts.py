"""Coordinators, associations by partition, minimums, reservations for groups, and dumps."""

from frame import Case, in_lab, until

ENFORCED = "AccountingStorageEnforce=associations,limits,qos"


def admin(lab, *lines):
    for line in lines:
        lab.out(f"sacctmgr -i {line}")


def reason(lab, job):
    return lab.out(f"squeue -h -j {job} -o %r")


def restart(lab):
    lab.out("daemon kill login; daemon start login")


class Coordinators(Case):
    @in_lab(conf=ENFORCED)
    def test_a_coordinator_manages_what_is_below_their_account_and_nothing_else(self, lab):
        admin(lab, "add qos high", "add account phys MaxJobs=5", "add account bio", "add user user1 Account=phys",
              "add coordinator Account=phys Names=user1")
        restart(lab)
        for line in ["add account astro Parent=phys", "add user user2 Account=astro", "modify user user2 set MaxJobs=2"]:
            lab.out(f"as-user user1 sacctmgr -i {line}")
        before = lab.out("sacctmgr dump lab file=/dev/stdout")
        for line in ["modify account phys set MaxJobs=9", "modify user user2 set MaxJobs=6", "modify user user2 set QOS+=high",
                     "add user user2 Account=bio", "modify account astro set Parent=bio", "modify account bio set Parent=phys",
                     "add qos mine", "modify user user1 set AdminLevel=Operator", "modify account astro set RawUsage=0",
                     "modify user user2 set DefaultQOS=high", "add coordinator Account=bio Names=user1", "delete account bio", "add account top"]:
            self.assertIn("denied", lab.refusal(f"as-user user1 sacctmgr -i {line}"), line)
        self.assertEqual(lab.out("sacctmgr dump lab file=/dev/stdout"), before)

        admin(lab, "add user user2 Account=bio")
        inside, outside = (lab.submit(f"-H -A {account} --wrap true", "user2") for account in ["astro", "bio"])
        lab.out(f"as-user user1 scontrol update JobId={inside} Comment=seen")
        for line in [f"scancel {outside}", f"scontrol write batch_script {inside} -", f"scontrol update JobId={inside} StdOut=/tmp/x",
                     f"scontrol update JobId={inside} Priority=999999", f"scontrol update JobId={inside} Account=bio"]:
            self.assertRegex(lab.refusal(f"as-user user1 {line}"), "(?i)denied|permission", line)
        lab.out(f"as-user user1 scancel {inside}")
        self.assertEqual([lab.state(inside), lab.state(outside)], ["CANCELLED", "PENDING"])

        admin(lab, "delete coordinator Account=phys Names=user1")
        self.assertIn("denied", lab.refusal("as-user user1 sacctmgr -i modify user user2 set MaxJobs=1"))


class Partitions(Case):
    @in_lab(conf=ENFORCED)
    def test_an_association_for_a_partition_has_its_own_limits_and_counts_its_own_jobs(self, lab):
        admin(lab, "add account phys", "add user user1 Account=phys Partition=debug MaxJobs=1")
        self.assertIn("debug", lab.refusal("as-user user1 sbatch -p batch --wrap true"))
        array = lab.submit("-p debug -t 5 -a 1-2 --wrap 'sleep 600'", "user1")
        until(lambda: reason(lab, f"{array}_2"), "AssocMaxJobsLimit")
        self.assertIn("account", lab.refusal(f"as-user user1 scontrol update JobId={array}_2 Partition=batch"))

        admin(lab, "add user user1 Account=phys MaxJobs=1")
        either = lab.submit("-p debug,batch -t 5 --wrap 'sleep 600'", "user1")
        until(lambda: lab.out(f"squeue -h -j {either} -o '%T %P'"), "RUNNING batch")
        in_gpu = lab.submit("-p gpu --wrap true", "user1")
        restart(lab)
        until(lambda: [reason(lab, job) for job in [f"{array}_2", in_gpu]], ["AssocMaxJobsLimit"] * 2)
        lab.out(f"scancel {either}")
        lab.await_state(in_gpu, "COMPLETED")
        self.assertEqual(lab.state(f"{array}_2"), "PENDING")


class Lists(Case):
    @in_lab(conf="PartitionName=closed Nodes=n1 DenyAccounts=phys\nPartitionName=own Nodes=n1 AllowAccounts=phys\nPartitionName=top Nodes=n1 AllowAccounts=root")
    def test_an_account_in_a_list_stands_for_those_below_it(self, lab):
        admin(lab, "add account phys", "add account astro Parent=phys", "add user user1 Account=astro")
        lab.add_to_configuration('[rules.short]\nwhen = { account = "phys", time = ">2h" }\nrefuse = "Too long."\n')
        lab.out("as-user user1 srun -p own -t 5 true")
        for options, words in [("-p closed -t 5", "closed to"), ("-p top -t 5", "closed to"), ("-t 180", "Too long")]:
            self.assertIn(words, lab.refusal(f"as-user user1 srun {options} true"))
        self.assertIn("add user1 to account phys", lab.refusal("sacctmgr -i modify user user1 set DefaultAccount=phys"))
        self.assertIn("MaxSubmitJobs=0", lab.refusal("sacctmgr -i modify user user1 set QOS-=normal"))


class Minimums(Case):
    @in_lab(conf=ENFORCED)
    def test_a_job_below_its_qos_minimum_waits_or_is_refused(self, lab):
        admin(lab, "add qos gpus MinTRESPerJob=gres/gpu=1", "add account ml QOS=gpus", "add user user1 Account=ml")
        small = lab.submit("--wrap true", "user1")
        until(lambda: reason(lab, small), "QOSMinGRES")
        self.assertIn("at least 1 GPU", lab.out(f"muster why {small}"))
        lab.out(f"as-user user1 scontrol update JobId={small} Gres=gpu:1")
        lab.await_state(small, "COMPLETED")
        admin(lab, "modify qos gpus set Flags=DenyOnLimit")
        self.assertIn("QOSMinGRES", lab.refusal("as-user user1 srun true"))
        lab.out("as-user user1 srun --gpus=1 true")


class Groups(Case):
    @in_lab()
    def test_a_reservation_for_a_group_takes_its_members_alone(self, lab):
        lab.out("scontrol create reservation Name=class StartTime=now Duration=120 Nodes=n4 Groups=user1")
        restart(lab)
        self.assertIn("Groups=user1 ", lab.out("scontrol -o show reservation class"))
        self.assertEqual(lab.out("as-user user1 srun --reservation=class -t 5 hostname"), "n4")
        self.assertIn("reservation", lab.refusal("as-user user2 sbatch --reservation=class -t 5 --wrap true"))
        plain = lab.submit("-H -t 5 --wrap true", "user2")
        self.assertIn("reservation", lab.refusal(f"as-user user2 scontrol update JobId={plain} Reservation=class"))
        lab.out("scontrol update Reservation=class Groups+=staff2")
        self.assertEqual(lab.out("as-user user2 srun --reservation=class -t 5 hostname"), "n4")
        self.assertIn("nobodys", lab.refusal("scontrol update Reservation=class Groups=nobodys"))
        self.assertIn("mutually exclusive", lab.refusal("scontrol update Reservation=class Users=user1"))


class Dumps(Case):
    def test_a_new_cluster_that_loads_a_dump_has_the_same_accounts(self):
        old, new = self.up("--nodes 1"), self.up("--nodes 1")
        admin(old, "add qos low UsageFactor=0.5 Flags=NoDecay,DenyOnLimit GrpTRESMins=cpu=9 MinTRESPerJob=cpu=2",
              "add qos high Priority=5 Preempt=low GraceTime=30 MaxTRESPerUser=gres/gpu:a100=2,mem=3G MaxJobsPerUser=4",
              "add account a Description=$'it\\'s: \"two\"\\nlines' Organization=' x|y' QOS=low,high DefaultQOS=low",
              "add account b Parent=a Fairshare=parent MaxWall=1-2", "add user daemon Account=b Partition=batch MaxSubmit=3",
              "add user daemon Account=a", "modify user daemon set AdminLevel=Operator", "add coordinator Account=b Names=daemon",
              "modify account root set GrpJobs=100")
        listing = "for what in assoc qos 'user WithCoord' account; do sacctmgr -nP show $what; done"
        old.out("sacctmgr dump file=site.cfg")
        for _ in range(2):
            new.out(f"sacctmgr -i load {old.folder}/site.cfg")
            self.assertEqual(new.out(listing), old.out(listing))
            self.assertEqual(new.out("sacctmgr dump file=/dev/stdout"), old.read("site.cfg").strip())
