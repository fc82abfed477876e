"""Controllers on the lab's hosts, each with a file and a state folder of its own."""

import json
import os
import re
import signal
import subprocess
from contextlib import contextmanager
from pathlib import Path

from frame import until

THREE = ("login", "n1", "n2")


def listing(hosts):
    return "[" + ", ".join(f'"{host}"' for host in hosts) + "]"


class Controllers:
    """It begins with the lab's one controller. The agents are told of no other, so they have to learn of them."""

    def __init__(self, lab, top="", tables=""):
        self.lab = lab
        self.root = Path(os.environ["LAB_DIR"])
        self.base = re.sub(r"(?m)^(controller|state_dir) = .*\n", "", Path(os.environ["MUSTER_CONF"]).read_text())
        self.top, self.tables = top, tables
        self.processes = {}
        lab.out("daemon kill login")
        self.write("login", '"login"')
        self.start("login")

    @classmethod
    def three(cls, lab, top="", tables="", hosts=THREE):
        controllers = cls(lab, top, tables)
        controllers.grow(hosts)
        return controllers

    def grow(self, hosts=THREE):
        for host in hosts:
            self.write(host, listing(hosts))
        self.lab.out("scontrol reconfigure")
        for host in hosts:
            if host not in self.processes:
                self.start(host)
        self.await_voters(hosts)

    def state(self, host):
        return self.root / ("state" if host == "login" else f"state-{host}")

    def file(self, host):
        return self.root / f"etc/{host}.toml"

    def write(self, host, controller, top=""):
        own = f'controller = {controller}\nstate_dir = "{self.state(host)}"\n'
        self.file(host).write_text(f"{own}{self.top}\n{top}\n{self.base}\n{self.tables}")

    def start(self, *hosts, options=()):
        for host in hosts:
            with open(self.root / f"log/{host}-controller", "a") as log:
                command = ["on", host, "musterctld", "--conf", self.file(host), *options]
                self.processes[host] = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)

    def log(self, host):
        return (self.root / f"log/{host}-controller").read_text()

    def send(self, host, how):
        self.processes[host].send_signal(how)

    def kill(self, *hosts, how=signal.SIGKILL):
        for host in hosts:
            self.send(host, how)
            self.processes.pop(host).wait(60)

    def wipe(self, *hosts):
        self.kill(*(host for host in hosts if host in self.processes))
        for host in hosts:
            self.lab.out(f"find {self.state(host)} -mindepth 1 -delete")

    def listed(self, seen_from="n4"):
        """By name, with the fields of `muster controllers --json`."""
        done = self.lab.run(f"on {seen_from} muster controllers --json")
        return {row["name"]: row for row in self.rows(done.stdout)}

    @staticmethod
    def rows(text):
        return json.loads(text)["controllers"] if text.strip() else []

    def roles(self, seen_from="n4"):
        return {name: row["role"] for name, row in self.listed(seen_from).items()}

    def await_voters(self, hosts=THREE):
        def are_all_voting():
            rows = self.listed()
            roles = sorted(row["role"] for row in rows.values() if not row["problem"] and not row["commits_behind"])
            return set(rows) == set(hosts) and roles == ["leader", *["standby"] * (len(hosts) - 1)]

        until(are_all_voting)

    def leader(self, other_than=None, seen_from="n4"):
        leaders = lambda: [name for name, role in self.roles(seen_from).items() if role == "leader" and name != other_than]
        return until(leaders)[0]

    def lead(self, host):
        until(lambda: self.lab.run(f"on n4 scontrol takeover {host}").returncode, 0)

    @contextmanager
    def traced(self, host, *options):
        """While this lasts, strace follows that controller with these options."""
        command = ["strace", "-f", *options, "-p", str(self.processes[host].pid)]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as tracer:
            assert "attached" in tracer.stderr.readline()
            try:
                yield
            finally:
                tracer.terminate()

    def syncs(self, host, how):
        return self.traced(host, "-o", "/dev/null", "-e", "trace=fsync,fdatasync", "-e", f"inject=fsync,fdatasync:{how}")
