"""Each test breaks one thing in the lab, and sees `muster doctor` name it and its fix."""

import re
from pathlib import Path

from frame import Case, in_lab, until

TWO = "--nodes 2"


def restart_agent(lab, prefix):
    lab.out(f"daemon kill n2; setsid on n2 {prefix} </dev/null >>$LAB_DIR/log/n2 2>&1 &")


class Doctor(Case):
    def finds(self, lab, finding, fix, host="login"):
        report = until(lambda: lab.run(f"on {host} muster doctor"), lambda done: re.search(finding, done.stdout))
        self.assertRegex(report.stdout, f"{finding}.*\n    fix: .*{fix}")
        self.assertEqual(report.returncode, int("problem: " in report.stdout))

    @in_lab(TWO)
    def test_a_sound_cluster_lacks_only_cgroup_delegation(self, lab):
        report = lab.out("muster doctor --user user1 --user user2")
        self.assertIn("Checked this host, 2 of 2 nodes that are on, and 2 users. Problems: 0.", report)
        self.finds(lab, r"warning: n\[1-2\]: no cgroup delegation", "systemd units")
        self.assertEqual(lab.out("find $LAB_DIR/home -type f"), "")
        self.assertIn("run this as root", lab.out("as-user user1 muster doctor"))

    @in_lab(TWO)
    def test_daemons_that_are_down(self, lab):
        lab.out("daemon kill n2")
        self.finds(lab, "problem: n2: the agent is down", "muster doctor")
        self.finds(lab, "problem: n2: this host's daemon is down", "systemctl start musterd", host="n2")
        lab.out("daemon kill login")
        self.finds(lab, "problem: n1: the controller is down", "systemctl start musterctld", host="n1")

    @in_lab(TWO, conf="SrunPortRange=61000-61010")
    def test_blocked_ports(self, lab):
        lab.out("on n1 ip rule add dport 61000-61010 prohibit")
        self.finds(lab, "problem: n1: srun's ports on this host are blocked", "srun_ports")
        lab.out("ip rule add to 198.18.0.1 sport 6827 lookup main priority 1; ip rule add to 198.18.0.1 prohibit priority 2")
        self.finds(lab, "problem: n1: the agent's port is blocked", "peer_port")
        lab.out("on n2 ip rule add dport 6827 prohibit")
        self.finds(lab, "problem: n2: port 6827 of the controller login is blocked", "firewall", host="n2")

    @in_lab(TWO)
    def test_a_wrong_key(self, lab):
        lab.out("muster keygen other.key; on n2 mount --bind other.key $LAB_DIR/etc/muster.key")
        self.finds(lab, "problem: n2: wrong key", "copy muster.key from login", host="n2")

    @in_lab(TWO)
    def test_clock_skew(self, lab):
        restart_agent(lab, "env DONT_FAKE_MONOTONIC=1 faketime -f +1h musterd")
        self.finds(lab, r"problem: n2: clock skew: its clock is 3\d\d\d s ahead", "set-ntp")

    @in_lab(TWO)
    def test_versions_that_differ(self, lab):
        version = lab.out("muster --version").split()[-1]
        other = re.sub(r"\d", "9", version)
        agent = Path(lab.out("command -v musterd"))
        changed = agent.with_name("musterd-other")
        changed.write_bytes(agent.read_bytes().replace(version.encode(), other.encode()))
        changed.chmod(0o755)
        restart_agent(lab, changed)
        self.finds(lab, f"warning: n2: versions differ: the agent is {other}", "same release")

    @in_lab(TWO)
    def test_users_and_homes_that_differ(self, lab):
        lab.out("sed 's/:4001:4001:/:4999:4001:/' /etc/passwd >passwd; on n2 mount --bind passwd /etc/passwd")
        self.finds(lab, "problem: n2: the uid of user1 differs: 4999 there, 4001 here", "usermod -u 4001 user1")
        lab.out("on n1 mount -t tmpfs own $LAB_DIR/home/user2")
        self.finds(lab, "problem: n1: the home folder .*/user2 is not shared", "NFS")

    @in_lab(TWO)
    def test_smt_that_is_on(self, lab):
        # Only what the nodes see is changed, not the machine.
        for host, active in [("n1", 0), ("n2", 1)]:
            lab.out(f"on {host} sh -c 'S=/sys/devices/system/cpu/smt; mount -t tmpfs smt $S && echo {active} >$S/active'")
        self.finds(lab, "warning: n2: SMT is still on", 'smt = "off"')

    @in_lab(TWO)
    def test_no_pmix_library(self, lab):
        self.assertNotIn("PMIx library", lab.out("muster doctor"))
        lab.out("for library in /usr/lib/*/libpmix.so.2; do on n2 mount --bind /dev/null $library; done")
        self.finds(lab, "warning: n2: no PMIx library", "libpmix2")
        lab.write("old.c", 'const char *PMIx_Get_version(void) { return "3.1.5"; }')
        lab.out("cc -shared -fPIC -o old.so old.c; for library in /usr/lib/*/libpmix.so.2; do on n1 mount --bind old.so $library; done")
        self.finds(lab, r"warning: n\[1-2\]: no PMIx library of 3.2 or later", "MUSTER_PMIX_LIBRARY")

    @in_lab(TWO)
    def test_logind_that_removes_shared_memory(self, lab):
        # The lab has no logind. The real one is asked in tests/packages/in-vm.
        lab.write("stand-in/busctl", f'#!/bin/sh\n[ "$5" = RemoveIPC ] && cat {lab.folder}/answer\n', 0o755)
        lab.write("answer", "b false\n")
        restart_agent(lab, f"env PATH={lab.folder}/stand-in:$PATH musterd")
        until(lambda: lab.run("muster doctor").stdout, lambda text: "2 of 2 nodes" in text and "Problems: 0." in text)
        lab.write("answer", "b true\n")
        self.finds(lab, "problem: n2: logind deletes the shared memory", "RemoveIPC=no")
