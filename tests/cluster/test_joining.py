"""`muster init`, `muster token` and `muster join`, on hosts that have nothing."""

from frame import Case, in_lab, until


def start(lab, host, daemon):
    """As the lab's `daemon start`, but with this shell's MUSTER_CONF."""
    lab.out(f"setsid on {host} {daemon} </dev/null >>$LAB_DIR/log/{host} 2>&1 & echo $! >$LAB_DIR/hosts/{host}.daemon")


def new_cluster(lab):
    """Replaces the lab's cluster with a new one on the login host. Returns the command that `init` printed."""
    lab.out("for host in login n1 n2; do daemon kill $host; on $host mkdir /run/etc; done")
    # Each host's /run is its own.
    lab.env["MUSTER_CONF"] = "/run/etc/muster.toml"
    printed = lab.out("muster init")
    # The lab shares the real machine's disk and processors.
    folders = f'state_dir = "{lab.folder}/state"\nspool_dir = "{lab.folder}/spool/%n"\n'
    text = lab.out("cat $MUSTER_CONF").replace('smt = "off"', 'smt = "idle"')
    lab.out("cat >$MUSTER_CONF", stdin=folders + text)
    start(lab, "login", "musterctld")
    until(lambda: lab.run("scontrol ping").returncode, 0)
    return printed.splitlines()[-1].strip()


class Joining(Case):
    @in_lab("--nodes 2")
    def test_hosts_with_no_configuration_join_and_run_a_job(self, lab):
        command = new_cluster(lab)
        for host in ["n1", "n2"]:
            self.assertIn(f"as {host}.", lab.out(f"on {host} {command}"))
            self.assertEqual(lab.out(f"on {host} ls /run/etc"), "enrolment")
            start(lab, host, f"musterd --spool-dir {lab.folder}/spool/{host}")
        self.assertEqual(lab.out("as-user user1 srun -w n1,n2 hostname | sort"), "n1\nn2")

        lab.out("daemon kill login")
        start(lab, "login", "musterctld")
        lab.out("scontrol reconfigure")
        self.assertEqual(lab.out("on n2 as-user user1 srun -w n1,n2 id -un"), "user1\nuser1")

    @in_lab("--nodes 2")
    def test_bad_tokens_are_refused(self, lab):
        command = new_cluster(lab)
        forged = command[:-8] + ("A" if command[-8] != "A" else "B") + command[-7:]
        lab.out("mkdir other; cp $MUSTER_CONF other/; muster keygen other/muster.key")
        for line, cause in [
            (lab.out("muster token --valid 0"), "it has expired"),
            (forged, "not one of this cluster's"),
            (command[:-20], "not a whole join token"),
            (lab.out("MUSTER_CONF=other/muster.toml muster token"), "is not the one that made this token"),
        ]:
            self.assertIn(cause, lab.refusal(f"on n1 {line}"))
        self.assertEqual((lab.out("on n1 ls /run/etc"), list(lab.node_states())), ("", ["login"]))

    @in_lab("--nodes 2")
    def test_a_new_key_shuts_a_host_out_until_it_joins_again(self, lab):
        agent = f"musterd --spool-dir {lab.folder}/spool/n1"
        lab.out(f"on n1 {new_cluster(lab)}")
        start(lab, "n1", agent)
        job = lab.submit("-w n1 --no-requeue --wrap 'touch up; until [ -e go ]; do sleep 0.1; done'", user="user1")
        until((lab.folder / "up").exists)

        lab.out("rm /run/etc/muster.key; muster keygen /run/etc/muster.key; daemon kill login")
        start(lab, "login", "musterctld")
        until(lambda: lab.run("scontrol ping").returncode, 0)
        until(lambda: lab.refusal("MUSTER_RETRY_SECONDS=0 on n1 sinfo"), lambda text: "wrong key" in text)

        lab.out(f"on n1 {lab.out('muster token')}; daemon kill n1")
        start(lab, "n1", agent)
        self.assertEqual(lab.out("as-user user1 srun -w n1 hostname"), "n1")
        lab.write("go", "")
        lab.await_state(job, "COMPLETED")

    def test_init_writes_a_valid_file_once(self):
        shell = self.shell()
        shell.env["MUSTER_CONF"] = str(shell.folder / "etc/muster.toml")
        self.assertIn("switch SMT off", shell.out("muster init --cluster lab --controller 127.0.0.1 --no-start"))
        self.assertEqual(shell.run("muster check").stderr, "")
        self.assertRegex(shell.read("etc/muster.toml"), r"This host: \d+ cores")
        self.assertIn("this host is set up", shell.refusal("muster init --no-start"))
