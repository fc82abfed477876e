"""`muster import-history`. What needs a running Slurm is in live_slurm.py."""

import gzip
import itertools
import time

from frame import Case, in_lab, until
from sacct_json import START, document, exit_code, job, step

ALL = "sacct -a -nP -S 1970-01-02"
DAY = 86_400


def varied(old):
    named = [step(11, name, old=old) for name in (0, "extern", "batch")]
    failed = step(11, 1, state="FAILED", nodes="gone3", old=old, rss=5 << 20, gpu=1)
    return [
        job(10, old=old, name="a|b\nc", comment={"job": "x\ny"}),
        job(11, "departed", "FAILED", code=3, old=old, nodes="gone[1-3]", steps=[*named, failed],
            held={"cpu": 7, "mem": 3000, "node": 3, "gpu": 4, "a100": 4, "billing": 20}),
        job(12, "other", "PENDING,REQUEUED", old=old),
        job(12, "other", "CANCELLED", START + 200, signal=15, old=old, restarts=1, kill_request_user="root"),
        job(15, array=(13, 1), old=old),
        job(13, state="CANCELLED", nodes="None assigned", array=(13, None), waiting="0x1C", old=old),
        job(16, het=(16, 0), old=old),
        job(17, state="BOOT_FAIL", het=(16, 1), old=old, steps=[]),
        job(19, state="RUNNING", old=old),
    ]


def load(cluster, jobs):
    cluster.write("jobs.json", document(jobs))
    return cluster.out("muster import-history jobs.json")


def usage(cluster):
    rows = [line.split("|") for line in cluster.out("sshare -a -nP -o User,RawUsage").splitlines()]
    return {user: int(used) for user, used in rows if user}


