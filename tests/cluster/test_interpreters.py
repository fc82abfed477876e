"""A script that cannot be run says which interpreter is to blame."""

from frame import Case


class Interpreters(Case):
    def test_the_error_names_the_interpreter(self):
        cluster = self.up("--nodes 1")
        cluster.write("nested", "#!/no/such/shell\n", 0o755)
        cluster.write("text", "")
        for line, cause in [
            ("#!/opt/none/python3 -u", "this node has no /opt/none/python3, which the script's first line names"),
            ("#! python3", "names python3, which is not a full path; write #!/usr/bin/env python3"),
            (f"#!{cluster.folder}/text", "/text, which is not a program that you may run"),
            (f"#!{cluster.folder}/nested", f"has no /no/such/shell, which the first line of {cluster.folder}/nested names"),
        ]:
            cluster.write("bin/prog", f"{line}\ntrue\n", 0o755)
            cluster.refusal("sbatch -W -o out bin/prog")
            self.assertIn(cause, cluster.read("out"))
            self.assertIn(cause, cluster.refusal("PATH=$PWD/bin:$PATH srun prog"))
        self.assertNotIn("first line", cluster.refusal("srun ./missing"))

    def test_dos_line_breaks_are_mended_by_sbatch_and_named_by_srun(self):
        cluster = self.up("--nodes 1")
        cluster.write("script", "#!/bin/sh\r\necho ran\r\n", 0o755)
        cluster.out("sbatch -W -o out script")
        self.assertEqual(cluster.read("out"), "ran\n")
        self.assertIn(r"names /bin/sh\r, because it has DOS line breaks (CR LF)", cluster.refusal("srun ./script"))
