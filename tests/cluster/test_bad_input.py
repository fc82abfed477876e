"""Bad input gets one clear line and a failing status, and changes nothing."""

from frame import Case, in_lab, until


class BadInput(Case):
    def assert_one_line(self, text, *parts):
        self.assertEqual(len(text.splitlines()), 1, text)
        for part in parts:
            self.assertIn(part, text)

    def test_requests_that_cannot_run(self):
        cluster = self.up("--nodes 2 --cpus 2")
        for line, *parts in [
            ("sbatch -p nope --wrap true", "Invalid partition name specified", "nope"),
            ("sbatch -c 99 --wrap true", "99", "2"),
            ("sbatch -N 3 --wrap true", "3", "2"),
            ("sbatch --mem=99T --wrap true", "99T"),
            ("sbatch missing.sh", "missing.sh"),
        ]:
            with self.subTest(line):
                # Slurm's tools expect the cause first and its own phrase after it, so there may be two lines.
                message = cluster.refusal(line)
                self.assertLessEqual(len(message.splitlines()), 2, message)
                self.assert_one_line(message.replace("\n", " "), *parts)
        self.assertEqual(cluster.out("sacct -nX") + cluster.out("squeue -h -t all"), "")

    def test_a_broken_configuration_starts_nothing(self):
        shell = self.shell()
        shell.write("muster.toml", '[groups.a]\nnodes = "a"\nmemroy = "1G"\n')
        for line in ["musterctld --conf", "musterd --conf", "muster check", "muster up --config"]:
            self.assert_one_line(shell.refusal(f"{line} muster.toml"), "muster.toml:3: groups.a.memroy", "`memory`")

    def test_a_broken_reload_changes_nothing(self):
        cluster = self.up("--nodes 1")
        before = cluster.out("scontrol show partition")
        cluster.conf.write_text(cluster.conf.read_text().replace("default = true", 'max_time = "1h"\ndefault = 3'))
        self.assert_one_line(cluster.refusal("scontrol reconfigure"), "partitions.batch.default", "true or false")
        self.assertEqual(cluster.out("scontrol show partition"), before)

    def test_no_controller(self):
        shell = self.shell()
        for line in ["squeue", "sinfo", "sbatch --wrap true", "srun true", "sacct"]:
            self.assert_one_line(shell.refusal(line), "Unable to contact slurm controller", "no.sock")

    def test_keys_that_are_missing_open_or_short(self):
        shell = self.shell()
        shell.write("muster.toml", f'state_dir = "{shell.folder}/s"\nrun_dir = "{shell.folder}/r"\nlisten = "127.0.0.1"')
        start = "musterctld --conf muster.toml"
        self.assertIn("muster keygen", shell.refusal(start))
        shell.out("muster keygen muster.key; chmod 644 muster.key")
        self.assertIn("chmod 600", shell.refusal(start))
        key = shell.read("muster.key")
        self.assert_one_line(shell.refusal("muster keygen muster.key"), "exists")
        self.assertEqual(shell.read("muster.key"), key)
        shell.write("muster.key", "secret", mode=0o600)
        self.assertIn("is not a key", shell.refusal(start))

    @in_lab()
    def test_an_agent_with_the_wrong_key_stays_out(self, lab):
        lab.out("muster keygen other.key; daemon kill n2; on n2 mount --bind other.key $LAB_DIR/etc/muster.key")
        lab.out("daemon start n2")
        until(lambda: lab.out("cat $LAB_DIR/log/n2"), lambda log: "wrong key" in log)
        until(lambda: lab.node_states()["n2"], lambda state: state.endswith("*"))
        self.assertIn("wrong key", lab.refusal("MUSTER_RETRY_SECONDS=0 on n2 squeue"))
