"""The commands that show, steer and set up several controllers."""

import os
import pty
import re
import signal
from pathlib import Path

from browser import Browser
from frame import ROOT, Case, in_lab, needs, processes_with, until
from test_joining import start
from test_page import address, fetch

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


def metrics(page):
    return {name: float(value) for name, value in re.findall(r"^muster_(\S+) (\S+)$", fetch(page + "metrics"), re.MULTILINE)}


class OneController(Case):
    def test_it_is_shown_as_the_only_one(self):
        cluster = self.up("--nodes 1")
        done = cluster.run("scontrol ping")
        self.assertEqual((done.returncode, done.stdout, done.stderr), (0, f"Slurmctld(primary) at {A} is UP\n", ""))
        (ping,) = cluster.json("scontrol --json ping")["pings"]
        self.assertEqual(list(ping), ["hostname", "primary", "responding", "status", "latency"])
        self.assertEqual(roles(cluster), {A: "leader"})
        self.assertNotIn("ontroller", cluster.out("muster check 2>&1"))
        self.assertIn("List three or five", cluster.refusal(f"muster token --controller {A}"))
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
            until(lambda: cluster.run("scontrol ping").stdout, lines)
        until(lambda: cluster.out("scontrol show config").endswith(lines.strip()))
        for operand in ["0", "3", "nobody"]:
            self.assertIn(f"takeover: invalid backup controller index ({operand})", cluster.refusal(f"scontrol takeover {operand}"))

        cluster.reconfigure(lambda text: f'never_lead = ["{B}"]\n' + text)
        until(lambda: cluster.json("muster controllers --json")["controllers"][1]["may_lead"], False)
        self.assertIn("never_lead", cluster.refusal("scontrol takeover 1"))
        until(lambda: cluster.run("scontrol takeover").returncode, 0)
        until(lambda: roles(cluster)[C], "leader")

        os.kill(cluster.pid("musterctld-2"), signal.SIGTERM)
        until(lambda: cluster.out("scontrol ping 2>&1"), lambda text: text.endswith(f"{C} leads; {B} does not answer"))
        pings = cluster.json("scontrol --json=v0.0.44 ping")["pings"]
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

        until(lambda: cluster.refusal("muster controllers --go-on-alone"), lambda said: "add --yes" in said)
        for done in [cluster.run("muster controllers --go-on-alone", stdin=f"{A}\n"),
                     at_a_terminal(cluster, "muster controllers --go-on-alone", "yes\n")]:
            self.assertIn("Every later change is lost", done.stdout)
            self.assertEqual((done.returncode, "nothing has changed" in done.stderr), (1, True))
        self.assertEqual(roles(cluster)[A], "standby")
        self.assertIn(f"{A} leads", at_a_terminal(cluster, "muster controllers --go-on-alone", f"{A}\n").stdout)
        self.assertEqual(cluster.out("muster restored | awk 'NR > 1 { print $1 }'"), job)

    @needs("chromium", "chromedriver", "promtool")
    def test_a_standbys_page_and_metrics_work_with_a_majority_and_without(self):
        cluster = self.up(THREE)
        lead(cluster, A)
        page = address(cluster).replace(A, B)
        cluster.submit("--hold --wrap true")
        values = until(lambda: metrics(page), lambda values: values.get('jobs{partition="batch",state="pending"}') == 1)
        self.assertEqual((values["is_leader"], values["has_leader"], metrics(address(cluster))["is_leader"]), (0, 1, 1))
        self.assertEqual(values[f'controller_role{{controller="{A}",role="leader"}}'], 1)
        self.assertIn(f'controller_commits_behind{{controller="{C}"}}', values)
        cluster.out(f"PATH=$PATH:{ROOT}/target/tools promtool check metrics", stdin=fetch(page + "metrics"))

        browser = Browser()
        self.addCleanup(browser.close)
        browser.open(page)
        until(lambda: browser.texts(".controller small"), ["leader", "standby, up to date", "standby, up to date"])
        until(lambda: browser.texts(".node span"), ["n1"])
        self.assertEqual(browser.errors(), [])

        for daemon in ["musterctld-3", "musterctld"]:
            os.kill(cluster.pid(daemon), signal.SIGSTOP)
        until(lambda: browser.texts(".controller small"), ["down", "standby", "down"])
        until(lambda: browser.texts("#no-leader")[0], lambda text: "it takes a majority" in text)
        values = metrics(page)
        self.assertEqual((values["has_leader"], values[f'controller_problem{{controller="{A}"}}']), (0, 1))
        self.assertEqual([name for name in values if name.startswith(("jobs", "nodes"))], [])


