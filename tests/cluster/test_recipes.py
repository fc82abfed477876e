"""The recipes of docs/operating.md, run as they stand there."""

import os
import re
from pathlib import Path

from frame import ROOT, Case, in_lab, until

MANUAL = (ROOT / "docs/operating.md").read_text()
NAMES = {"ann": "user1", "bob": "user2", "students": "staff2"}


def blocks(title, language):
    section = MANUAL.split(f"\n## {title}\n")[1].split("\n## ")[0]
    found = re.findall(rf"```{language}\n(.*?)```", section, re.DOTALL)
    assert found, title
    return [re.sub(r"\w+", lambda word: NAMES.get(word[0], word[0]), block) for block in found]


def follow(lab, title):
    done = lab.run("set -e\n" + "".join(blocks(title, "sh")))
    assert (done.returncode, done.stderr) == (0, ""), done
    return done.stdout


def edit(lab, change):
    path = Path(os.environ["MUSTER_CONF"])
    path.write_text(change(path.read_text()))
    lab.out("muster check; scontrol reconfigure")


class Recipes(Case):
    @in_lab()
    def test_accounts_reports_and_running_jobs(self, lab):
        lab.submit("-w n[1-2] --wrap 'srun sh -c \"touch up.\\$SLURM_PROCID; exec sleep 600\"'", "user1")
        until(lambda: len(list(lab.folder.glob("up.*"))), 2)
        self.assertIn("Partition=gpu", follow(lab, "Accounts"))
        self.assertIn("AdminComment=refunded", lab.out("scontrol show job 1"))
        follow(lab, "Take a node out of service")
        # A period that ends now has whole seconds, and the cluster may not be a second old.
        until(lambda: lab.out("sreport -nP -t seconds user TopUsage Start=now-1hour End=now format=Used").strip("0"))
        self.assertIn("new disk", follow(lab, "Report on use"))
        self.assertIn("user,user1,", lab.read("usage.csv"))
        self.assertRegex(follow(lab, "Look into a running job"), r"(?s)Node 1 \(n2\).*\n1\.0 +n2 .* batch ")
        lab.out("on n2 test -e /dev/shm/hostname")

    @in_lab()
    def test_policy(self, lab):
        for name in ["before", "after"]:
            lab.write(name, f"#!/bin/sh\necho {name} >>{lab.folder}/hooks", 0o755)
        # SSH would change this machine's PAM, so the virtual machine's tests have that.
        for table in blocks("Set the site's policy", "toml"):
            if not table.startswith("[ssh]"):
                lab.add_to_configuration(table.replace("/etc/muster", str(lab.folder)))
        self.assertIn("Give a time limit", lab.refusal("as-user user1 sbatch -t 0 --wrap true"))
        job = lab.submit("-t 5 -w n1 --wrap 'touch /dev/shm/mine; [ -n \"$SLURM_RESTART_COUNT\" ] || exit 75'", "user1")
        lab.await_state(job, "COMPLETED")
        until(lambda: sorted(lab.read("hooks").split()), ["after", "after", "before", "before"])
        lab.out("on n1 test ! -e /dev/shm/mine")
        self.assertEqual(lab.out("as-user user1 salloc -Q -t 5 -w n3", stdin="hostname"), "n3")
        lab.out("as-user user1 scrontab -", stdin="#SCRON -t 5\n@yearly true\n")

    @in_lab()
    def test_adding_renaming_and_removing(self, lab):
        def layout(groups, partitions):
            tables = [f'[groups.{name}]\nnodes = "{nodes}"\ncpus = 4\n' for name, nodes in groups.items()]
            tables += [f"[partitions.{name}]\ngroups = {members}\n" for name, members in partitions.items()]
            edit(lab, lambda text: text.split("\n[")[0] + "\n" + "".join(tables))

        layout({"old": "n[1-4]"}, {"batch": ["old"], "debug": ["old"]})
        running = lab.submit("-p debug -w n1 --wrap 'until [ -e go ]; do sleep 0.1; done'")
        waiting = lab.submit("-p debug -H -a 1-2 --wrap true")
        lab.await_state(running, "RUNNING")
        lab.out("srun -p batch -w n4 true; scontrol update NodeName=n4 State=DRAIN Reason=renaming")

        layout({"new": "n[1-4]"}, {"batch": ["new"], "debug": ["new"]})
        self.assertEqual(lab.node_states(), {"n1": "mix", "n2": "idle", "n3": "idle", "n4": "drain"})

        layout({"new": "n[1-3]"}, {"batch": ["new"], "debug": ["new"]})
        lab.out("daemon kill n4; scontrol delete NodeName=n4; on n4 hostname n9")
        layout({"new": "n[1-3]", "more": "n9"}, {"batch": ["new", "more"], "debug": ["new"], "extra": ["more"]})
        lab.out("daemon start n4")
        self.assertEqual(lab.out("srun -p extra hostname"), "n9")
        self.assertEqual(lab.out("sacct -nPX -N n4 -o NodeList"), "n4")

        follow(lab, "Add, rename and remove")
        lab.write("go", "")
        lab.await_state(running, "COMPLETED")
        layout({"new": "n[1-3],n9"}, {"batch": ["new"]})
        lab.out(f"scontrol release {waiting}")
        until(lambda: lab.out(f"sacct -nPX -j {running},{waiting} -o Partition,State").split(),
              ["debug|COMPLETED", "batch|COMPLETED", "batch|COMPLETED"])
        self.assertEqual(lab.node_states(), dict.fromkeys(["n1", "n2", "n3", "n9"], "idle"))
