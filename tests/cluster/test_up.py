"""`muster up`, and the other commands that set a cluster up."""

import os
import pty
import signal
from pathlib import Path

from frame import ROOT, Case, in_lab, processes_with, until

ELASTIC = """
[groups.fixed]
nodes = "n1"
[groups.burst]
min = 1
max = 2
cpus = 1
memory = "1G"
provider = { kind = "command", program = "/no/such/program" }
[partitions.p]
groups = ["fixed", "burst"]
default = true
"""


class Up(Case):
    def test_it_returns_the_status_of_its_command(self):
        done = self.shell().run("muster up --nodes 2 -- sh -c 'srun -N2 -l printenv SLURMD_NODENAME | sort; exit 7'")
        self.assertEqual((done.returncode, done.stdout), (7, "0: n1\n1: n2\n"))
        self.assertRegex(done.stderr, r"^muster: up with n\[1-2\]; status page at http://127.0.0.1:\d+/\n"
                                      r"muster: REST API at http://127.0.0.1:\d+/; `scontrol token` gives a token\n$")
        self.assertRegex(self.shell().out("muster up -N1 -- printenv MUSTER_REST_URL"), r"^http://127.0.0.1:\d+$")
        self.assertEqual(self.shell().run("muster up -N1 -- no-such-program").returncode, 127)

    def test_no_process_or_folder_is_left(self):
        for ending in [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGKILL]:
            with self.subTest(ending.name):
                cluster = self.up(config=ELASTIC)
                cluster.submit("-N3 --wrap 'srun sh -c \"setsid sleep 600 & touch up.\\$SLURM_PROCID; sleep 600\"'")
                until(lambda cluster=cluster: len(list(cluster.folder.glob("up.[012]"))), 3)
                cluster.kill_controller()
                cluster.out("sinfo")
                place = Path(cluster.env["MUSTER_SOCKET"]).parents[1]
                self.assertGreater(len(processes_with(str(place))), 8)
                cluster.process.send_signal(ending)
                cluster.process.wait(60)
                if ending == signal.SIGKILL:
                    until(lambda place=place: processes_with(str(place)), [])
                    self.up(folder=cluster.folder).stop()
                self.assertEqual((processes_with(str(place)), place.exists()), ([], False))

    def test_ctrl_c_at_a_terminal_is_for_the_command(self):
        shell = self.shell()
        shell.write("session", "trap 'srun echo still up >after; exit 5' INT; touch ready; while :; do sleep 0.1; done")
        pid, terminal = pty.fork()
        if pid == 0:
            os.chdir(shell.folder)
            os.execvpe("muster", ["muster", "up", "-N1", "--", "bash", "session"], shell.env)
        self.addCleanup(os.close, terminal)
        until((shell.folder / "ready").exists)
        os.write(terminal, b"\x03")
        self.assertEqual((os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), shell.read("after")), (5, "still up\n"))

    def test_dir_keeps_jobs_between_runs_however_long_its_path(self):
        shell = self.shell()
        up = f"muster up -N1 --dir '{'a long: folder/' * 12}' --"
        self.assertEqual(shell.out(f"{up} sbatch --parsable --hold -o out --wrap 'srun echo ran; sinfo -h -o %N'"), "1")
        shell.out(f"{up} sh -c 'scontrol release 1; srun -d afterany:1 true'")
        self.assertEqual(shell.read("out"), "ran\nn1\n")
        self.assertIn("another `muster up` is using it", shell.refusal(f"{up} {up} true"))

    def test_none_of_the_sites_hosts_paths_or_programs_is_used(self):
        shell = self.shell()
        hook = shell.write("hook", f"#!/bin/sh\ntouch {shell.folder}/ran\n", mode=0o755)
        site = f'controller = "head.invalid"\nport = 1\nstate_dir = "{shell.folder}/site"\n[hooks]\nprolog = "{hook}"\n'
        shell.write("site.toml", site + ELASTIC.replace("/no/such/program", str(hook)))
        self.assertEqual(shell.out("muster up --config site.toml -- srun -N3 echo hi"), "hi\nhi\nhi")
        self.assertEqual(sorted(os.listdir(shell.folder)), ["hook", "site.toml"])

    @in_lab("--nodes 1")
    def test_it_needs_no_root(self, lab):
        self.assertEqual(lab.out("as-user user1 muster up -N2 -- srun -N2 id -un"), "user1\nuser1")

    def test_each_imported_sample_gives_what_slurm_gives(self):
        samples = sorted(path.parent for path in ROOT.glob("conf/tests/slurm-conf/*/expected.txt"))
        self.assertEqual(len(samples), 8)
        for sample in samples:
            with self.subTest(sample.name):
                shell = self.shell()
                shell.out(f"muster import-slurm {sample}/slurm.conf >muster.toml")
                found = shell.out("muster up --config muster.toml -- sinfo -a -h -N -o '%N %R %c %m %f %G %l' | LC_ALL=C sort")
                expected = [line.split() for line in (sample / "expected.txt").read_text().splitlines()]
                found = [line.split() for line in found.splitlines()]
                for own, theirs in zip(found, expected):
                    if theirs[3] == "*" and int(own[3]) > 1:
                        own[3] = "*"
                self.assertEqual(found, expected)

    def test_check_shows_what_a_reload_would_change(self):
        cluster = self.up("--nodes 1")
        self.assertIn("A reload would change nothing.", cluster.out("muster check"))
        cluster.conf.write_text(cluster.conf.read_text() + 'max_time = "2h"\n')
        self.assertIn('~ partitions.batch.max_time = "2h" (was "unlimited")', cluster.out("muster check"))
        cluster.out("scontrol reconfigure")
        self.assertIn("A reload would change nothing.", cluster.out("muster check"))

    def test_beside_slurm_a_job_finds_musters_srun(self):
        cluster = self.up("--nodes 1")
        cluster.write("slurm/srun", "#!/bin/sh\necho theirs\n", 0o755)
        cluster.out("mkdir -p usr/bin; cp $(command -v muster) usr/bin")
        line = "PATH=$PWD/slurm:/usr/bin:/bin usr/bin/muster sbatch -W -o out --wrap 'srun echo ours'"
        self.assertIn("slurm/srun, which is not Muster's", cluster.run(line).stderr)
        cluster.out("usr/bin/muster link usr/lib/muster/bin")
        self.assertEqual((cluster.run(line).stderr, cluster.read("out")), ("", "ours\n"))
        for export in ["NONE", "NIL", "HOME", "PATH=$PWD/slurm:/bin", "ALL,PATH=$PWD/slurm:/bin"]:
            cluster.out("PATH=$PWD/slurm:/usr/bin:/bin usr/bin/muster sbatch -W -o out "
                        f"--export={export} --wrap 'command -v srun'")
            self.assertEqual(cluster.read("out"), f"{cluster.folder}/usr/lib/muster/bin/srun\n", export)

    def test_link_replaces_only_its_own_links(self):
        shell = self.shell()
        self.assertIn("usage", shell.out("muster link a/b; muster link a/b; a/b/sbatch --help").lower())
        shell.write("c/srun", "another's")
        self.assertIn("c/srun exists and is not Muster's", shell.refusal("muster link c"))
        self.assertEqual(os.listdir(shell.folder / "c"), ["srun"])