class Hosts(Case):
    @needs("strace")
    @in_lab("--nodes 3", driver="muster-three")
    def test_check_and_doctor_name_each_fault_and_its_fix(self, lab):
        def finds(host, finding, fix):
            report = until(lambda: lab.run(f"on {host} muster doctor --user user1").stdout, lambda text: re.search(finding, text))
            self.assertRegex(report, f"{finding}.*\n    fix: .*{fix}")

        lead(lab, "n1")
        until(lambda: lab.run("on n2 muster doctor --user user1").stdout,
              lambda text: re.search("Controllers: n1 leads.\nChecked this host, 3 of 3 .* Problems: 0.", text))

        lab.out("""{ echo '# Its own.'; echo 'listen = "198.18.0.2"'; cat $MUSTER_CONF; } >own.toml; on n2 mount --bind own.toml $MUSTER_CONF""")
        self.assertIn("A reload would change nothing.", lab.out("on n2 muster check"))
        lab.write("own.toml", 'admins = ["user1"]\n' + lab.read("own.toml"))
        finds("n3", "warning: n2: its muster.toml differs", "a restart does not apply it")
        until(lambda: lab.run("muster check").stderr, lambda said: "n2: its muster.toml differs" in said)
        self.assertIn("only a reload applies a file", lab.out("on n2 muster check"))

        for names, consequence in [('"n1"', "back to one controller, n1,.*\nOn login, n2, musterctld would exit"), ('"n3"', "would be refused"),
                                   ('["n3", "n4", "n5"]', "would be refused: one of login, n1, n2 must stay"),
                                   ('["login", "n1", "n2", "n3", "n4"]', "3 of 5 controllers.\n.*caught up: n3, n4")]:
            lab.write("new.toml", re.sub(r"(?ms)^controller = \[.*?\]", f"controller = {names}", lab.out("cat $MUSTER_CONF")))
            self.assertRegex(lab.out("muster check new.toml"), consequence)

        stall = "strace -f -o stalled -e trace=fsync,fdatasync -e inject=fsync,fdatasync:delay_enter=600s -p $(cat $LAB_DIR/hosts/n2.controller)"
        tracer = lab.out(f"{stall} >/dev/null 2>tracer & echo $!")
        until(lambda: "attached" in lab.read("tracer"))
        lab.out("for weight in $(seq 40); do echo update NodeName=n3 Weight=$weight; done | scontrol")
        finds("n3", r"warning: n2: this controller is \d\d+ commits behind", "its disk")
        until(lambda: lab.run("scontrol ping").stderr, lambda said: re.search(r" leads; n2 is \d\d+ commits behind", said))
        lab.out(f"kill -9 {tracer}")

        lab.out("on n3 ip rule add to 198.18.0.2 dport 6827 prohibit")
        finds("n3", "problem: n3: port 6827 of the controller n2 is blocked", "firewall")
        self.assertIn("run this as root on the one that is left", lab.refusal("on n3 muster controllers --go-on-alone"))
        lab.out("kill -9 $(cat $LAB_DIR/hosts/n2.controller)")
        finds("n2", "problem: n2: this controller is down", "systemctl start musterctld")
        version = lab.out("muster --version").split()[-1]
        other = re.sub(r"\d", "9", version)
        program = Path(lab.out("command -v musterctld"))
        lab.write("musterctld-other", "", 0o755).write_bytes(program.read_bytes().replace(version.encode(), other.encode()))
        restarted = lab.out("on n2 ./musterctld-other </dev/null >>$LAB_DIR/log/n2-controller 2>&1 & echo $!")
        finds("login", f"warning: n2: versions differ: this controller is {other}", "one at a time")
        lab.out(f"kill -9 {restarted} $(cat $LAB_DIR/hosts/n1.controller)")
        finds("n3", "problem: login: no controller leads", "--go-on-alone")
        self.assertIn("No controller leads, so there is nothing to compare", lab.out("muster check"))
        self.assertIn("this is for root", lab.refusal("as-user user1 muster controllers --go-on-alone --yes"))

    @in_lab("--nodes 3")
    def test_init_and_join_set_up_three_controllers(self, lab):
        # Each host has folders of its own, in place of the real machine's.
        lab.out("""for host in login n1 n2 n3; do
            daemon kill $host; on $host sh -c 'mount -t tmpfs own /var/lib && mount -t tmpfs own /var/spool' || exit; done""")
        lab.env["MUSTER_CONF"] = "/run/etc/muster.toml"
        for options, cause in [("login,n1", "two controllers cannot work"), ("n1,n2,n3", "must be this host"),
                               ("login,n1,n2 --never-lead login", "must lead at first")]:
            self.assertIn(cause, lab.refusal(f"muster init --controller {options}"))
        printed = lab.out("muster init --no-jobs --controller 'login, n1, n2' --never-lead n2")
        lab.out("""sed -i 's/^smt = "off"/smt = "idle"/; 1i listen = "198.18.0.254"' $MUSTER_CONF""")
        start(lab, "login", "musterctld")
        until(lambda: roles(lab), {"login": "leader", "n1": "down", "n2": "down"})
        self.assertIn("login: this controller is still alone", lab.run("muster doctor").stdout)
        lab.out("muster token | on n2 muster join")
        start(lab, "n2", "musterd")
        job = lab.submit("-w n2 --no-requeue --wrap 'touch up; until [ -e go ]; do sleep 0.1; done'", user="user1")
        until((lab.folder / "up").exists)

        line = lab.out("muster token --controller n1")
        self.assertIn("neither the name of this host, n3,", lab.refusal(f"on n3 {line}"))
        self.assertIn("never accepted from a command line", lab.refusal(f"on n1 {line.replace('<<<', '')}"))
        self.assertIn("good only once", lab.refusal(f"on n1 {line}"))
        self.assertIn("lasts 1h at most", lab.refusal("muster token --controller n1 --valid 2h"))
        lab.out("on n1 install -D /dev/null /var/lib/muster/muster.db")
        self.assertIn("must start empty", lab.refusal("muster token --controller n1 | on n1 muster join"))
        self.assertEqual(lab.out("on n1 rm -r /var/lib/muster; on n1 ls /run/etc"), "")

        lab.write("bin/ssh", '#!/bin/sh\nexec on "$@"\n', 0o755)
        for host, line in zip(["n1", "n2"], re.findall(r"muster token --controller .*", printed), strict=True):
            lab.out(f"PATH=$PWD/bin:$PATH; {line}")
            self.assertEqual(lab.out(f"on {host} stat -c %a /run/etc/muster.key /run/etc/muster.toml"), "600\n600")
            self.assertIn(f'listen = "198.18.0.{host[1]}"', lab.out(f"on {host} cat $MUSTER_CONF"))
            lab.out(f"setsid on {host} musterctld </dev/null >>$LAB_DIR/log/{host}-controller 2>&1 &")
        lab.out("daemon kill n2")
        for host in ["n1", "n2"]:
            start(lab, host, "musterd")
        until(lambda: lab.out("muster controllers | awk 'NR > 1 { print $1, $2, $3, $6 }'"),
              "login leader yes same\nn1 standby yes same\nn2 standby no same")

        lab.out("daemon kill login")
        lab.write("go", "")
        self.assertEqual(lab.out("on n2 as-user user1 srun -w n1,n2 hostname | sort"), "n1\nn2")
        until(lambda: lab.out(f"on n1 squeue -h -t all -j {job} -o %T"), "COMPLETED")

    @in_lab("--nodes 3", driver="muster-three")
    def test_init_on_a_controller_that_lost_its_disk_starts_no_second_cluster(self, lab):
        lead(lab, "n1")
        job = lab.submit("--hold --wrap true")
        exposed = lab.out("muster token --controller login").replace("<<<", "")
        lab.env["MUSTER_CONF"] = "/run/etc/muster.toml"
        lab.out("daemon kill login; mount -t tmpfs own /var/lib; muster init --controller login,n1,n2")
        self.assertIn("another key, so this one starts no new cluster", lab.refusal("musterctld"))
        lab.out("rm -r /run/etc/* /var/lib/muster; cp -p $LAB_DIR/etc/muster.key /run/etc")
        self.assertIn("does not start alone", lab.out("muster init --controller login,n1,n2"))
        # Even with the mark of a new cluster's first controller.
        lab.out("test ! -e /var/lib/muster/first-controller && install -D /dev/null /var/lib/muster/first-controller")
        start(lab, "login", "musterctld")
        lead(lab, "login")
        self.assertEqual(lab.out("squeue -h -o %i; ls /var/lib/muster | grep -c first || true"), f"{job}\n0")

        lab.out("daemon kill login; kill -9 $(cat $LAB_DIR/hosts/n?.controller)")
        self.assertIn("NOT spent", lab.refusal(f"on n3 {exposed}"))
