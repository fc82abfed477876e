"""The commands that show, steer and set up several controllers."""

import os
import pty
import signal
from pathlib import Path

from frame import Case, processes_with, until

THREE = "--controllers 3 --nodes 1"
A, B, C = "127.0.0.1", "127.0.0.2", "127.0.0.3"


def roles(shell, prefix=""):
    rows = shell.run(f"{prefix} muster controllers").stdout.splitlines()[1:]
    return dict(row.split()[:2] for row in rows)


def lead(shell, name, prefix=""):
    """Waits until all vote, and this one leads."""
    until(lambda: sorted(roles(shell, prefix).values()), ["leader", "standby", "standby"])
    until(lambda: shell.run(f"{prefix} scontrol takeover {name}").returncode, 0)
    until(lambda: roles(shell, prefix)[name], "leader")


def at_a_terminal(shell, line, typed):
    ours, theirs = pty.openpty()
    os.write(ours, typed.encode())
    try:
        return shell.run(f"{line} <{os.ttyname(theirs)}")
    finally:
        os.close(ours)
        os.close(theirs)


class OneController(Case):
    def test_it_is_shown_as_the_only_one(self):
        cluster = self.up("--nodes 1")
        done = cluster.run("scontrol ping")
        self.assertEqual((done.returncode, done.stdout, done.stderr), (0, f"Slurmctld(primary) at {A} is UP\n", ""))
        (ping,) = cluster.json("scontrol --json ping")["pings"]
        self.assertEqual(list(ping), ["hostname", "pinged", "responding", "status", "latency", "mode", "primary"])
        self.assertEqual(roles(cluster), {A: "leader"})
        self.assertIn("no backup controller defined", cluster.refusal("scontrol takeover"))
        self.assertIn("nothing has to be given up", cluster.refusal("muster controllers --go-on-alone --yes"))


class Trial(Case):
    def test_ping_and_takeover(self):
        cluster = self.up(THREE)
        lead(cluster, A)
        lines = f"Slurmctld(primary) at {A} is UP\nSlurmctld(backup1) at {B} is UP\nSlurmctld(backup2) at {C} is UP\n"
        for operand, leader in [("", B), ("2", C), (A, A)]:
            until(lambda operand=operand: cluster.run(f"scontrol takeover {operand}").returncode, 0)
            until(lambda: cluster.run("scontrol ping").stderr, f"scontrol: {leader} leads\n")
            self.assertEqual(cluster.run("scontrol ping").stdout, lines)
        self.assertTrue(cluster.out("scontrol show config").endswith(lines.strip()))
        for operand in ["0", "3", "nobody"]:
            self.assertIn(f"takeover: invalid backup controller index ({operand})", cluster.refusal(f"scontrol takeover {operand}"))

        cluster.reconfigure(lambda text: f'never_lead = ["{B}"]\n' + text)
        until(lambda: cluster.json("muster controllers --json")["controllers"][1]["may_lead"], False)
        self.assertIn("never_lead", cluster.refusal("scontrol takeover 1"))
        cluster.out("scontrol takeover")
        until(lambda: roles(cluster)[C], "leader")

        os.kill(cluster.pid("musterctld-2"), signal.SIGTERM)
        until(lambda: cluster.out("scontrol ping 2>&1"), lambda text: text.endswith(f"{C} leads; {B} does not answer"))
        pings = cluster.json("scontrol --json ping")["pings"]
        self.assertEqual([(ping["mode"], ping["pinged"], ping["role"]) for ping in pings],
                         [("primary", "UP", "standby"), ("backup1", "DOWN", "down"), ("backup2", "UP", "leader")])
        self.assertIn("role: leader", cluster.out("scontrol --yaml ping").replace('"', ""))

    def test_commands_and_reloads_work_while_any_one_is_away(self):
        cluster = self.up(THREE)
        for number, (name, daemon) in enumerate([(A, "musterctld"), (B, "musterctld-2"), (C, "musterctld-3")], 1):
            lead(cluster, name)
            cluster.kill_controller(daemon)
            self.assertEqual(cluster.out(f"srun echo {number}"), str(number))
        lead(cluster, B)
        os.kill(cluster.pid(), signal.SIGSTOP)
        until(lambda: os.readlink(cluster.env["MUSTER_SOCKET"]), lambda target: "musterctld-2" in target)
        cluster.conf.write_text(cluster.conf.read_text() + 'max_time = "2h"\n')
        until(lambda: cluster.out("scontrol reconfigure; sinfo -h -o %l"), "2:00:00")

        place = Path(cluster.env["MUSTER_SOCKET"]).parents[1]
        cluster.stop()
        self.assertEqual((processes_with(str(place)), place.exists()), ([], False))

    def test_a_kept_cluster_grows_and_takes_new_options(self):
        shell = self.shell()
        self.assertIn("two controllers cannot work", shell.refusal("muster up --controllers 2 -- true"))
        show = "-- sh -c 'sbatch -H --wrap true >/dev/null; echo $(squeue -h -S i -o %i) $(sinfo -h -o %N) $(scontrol -Q ping | grep -c UP)'"
        for options, expected in [("-N1", "1 n1 1"), ("-N1 --controllers 3", "1 2 n1 3"), ("-N2", "1 2 3 n[1-2] 3"),
                                  ("-N1 --controllers 5", "1 2 3 4 n1 5")]:
            self.assertEqual(shell.out(f"muster up --dir kept {options} {show}"), expected)
        self.assertIn("has 5 controllers", shell.refusal("muster up --dir kept --controllers 3 -- true"))

    def test_a_survivor_goes_on_alone_only_when_told_to(self):
        cluster = self.up(THREE)
        lead(cluster, A)
        job = cluster.submit("--begin now+1hour --wrap true")
        self.assertIn("nothing has to be given up", cluster.refusal("muster controllers --go-on-alone --yes"))
        for daemon in ["musterctld-2", "musterctld-3"]:
            os.kill(cluster.pid(daemon), signal.SIGTERM)
        until(lambda: roles(cluster), {A: "standby", B: "down", C: "down"})
        self.assertIn("it takes a majority, 2 of the 3", cluster.refusal("muster controllers"))
        done = cluster.run("scontrol ping")
        self.assertEqual((done.returncode, [line.split()[-1] for line in done.stdout.splitlines()]), (1, ["UP", "DOWN", "DOWN"]))
        self.assertIn("no controller leads", done.stderr)

        for done in [cluster.run("muster controllers --go-on-alone", stdin=f"{A}\n"),
                     at_a_terminal(cluster, "muster controllers --go-on-alone", "yes\n")]:
            self.assertIn("Every later change is lost", done.stdout)
            self.assertEqual((done.returncode, "nothing has changed" in done.stderr), (1, True))
        self.assertEqual(roles(cluster)[A], "standby")
        self.assertIn(f"{A} leads", at_a_terminal(cluster, "muster controllers --go-on-alone", f"{A}\n").stdout)
        self.assertEqual(cluster.out("muster restored | awk 'NR > 1 { print $1 }'"), job)
