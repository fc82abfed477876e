"""Site rules and the submit hook, through each front end."""

import re
import subprocess

from frame import ROOT, Case, in_lab, processes_with, until
from rest import Api, job, token

MANUAL = (ROOT / "docs/site-rules.md").read_text()
RULES = re.findall(r"```toml\n(.*?)```", MANUAL, re.DOTALL)[0]
HOOK = re.findall(r"```python\n(.*?)```", MANUAL, re.DOTALL)[0]
REST = "AuthAltTypes=auth/jwt"


def shown(lab, number, *keys):
    record = dict(word.split("=", 1) for word in lab.out(f"scontrol -o show job {number}").split() if "=" in word)
    return " ".join(record[key] for key in keys)


class Rules(Case):
    @in_lab(conf=REST)
    def test_the_manuals_five_rules_hold_for_sbatch_srun_rest_and_updates(self, lab):
        lab.add_to_configuration(RULES)
        api = Api(("127.0.0.1", 6820), token(lab, "username=user1"))
        user = lambda line: lab.run(f"as-user user1 {line}")
        post = lambda **fields: api.send("POST", "slurm/job/submit", job(lab, hold=True, **fields))[1]

        for line in ["sbatch --wrap true", "srun true", "sbatch -t 0 --wrap true", "sbatch --test-only --wrap true"]:
            self.assertIn("Job violates site policy: Give a time limit", lab.refusal(f"as-user user1 {line}"))
        self.assertIn("Give a time limit", post()["errors"][0]["description"])

        done = user("sbatch --parsable -H -t 5 --gpus=1 --wrap true")
        self.assertEqual(shown(lab, done.stdout.strip(), "Partition", "MinMemoryNode"), "gpu 2G")
        self.assertIn("rule gpu has set partition=gpu", done.stderr)
        self.assertIn("rule gpu-memory has set mem=2G", done.stderr)
        reply = post(time_limit=5, tres_per_job="gres/gpu=1")
        self.assertEqual(shown(lab, reply["job_id"], "Partition", "MinMemoryNode"), "gpu 2G")
        self.assertIn("partition=gpu", reply["warnings"][0]["description"])

        done = user("srun -t 600 -c4 --gpus=1 --mem=1G sh -c 'squeue -h -j $SLURM_JOB_ID -o \"%P %l %C %m\"'")
        self.assertEqual(done.stdout.strip(), "gpu 1:00:00 2 1G", done.stderr)
        self.assertIn("lowered the time limit from 10h to 1h and lowered the CPUs for each task from 4 to 2", done.stderr)

        self.assertIn("Ask the admin", lab.refusal("as-user user1 sbatch -t 5 -N4 --wrap true"))
        self.assertIn("Ask the admin", lab.refusal("as-user user1 srun -t 5 -N1-4 true"))
        self.assertIn("Ask the admin", post(time_limit=5, minimum_nodes=4)["errors"][0]["description"])
        lab.submit("-H -t 5 -N4 --wrap true", user="user2")

        plain = lab.submit("-H -t 5 --wrap true", user="user1")
        self.assertIn("Ask the admin", lab.refusal(f"as-user user1 scontrol update JobId={plain} NumNodes=4"))
        self.assertIn("Give a time", lab.refusal(f"as-user user1 scontrol update JobId={plain} TimeLimit=UNLIMITED"))
        self.assertIn("Ask the admin", api.refusal("POST", f"slurm/job/{plain}", {"minimum_nodes": 4})[2])
        self.assertIn("partition=gpu", user(f"scontrol update JobId={plain} Gres=gpu:1").stderr)
        _, reply = api.send("POST", f"slurm/job/{plain}", {"partition": "batch"})
        self.assertEqual((shown(lab, plain, "Partition"), len(reply["warnings"])), ("gpu", 1))
        lab.out(f"scontrol update JobId={plain} Partition=batch")
        self.assertEqual(shown(lab, plain, "Partition"), "batch")

    def test_a_rule_that_could_not_work_is_refused_with_its_line(self):
        shell = self.shell()
        for rule, cause in [
            ('when = { gpus = "many" }\nrefuse = "x"', "is not a count"),
            ('when = { time = 60 }\nrefuse = "x"', "is not a length of time"),
            ('when = { gpu = 1 }\nrefuse = "x"', "gpus"),
            ('when = { user = 7 }\nrefuse = "x"', "write a name"),
            ('when = { partition = "bacth" }\ncap = { nodes = 1 }', "there is no partition"),
            ('set = { partition = "none" }', "there is no partition"),
            ("when = { gpus = 1 }", "does nothing"),
            ('refuse = "x"\nset = { nodes = 1 }', "cannot be given with refuse"),
        ]:
            with self.subTest(rule):
                shell.write("muster.toml", f"[rules.r]\n{rule}\n")
                self.assertRegex(shell.refusal("MUSTER_CONF=muster.toml muster check"), rf"muster.toml:[123]\b.*{cause}")