class History(Case):
    def test_both_forms_give_slurms_rows_once_and_the_ids_go_on(self):
        for old in (False, True):
            cluster = self.up("--nodes 1")
            self.assertEqual(load(cluster, varied(old)),
                             "Loaded 8 jobs. The next job id is 20.\n1 job had not ended. Load those once they have.")
            self.assertIn("Loaded 0 jobs; 8 had been loaded before", load(cluster, varied(old)))
            cluster.kill_controller()
            self.assertEqual(cluster.out(f"{ALL} -D -X -o JobID,User,State,ExitCode,Elapsed,NodeList,Restarts").splitlines(), [
                "10|root|COMPLETED|0:0|00:01:40|n1|0", "11|departed|FAILED|3:0|00:01:40|gone[1-3]|0",
                "12|other|REQUEUED|0:0|00:01:40|n1|0", "12|other|CANCELLED by 0|0:15|00:01:40|n1|1",
                "13_1|root|COMPLETED|0:0|00:01:40|n1|0", "13_[2-4]|root|CANCELLED|0:0|00:00:00|None assigned|0",
                "16+0|root|COMPLETED|0:0|00:01:40|n1|0", "16+1|root|NODE_FAIL|0:0|00:01:40|n1|0"])
            self.assertEqual(cluster.out("sacct -nP -j 11 -o JobID,State,AllocTRES,MaxRSS,MaxRSSNode,TotalCPU").splitlines(), [
                "11|FAILED|billing=20,cpu=7,gres/gpu=4,mem=3000M,node=3|||00:28.000",
                "11.batch|COMPLETED|cpu=1,mem=100M,node=1|||00:07.000", "11.extern|COMPLETED|cpu=1,mem=100M,node=1|||00:07.000",
                "11.0|COMPLETED|cpu=1,mem=100M,node=1|||00:07.000",
                "11.1|FAILED|cpu=1,gres/gpu=1,mem=100M,node=1|5M|gone3|00:07.000"])
            shown = cluster.json("sacct -j 10 --json")["jobs"][0]
            self.assertEqual((shown["name"], shown["comment"]["job"]), ("a|b\nc", "x\ny"))
            self.assertEqual(cluster.out(f"sacct -nPX -S 1970-01-02 -u departed -o JobID; {ALL} -X -N gone2 -o JobID"), "11\n11")
            report = cluster.out("sreport -nP -t seconds cluster UserUtilizationByAccount Start=2023-01-01 End=2024-01-01 "
                                 "format=Login,Used")
            self.assertEqual(sorted(report.splitlines()), ["departed|700", "other|200", "root|400"])
            self.assertEqual(list(cluster.node_states()), ["n1"])
            self.assertEqual(cluster.submit("-d afterok:10 --wrap true"), "20")
            cluster.await_state(20, "COMPLETED")

    def test_usage_has_faded_by_its_age_and_counts_once(self):
        cluster = self.up("--nodes 1")
        cluster.out("sacctmgr -i add account lab; sacctmgr -i add user ann,bob,cy Account=lab; "
                    "sacctmgr -i add qos dear UsageFactor=3")
        now = int(time.time())
        jobs = [job(1, "ann", start=now - 1000, seconds=1000, held={"billing": 10}),
                job(2, "bob", start=now - 7 * DAY - 1000, seconds=1000, held={"billing": 10}),
                job(3, "cy", start=now - 1000, seconds=1000, held={"cpu": 2}, account="LAB", qos="Dear")]
        for _ in range(2):
            load(cluster, jobs)
            cluster.kill_controller()
            for user, expected in {"ann": 10_000, "bob": 5000, "cy": 6000}.items():
                self.assertAlmostEqual(usage(cluster)[user], expected, delta=expected / 200)

    @in_lab()
    def test_a_user_who_gets_a_uid_after_the_load_gets_their_jobs_by_a_second_one(self, lab):
        lab.out("sacctmgr -i add account lab; sacctmgr -i add user late Account=lab")
        start = int(time.time()) - 1000
        jobs = [job(1, "late", "NODE_FAIL", start, old=True), job(1, "late", start=start + 200, old=True), job(2, "gone", old=True)]
        rows = f"{ALL} -D -o JobID,User,State,Restarts,AllocTRES,TotalCPU"
        load(lab, jobs)
        before, used = lab.out(rows), usage(lab)["late"]
        lab.out("echo 'late:*:4999:4999::/:/bin/sh' >>/etc/passwd")
        self.assertIn("Brought 2 of those up to date", load(lab, jobs))
        self.assertNotIn("up to date", load(lab, jobs))
        self.assertEqual(lab.out("sacct -nPX -D -S 1970-01-02 -u late -o UID"), "4999\n4999")
        self.assertEqual(lab.out(rows), before)
        self.assertAlmostEqual(usage(lab)["late"], used, delta=2)

    def test_a_record_that_slurm_has_rewritten_replaces_the_earlier_one(self):
        cluster = self.up("--nodes 1")
        start = int(time.time()) - 1000
        first = [job(1, start=start), job(2, state="FAILED", start=start, old=True)]
        later = [job(1, state="REQUEUED", start=start, seconds=150), job(2, state="FAILED", start=start, code=3)]
        rows = f"{ALL} -D -X -o JobID,State,ExitCode,ElapsedRaw"
        cluster.write("jobs.json", document(first))
        self.assertIn("1 job FAILED with no exit code", cluster.run("muster import-history jobs.json").stderr)
        used = usage(cluster)["root"]
        self.assertIn("Brought 2 of those up to date", load(cluster, later))
        self.assertNotIn("up to date", load(cluster, first))
        self.assertEqual(cluster.out(rows).split(), ["1|REQUEUED|0:0|150", "2|FAILED|3:0|100"])
        self.assertAlmostEqual(usage(cluster)["root"], used, delta=2)

    def test_a_second_load_adds_steps_and_their_exit_codes_and_takes_none_away(self):
        cluster = self.up("--nodes 1")

        def with_steps(count, code):
            steps = [step(1, number, state="FAILED", nodes="gone[1-900]", code=code, node=900) for number in range(count)]
            return [job(1, state="CANCELLED", signal=15, steps=steps, derived_exit_code=exit_code(code, 0, False))]

        for count, code, is_better, expected in [(2, 0, False, ["0:0"] * 2), (12, 0, True, ["0:0"] * 12), (12, 3, True, ["3:0"] * 12),
                                                 (12, 0, False, ["3:0"] * 12), (11, 4, False, ["3:0"] * 12), (12, 4, False, ["3:0"] * 12)]:
            self.assertEqual("up to date" in load(cluster, with_steps(count, code)), is_better)
            self.assertEqual(cluster.out("sacct -nP -j 1 -o ExitCode").split()[1:], expected)

    def test_the_clusters_own_jobs_are_not_loaded_into_it(self):
        cluster = self.up("--nodes 1")
        cluster.out("sbatch --wait -a 1-2 --wrap true")
        until(lambda: cluster.out("squeue -h"), "")
        said = cluster.out("sacct -a -D --json | muster import-history - 2>&1")
        self.assertIn("2 jobs left out, for being this cluster's own", said)
        self.assertEqual(cluster.out(f"{ALL} -D -X -o JobID").split(), ["1_1", "1_2"])

    def test_no_job_can_wait_for_one_that_may_go_on_in_slurm(self):
        cluster = self.up("--nodes 1")
        load(cluster, [job(11, array=(10, 1)), job(10, state="RUNNING", array=(10, 2)), job(20, het=(20, 0)),
                       job(21, state="RUNNING", het=(20, 1)), job(30, state="REQUEUED"), job(31, state="NODE_FAIL", array=(32, 1))])
        for target in ("10", "20", "30", "32_1"):
            self.assertIn("more of it may still run", cluster.refusal(f"sbatch -d afterany:{target} --wrap true"))
        self.assertIn("no such job", cluster.refusal("sbatch -d afterany:10_2 --wrap true"))
        cluster.out("sbatch --wait -d afterok:10_1:11 --wrap true")

    def test_an_id_that_was_used_again_is_no_restart(self):
        cluster = self.up("--nodes 1")
        load(cluster, [job(1, start=START + at * 1000, state=state, old=True)
                       for at, state in enumerate(["REQUEUED", "COMPLETED", "NODE_FAIL", "FAILED"])])
        self.assertEqual(cluster.out(f"{ALL} -D -X -o Restarts").split(), ["0", "1", "0", "1"])

    def test_a_job_is_not_hidden_by_a_later_one_with_its_id_that_was_not_asked_for(self):
        cluster = self.up("--nodes 1")
        load(cluster, [job(1, "ann", account="old"), job(1, "bob", start=START + 1000), job(2, "cy")])
        for options, users in {"-a": "bob cy", "-u ann": "ann", "-u ann,cy": "ann cy", "-u ann,bob": "bob", "-a -A old": "ann"}.items():
            self.assertEqual(cluster.out(f"sacct -nPX -S 1970-01-02 -o User {options}").split(), users.split(), options)

    def test_a_step_whose_nodes_cannot_be_read_is_named_and_loaded_without_them(self):
        cluster = self.up("--nodes 1")
        steps = [step(1, number, nodes="n[2-" if number in (1, 10) else "gone[1-900]", node=900) for number in range(12)]
        cluster.write("jobs.json", document([job(1, steps=steps)]))
        said = cluster.out("muster import-history jobs.json 2>&1")
        for number in (1, 10):
            self.assertIn(f"job 1: the nodes of step {number} are left out", said)
        self.assertEqual(cluster.out("sacct -nP -j 1 -o JobID,NNodes").split()[1:],
                         [f"1.{number}|{0 if number in (1, 10) else 900}" for number in range(12)])
        self.assertNotIn("up to date", cluster.out("muster import-history jobs.json"))

    def test_names_that_are_no_ones_are_not_taken_for_nodes_or_owners(self):
        cluster = self.up("--nodes 1")
        cluster.write("jobs.json", document([
            job(1, "", steps=[step(1, 0, nodes="None assigned")]), job(2, state="CANCELLED", kill_request_user="other")]))
        self.assertIn("no uid for unknown, so", cluster.run("muster import-history jobs.json").stderr)
        self.assertEqual(cluster.out("sacct -nP -j 1 -o User,NodeList").splitlines(), ["unknown|n1", "|"])

    def test_accounts_and_qos_that_the_cluster_lacks_are_named(self):
        cluster = self.up("--nodes 1")
        cluster.out("sacctmgr -i add account lab")
        cluster.write("jobs.json", document([job(1, account="Lab", qos="Normal")]))
        self.assertNotIn("this cluster has no", cluster.out("muster import-history jobs.json 2>&1"))
        self.assertEqual(cluster.out(f"{ALL} -X -A lab -o JobID,Account,QOS"), "1|lab|normal")
        cluster.write("jobs.json", document([job(2), job(3, account="gone", qos="dear"), job(4, account="closed")]))
        said = cluster.out("muster import-history jobs.json 2>&1")
        self.assertIn("no account closed, gone, so", said)
        self.assertIn("no QOS dear, so", said)

    def test_a_job_of_the_clusters_own_is_not_hidden_by_one_with_its_id(self):
        cluster = self.up(config='[groups.n]\nnodes = "n1"\n[partitions.batch]\ngroups = ["n"]\ndefault = true\n'
                                 '[jobs]\nkeep_ended = "1s"\n')
        own = cluster.submit("-H -J own --wrap true")
        clashing = [job(1, state="FAILED", code=1, restarts=2), job(2, state="FAILED", code=1, array=(1, 4))]
        cluster.write("jobs.json", document(clashing))
        self.assertIn("2 jobs with the id of one of this cluster's own", cluster.run("muster import-history jobs.json").stderr)
        cluster.out(f"scontrol release {own}")
        until(lambda: cluster.out("squeue -h -t all"), "")
        self.assertEqual(cluster.out("sacct -nPX -j 1 -o JobName,State"), "own|COMPLETED")
        self.assertEqual(len(cluster.out("sacct -nPX -D -j 1").splitlines()), 3)
        cluster.out("sbatch --wait -d afterok:1 --wrap true")

    def test_the_attempt_that_ended_last_counts_in_whatever_order_they_came(self):
        cluster = self.up("--nodes 1")
        load(cluster, [job(1, start=START + 1000, old=True), job(2, state="FAILED", code=1, restarts=3)])
        load(cluster, [job(1, state="NODE_FAIL", old=True), job(2, start=START + 1000)])
        self.assertEqual(cluster.out("sacct -nPX -j 1,2 -o State"), "COMPLETED\nCOMPLETED")
        self.assertEqual(cluster.out("sacct -nPX -D -j 1 -o State"), "NODE_FAIL\nCOMPLETED")
        cluster.out("sbatch --wait -d afterok:1:2 --wrap true")
        states = ["NODE_FAIL", "PREEMPTED", "REQUEUED", "COMPLETED"]
        for number, order in enumerate(itertools.permutations(range(4)), 100):
            load(cluster, [job(number, state=states[at], start=START + at, seconds=1) for at in order])
            self.assertEqual(cluster.out(f"sacct -nPX -D -j {number} -o State").split(), states)

    def test_a_job_with_more_steps_than_a_batch_has_them_all(self):
        cluster = self.up("--nodes 1")
        jobs = [job(1), job(2, steps=[step(2, number) for number in range(9000)]), *(job(number) for number in range(3, 1200))]
        self.assertIn("Loaded 1199 jobs.", load(cluster, jobs))
        self.assertIn("Loaded 0 jobs; 1199 had", load(cluster, jobs))
        self.assertEqual(len(cluster.out(ALL).splitlines()), 2 * 1198 + 9001)

    def test_a_node_that_history_names_can_be_added_later(self):
        config = '[groups.n]\nnodes = "n1"\n[partitions.batch]\ngroups = ["n"]\ndefault = true\n'
        cluster = self.up(config=config)
        load(cluster, [job(1, nodes="n2")])
        cluster.stop()
        cluster = self.up(config=config.replace('"n1"', '"n[1-2]"'), folder=cluster.folder)
        cluster.out("srun -w n2 true")
        self.assertEqual(cluster.out(f"{ALL} -X -N n2 -o JobID"), "1\n2")

    def test_imported_jobs_are_purged_and_archived_as_others_are(self):
        cluster = self.up("--nodes 1")
        load(cluster, [job(1), job(2, start=int(time.time()) - 200)])
        archive = cluster.folder / "archive"
        archive.mkdir()
        cluster.reconfigure(lambda text: text + f'\n[accounting]\nkeep_history = "30d"\narchive_dir = "{archive}"\n')
        until(lambda: cluster.out(f"{ALL} -o JobID"), "2\n2.batch")
        self.assertIn("1 job left out, for being older", cluster.run("muster import-history jobs.json").stderr)
        self.assertEqual(len("".join(path.read_text() for path in archive.glob("*jobs*")).splitlines()), 1)

    def test_files_as_they_are_saved_and_sent(self):
        cluster = self.up("--nodes 1")
        forms = {"bom": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"), "wide": lambda text: text.encode("utf-16"),
                 "packed": lambda text: gzip.compress(text.encode()), "twice": lambda text: (text + "\n" + text).encode()}
        for number, (name, save) in enumerate(forms.items(), 1):
            (cluster.folder / name).write_bytes(save(document([job(number, name="é")])))
            self.assertIn("Loaded 1 job", cluster.out(f"muster import-history {name}"))
        self.assertIn("The next job id is 6", cluster.out("muster import-history -", stdin=document([job(5, name="é")])))
        self.assertEqual(cluster.out(f"{ALL} -X -o JobName").split(), ["é"] * 5)

    def test_bad_input_is_named_and_the_rest_is_kept(self):
        cluster = self.up("--nodes 1")
        for text, cause in [("", "no list of jobs"), ("JobID|State\n", "line 1: expected `{`"),
                            ('{"jobs": [\n{"job_id": 900}]}', "line 2: missing field `time`"),
                            ('{"errors": [{"error": "no database"}], "jobs": []}', "no database")]:
            cluster.write("bad.json", text)
            self.assertIn(cause, cluster.refusal("muster import-history bad.json"))
        cluster.write("bad.json", document([job(1), job(2)])[:-400])
        self.assertIn("breaks off", cluster.refusal("muster import-history bad.json"))
        cluster.write("bad.json", document([job(1), job(7, cluster="elsewhere")]))
        self.assertIn("lab and elsewhere", cluster.refusal("muster import-history bad.json"))
        odd = [job(3, nodes="n[2-"), job(4, name="x" * 5000), job(5, constraints="a&&("), job(6, account="y" * 5000),
               job(8, state="MISLAID"), job(9, start=int(time.time()) + DAY), job(10, state="completed", array=(3_999_999_999, 1)),
               job(3_999_999_998, state="MISLAID")]
        cluster.write("odd.json", document(odd))
        said = cluster.refusal("muster import-history odd.json")
        for remark in ("left out: job 3", "cut to 4096", "job 5: its constraint", "left out: job 6", "no state \"MISLAID",
                       "job 9: it ends in the future", "5 jobs could not be"):
            self.assertIn(remark, said)
        self.assertEqual(cluster.out(f"{ALL} -X -o JobID"), "1\n4\n5\n3999999999_1")
        self.assertEqual(cluster.submit("-H --wrap true"), "11")
