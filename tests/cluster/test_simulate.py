"""`muster simulate`, from each kind of workload."""

import gzip

from frame import Case, in_lab, until

# Submit time, run time, width and requested time. The short third job fits before the wide second one can start.
JOBS = [(0, 1000, 3, 1000), (10, 100, 4, 100), (20, 50, 1, 60), (30, 0, 1, 60)]
SWF = "; MaxProcs: 4\n" + "".join(f"1 {at} 0 {run} {width} -1 -1 {width} {limit} -1 1 7 1 -1 -1 -1 -1 -1\n" for at, run, width, limit in JOBS)

SACCT = """JobID|User|Partition|Submit|Start|End|Timelimit|NCPUS|NNodes|ReqTRES
1|ann|gone|2030-01-01T00:00:00|2030-01-01T05:00:00|2030-01-01T06:00:00|02:00:00|2|1|cpu=2,gres/gpu=1,mem=1.50G,node=1
1.batch|||2030-01-01T05:00:00|2030-01-01T05:00:00|2030-01-01T06:00:00||2|1|
2|<b>|p|2030-01-01T00:10:00|2030-01-01T06:00:00|2030-01-01T06:30:00|UNLIMITED|1|1|cpu=1,gres/gpu=1,mem=1G,node=1
3|ann|p|2030-01-01T00:20:00|None|2030-01-01T00:21:00|10:00|1|1|
"""

CONFIG = """cluster = "c"
controller = "head"
[groups.g]
nodes = "n1"
cpus = 4
memory = "8G"
gres = [{{ name = "gpu", count = {gpus} }}]
[partitions.p]
groups = ["g"]
default = true
"""


class Simulate(Case):
    def test_a_trace_plain_or_packed(self):
        shell = self.shell()
        shell.write("log.swf", SWF)
        (shell.folder / "log.gz").write_bytes(gzip.compress(SWF.replace("\n", "\r\n").encode()))
        easy = shell.json("muster simulate --swf log.swf --cpus 4 --policy easy --json")
        self.assertEqual([easy[key] for key in ["jobs", "dropped", "mean_wait", "max_wait"]], [3, 1, 330, 990])
        self.assertAlmostEqual(easy["mean_bounded_slowdown"], (1 + 10.9 + 1) / 3)
        fcfs, again = shell.json("muster simulate --swf log.gz --policy FCFS,easy --json")["runs"]
        self.assertEqual((fcfs["max_wait"], again), (1080, easy))

    def test_traces_as_windows_saves_them(self):
        shell = self.shell()
        shell.write("c.toml", CONFIG.format(gpus=1))
        for option, text in [("--swf", SWF), ("--sacct", SACCT)]:
            line = f"muster simulate {option} trace --config c.toml --json"
            shell.write("trace", text)
            clean = shell.json(line)
            for encoding in ["utf-8", "utf-16-le", "utf-16-be"]:
                (shell.folder / "trace").write_bytes(("\ufeff" + text.replace("\n", "\r\n")).encode(encoding))
                with self.subTest(option=option, encoding=encoding):
                    run = shell.json(line)
                    self.assertEqual([run[key] for key in ["jobs", "dropped", "max_wait"]],
                                     [clean[key] for key in ["jobs", "dropped", "max_wait"]])

    def test_slurms_history_on_two_configurations(self):
        shell = self.shell()
        shell.write("jobs.txt", SACCT)
        for gpus in [1, 2]:
            shell.write(f"{gpus}.toml", CONFIG.format(gpus=gpus))
        runs = shell.json("muster simulate --sacct jobs.txt --config 1.toml --config 2.toml --json --html plots.html")["runs"]
        self.assertEqual([(run["config"], run["jobs"], run["dropped"], run["max_wait"]) for run in runs], [("1.toml", 2, 1, 3000), ("2.toml", 2, 1, 0)])
        self.assertIn("mean wait of &lt;b&gt;", shell.read("plots.html"))
        self.assertEqual(shell.read("plots.html").count("<polyline"), 8)

    def test_nodes_that_fail(self):
        shell = self.shell()
        shell.write("c.toml", CONFIG.format(gpus=1).replace('"n1"', '"n[1-3]"\ntopology = "leaf"'))
        shell.write("log.swf", "1 0 0 864000 8 -1 -1 8 900000 -1 1 7 1 -1 -1 -1 -1 -1\n")
        line = "muster simulate --swf log.swf --config c.toml"
        self.assertRegex(shell.out(f"{line} --node-mtbf 2d --checkpoint-every 1h"),
                         r"(?s)useful share +6\d\.\d%.*gangs started again +[1-9].*leaf switches of a gang +1\.00")
        self.assertIn("give a time from 1h to", shell.refusal(f"{line} --node-mtbf 1s"))
        self.assertIn("--node-mtbf", shell.refusal(f"{line} --repair-time 1h"))

    def test_the_clusters_own_history(self):
        cluster = self.up("--nodes 2 --cpus 2")
        cluster.out("sbatch -W -N2 --wrap true; sbatch -H --wrap true")
        run = cluster.json("muster simulate --history --policy responsive --json")
        self.assertEqual((run["jobs"], run["dropped"], run["shares"][0]["name"]), (1, 1, cluster.out("id -un")))

    def test_a_job_of_an_account_that_its_user_has_left_is_replayed(self):
        cluster = self.up("--nodes 1")
        cluster.out("sacctmgr -i add account old,new; sacctmgr -i add user $(id -un) Account=new,old; srun -A old true")
        until(lambda: cluster.out("squeue -h"), "")
        cluster.out("sacctmgr -i delete user $(id -un) Account=old")
        self.assertEqual(cluster.json("muster simulate --history --policy deep --json")["jobs"], 1)

    @in_lab()
    def test_a_job_of_a_qos_that_its_user_has_lost_is_replayed(self, lab):
        lab.out("sacctmgr -i add qos high; sacctmgr -i add account lab; sacctmgr -i add user user1 Account=lab QOS=normal,high; "
                "as-user user1 srun --qos=high true")
        until(lambda: lab.out("squeue -h"), "")
        lab.out("sacctmgr -i modify user user1 set QOS=normal")
        self.assertEqual(lab.json("muster simulate --history --policy deep --json")["jobs"], 1)

    def test_bad_input_is_named(self):
        shell = self.shell()
        shell.write("words.swf", "; a comment\nnot a record\n")
        shell.write("sizeless.swf", SWF.split("\n", 1)[1])
        shell.write("cr.txt", SACCT.replace("\n", "\r"))
        (shell.folder / "cut.gz").write_bytes(gzip.compress(SWF.encode())[:-12])
        for options, cause in [("--swf words.swf --cpus 4", "words.swf: line 2"), ("--swf sizeless.swf", "--cpus N"),
                               ("--swf cut.gz", "cut.gz: line"), ("--swf /dev/null --cpus 4", "no job to replay"),
                               ("--swf /dev/zero --cpus 4", "too long"), ("--sacct words.swf --cpus 4", "no column submit"),
                               ("--sacct cr.txt --cpus 4", "end with CR alone")]:
            with self.subTest(options):
                self.assertIn(cause, shell.refusal(f"muster simulate {options}"))
