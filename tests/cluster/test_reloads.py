"""What `muster check` says before a reload, and what then happens."""

from frame import Case, in_lab, until

SITE = """
licenses.matlab.count = 2
groups.a = { nodes = "a[1-2]", cpus = 1, memory = "1G" }
groups.b = { nodes = "b1", cpus = 1, memory = "1G", features = ["old"] }
partitions.p = { groups = ["a", "b"], default = true, max_time = "1h" }
partitions.q = { groups = ["b"] }
"""


def without_table(text, name):
    return "\n\n".join(table for table in text.split("\n\n") if f"[{name}]" not in table)


class Reloads(Case):
    def test_overrides_are_listed_until_the_file_is_edited(self):
        cluster = self.up(config=SITE)
        self.assertNotIn("scontrol has set", cluster.out("muster check"))
        for words in ["PartitionName=p MaxTime=45 Nodes=a1", "NodeName=a[1-2] Weight=9", "NodeName=b1 Features=new",
                      "LicenseName=matlab Total=1"]:
            cluster.out(f"scontrol update {words}")
        cluster.out("scontrol create PartitionName=made Nodes=b1")

        def overrides():
            return [line.strip() for line in cluster.out("muster check").split("whose setting it changes:\n")[1].splitlines()]

        listed = [
            "PartitionName=made (made by scontrol create, and not in the file)",
            "PartitionName=p Nodes=a1 (the file has a[1-2],b1)",
            "PartitionName=p MaxTime=00:45:00 (the file has 01:00:00)",
            "NodeName=b1 Features=new (the file has old)",
            "NodeName=a[1-2] Weight=9 (the file has 1)",
            "LicenseName=matlab Total=1 (the file has 2)",
        ]
        self.assertEqual(overrides(), listed)

        edited = cluster.conf.read_text().replace('"1h"', '"2h"').replace('"old"', '"newer"').replace("count = 2", "count = 3")
        cluster.conf.write_text(edited)
        cluster.kill_controller()
        self.assertEqual(cluster.out("sinfo -h -p p -o %l; sinfo -h -p q -o %f"), "2:00:00\nnewer")
        self.assertEqual(overrides(), [listed[0], listed[1], listed[4]])

    def test_what_has_jobs_is_not_removed_without_a_warning(self):
        cluster = self.up(config=SITE)
        gate = "--wrap 'until [ -e go ]; do sleep 0.1; done'"
        on_a2, in_q = cluster.submit(f"-w a2 {gate}"), cluster.submit(f"-p q {gate}")
        waits_for_a2 = cluster.submit(f"-w a2 {gate}")
        for job in [on_a2, in_q]:
            cluster.await_state(job, "RUNNING")
        text = cluster.conf.read_text()

        def warnings(edited):
            done = cluster.run(f"muster check {cluster.write('new.toml', edited)}")
            self.assertEqual(done.returncode, 0, done.stderr)
            return [line for line in done.stderr.splitlines() if "would remove" in line]

        self.assertEqual(warnings(text.replace("a[1-2]", "a2")), [])
        self.assertEqual(warnings(text.replace("groups.a", "groups.c").replace('"a",', '"c",')), [])
        [node] = warnings(text.replace("a[1-2]", "a1"))
        self.assertRegex(node, rf"remove a2 from group a, .*\({on_a2}, {waits_for_a2}\)")
        smaller = without_table(without_table(text, "partitions.q"), "groups.b").replace(', "b"', "")
        partition, group = warnings(smaller)
        self.assertIn(f"remove partition q, which has jobs ({in_q})", partition)
        self.assertRegex(group, rf"remove group b, with b1, .*\({in_q}\)")

        cluster.reconfigure(lambda _: smaller)
        cluster.write("go", "")
        until(lambda: {cluster.state(job) for job in [on_a2, in_q, waits_for_a2]}, {"COMPLETED"})


class Folders(Case):
    @in_lab("--nodes 1")
    def test_an_agent_keeps_its_spool_while_that_has_jobs(self, lab):
        job = lab.submit("--wrap 'echo began >>ran; until [ -e go ]; do sleep 0.1; done'")
        until(lambda: lab.read("ran"))
        lab.out("sed -i 's|/spool/%n|/moved/%n|' $MUSTER_CONF; daemon kill n1; daemon start n1; srun true; touch go")
        lab.await_state(job, "COMPLETED")
        self.assertEqual((lab.read("ran"), lab.out("test -e $LAB_DIR/moved || echo absent")), ("began\n", "absent"))
        until(lambda: lab.out("ls $LAB_DIR/spool/n1/runs"), "")
        lab.out("daemon kill n1; daemon start n1; srun true; test -d $LAB_DIR/moved/n1/runs")