class Amounts(Case):
    @in_lab()
    def test_each_way_of_asking_meets_the_same_rule(self, lab):
        lab.add_to_configuration("""[rules.defaults]
            when = { partition = "gpu" }
            default = { gres = "gpu:1", time = "1h" }
            [rules.one]
            when = { user = "user2" }
            set = { gres = "gpu:1" }
            cap = { mem = "2G", cpus_per_task = 2 }""")
        show = "sh -c 'squeue -h -j $SLURM_JOB_ID -o \"%D %l\"; echo $SLURM_GPUS_ON_NODE $SLURM_MEM_PER_CPU'"
        for user, options, expected in [("user1", "-t 0", "1 1:00:00 1 500"), ("user1", "--gpus=2", "1 1:00:00 2 500"),
                                        ("user2", "--gpus-per-node=2 -c4 --mem-per-cpu=1500", "1 1:00:00 1 1024")]:
            self.assertEqual(lab.out(f"as-user {user} srun -p gpu {options} {show}").split(), expected.split(), options)


class Hook(Case):
    @staticmethod
    def install(lab, text, timeout="60s"):
        hook = lab.write("hook", text, 0o755)
        lab.add_to_configuration(f'[jobs]\nsubmit_hook_timeout = "{timeout}"\n')
        lab.add_to_configuration(f'[hooks]\nsubmit = "{hook}"\n')

    @in_lab(conf=f"{REST}\nScronParameters=enable")
    def test_the_manuals_hook_sees_submissions_tables_and_updates(self, lab):
        self.install(lab, HOOK)
        api = Api(("127.0.0.1", 6820), token(lab, "username=user1"))
        lab.write("tab", "@yearly true\n")
        for line in ["sbatch --wrap true", "srun true", "sbatch --comment=P-1 : -n1 --comment= --wrap true", "scrontab tab"]:
            self.assertIn("Job violates site policy: Name your project", lab.refusal(f"as-user user1 {line}"))
        self.assertIn("Name your project", api.refusal("POST", "slurm/job/submit", job(lab))[2])

        done = lab.run("as-user user1 sbatch --parsable -H -J test-1 --comment=P-1 -t 5 --wrap true")
        self.assertEqual(shown(lab, done.stdout.strip(), "Partition"), "debug")
        self.assertIn("the site has set partition=debug", done.stderr)

        plain = lab.submit("-H --comment=P-1 -t 5 --array=1-3 --wrap true", user="user1")
        self.assertIn("Name your project", lab.refusal(f"as-user user1 scontrol update JobId={plain} Comment=none"))
        self.assertIn("partition=debug", lab.run(f"as-user user1 scontrol update JobId={plain} JobName=test-2").stderr)
        self.assertEqual(shown(lab, plain, "Partition", "JobName"), "debug test-2")
        lab.out(f"scontrol update JobId={plain} Comment=none")

    @in_lab()
    def test_neither_a_rule_nor_another_job_leads_a_job_past_the_hook(self, lab):
        self.install(lab, """#!/bin/sh
            jq -c 'select(.partition == "gpu" and .comment != "granted") | {refuse: "Not granted."}'""")
        lab.add_to_configuration(RULES)
        self.assertIn("Not granted", lab.refusal("as-user user1 sbatch -t 5 --gpus=1 --wrap true"))
        jobs = [lab.submit(f"-H -t 5 --comment={comment} --wrap true", "user1") for comment in ["granted", "other"]]
        self.assertIn("Not granted", lab.refusal(f"as-user user1 scontrol update JobId={','.join(jobs)} Partition=gpu"))

    @in_lab()
    def test_a_hook_that_hangs_or_prints_nonsense_refuses_that_job_and_holds_up_nobody_else(self, lab):
        self.install(lab, """#!/bin/bash
            case $(jq -r .name) in
              hang) echo >>"${0%/*}/hanging"; MARK=of-the-hung-hook sleep 600 ;;
              words) echo accepted ;;
              list) echo '[]' ;;
              unknown) echo '{"set": {"colour": 1}}' ;;
              endless) yes ;;
              fail) exit 1 ;;
            esac""", timeout="8s")
        for name in ["words", "list", "unknown", "endless", "fail"]:
            self.assertIn("has failed; tell an administrator", lab.refusal(f"sbatch -J {name} --wrap true"))
        self.assertIn("unknown field `colour`", lab.out("cat $LAB_DIR/log/*"))

        line = "as-user user1 sbatch -J hang --wrap true"
        hung = [subprocess.Popen(line.split(), cwd=lab.folder, stderr=subprocess.PIPE, text=True) for _ in range(4)]
        until(lambda: lab.read("hanging"), "\n" * 4)
        other = lab.submit("-H --wrap true", user="user2")
        self.assertEqual(lab.out("as-user user1 squeue -h -o %i"), other)
        self.assertEqual([process.poll() for process in hung], [None] * 4)
        for process in hung:
            self.assertIn("has failed", process.communicate()[1])
        until(lambda: processes_with("MARK=of-the-hung-hook"), [])
        self.assertEqual(lab.out("squeue -h -t all -o %i"), other)
