"""What whole-cluster tests stand on: real daemons, real commands, and polling.

    class Example(Case):
        def test_under_muster_up(self):              # as any user
            cluster = self.up("--nodes 2")           # or self.up(config=TOML)
            job = cluster.submit("-N2 --wrap 'srun hostname'")
            cluster.await_state(job, "COMPLETED")

        @in_lab(conf="KillWait=1")                   # as root, on separate hosts
        def test_in_the_lab(self, lab):
            self.assertEqual(lab.out("as-user user1 srun -w n3 hostname"), "n3")
"""

import atexit
import functools
import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import unittest
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BIN = Path(os.environ.get("MUSTER_BIN", ROOT / "target/debug")).resolve()
PATIENCE = float(os.environ.get("TEST_PATIENCE", "60"))

# A run in the background or under nohup begins with these ignored, and the programs under test would inherit that.
# A handler is not inherited.
for ending in (signal.SIGINT, signal.SIGQUIT, signal.SIGHUP):
    if signal.getsignal(ending) == signal.SIG_IGN:
        signal.signal(ending, lambda *_: None)


def until(probe, wanted=bool, patience=PATIENCE):
    """Polls until `probe()` equals `wanted`, or satisfies it if that is a function. Returns the value."""
    deadline = time.monotonic() + patience
    while True:
        value = probe()
        if wanted(value) if callable(wanted) else value == wanted:
            return value
        if time.monotonic() > deadline:
            raise AssertionError(f"after {patience} s the value is {value!r}, not {wanted!r}")
        time.sleep(0.05)


def processes_with(text):
    """The live processes whose command line or environment holds this text."""
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        try:
            if text.encode() in (process / "cmdline").read_bytes() + (process / "environ").read_bytes():
                found.append(int(process.name))
        except OSError:
            continue
    return found


@functools.cache
def slurm_names():
    """A folder of links, so that a real Slurm on this machine is never the one that answers."""
    folder = tempfile.TemporaryDirectory(prefix="muster-names.")
    os.chmod(folder.name, 0o755)
    subprocess.run([BIN / "muster", "link", folder.name], check=True)
    atexit.register(folder.cleanup)
    return folder.name


class Shell:
    """Runs command lines in bash, in one folder, with Muster's programs first on PATH."""

    def __init__(self, folder, env=None):
        self.folder = Path(folder)
        own = {k: v for k, v in os.environ.items() if not k.startswith(("SLURM_", "SBATCH_", "MUSTER_"))}
        path = f"{slurm_names()}:{BIN}:{own['PATH']}"
        self.env = env or {**own, "PATH": path, "MUSTER_SOCKET": str(self.folder / "no.sock")}

    def run(self, line, stdin="", timeout=2 * PATIENCE):
        return subprocess.run(["bash", "-o", "pipefail", "-c", line], cwd=self.folder, env=self.env, input=stdin,
                              capture_output=True, text=True, timeout=timeout, check=False)

    def out(self, line, stdin=""):
        """The output of a line that must succeed, without the blanks round it."""
        done = self.run(line, stdin)
        assert done.returncode == 0, f"`{line}` gave status {done.returncode}:\n{done.stdout}{done.stderr}"
        return done.stdout.strip()

    def refusal(self, line):
        """The standard error of a line that must fail."""
        done = self.run(line)
        assert done.returncode != 0, f"`{line}` succeeded:\n{done.stdout}{done.stderr}"
        assert "panicked" not in done.stderr, done.stderr
        return done.stderr.strip()

    def json(self, line):
        return json.loads(self.out(line))

    def write(self, name, text, mode=0o644):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        path.chmod(mode)
        return path

    def read(self, name):
        """Empty if the file is not there yet."""
        path = self.folder / name
        return path.read_text() if path.exists() else ""

    def submit(self, options, user=None):
        return self.out(f"{f'as-user {user} ' if user else ''}sbatch --parsable {options}")

    def state(self, job):
        return self.out(f"squeue -h -t all -j {job} -o %T")

    def await_state(self, job, state):
        until(lambda: self.state(job), state)

    def add_to_configuration(self, tables):
        """In the lab. The keys go into the first of these tables if the file has it already."""
        path = Path(self.env["MUSTER_CONF"])
        text, header = path.read_text(), tables.split("\n")[0] + "\n"
        path.write_text(text.replace(header, tables) if header in text else f"{text}\n{tables}")
        self.out("muster check && scontrol reconfigure")

    def node_states(self):
        """As sinfo shows them: {"n1": "idle", "burst-1": "idle~"}."""
        return dict(line.split() for line in self.out("sinfo -a -h -N -o '%N %t'").splitlines())


class Cluster(Shell):
    """One run of `muster up --dir`. `conf` is the file in force: edit it, then `scontrol reconfigure`."""

    def __init__(self, folder, options):
        super().__init__(folder)
        self.dir = self.folder / "cluster"
        # A run that was killed has left its own, which would be taken for this one's being ready.
        (self.dir / "env").unlink(missing_ok=True)
        with open(self.folder / "up.log", "a") as log:
            self.process = subprocess.Popen([BIN / "muster", "up", "--dir", self.dir, *shlex.split(options)],
                                            cwd=self.folder, env=self.env, stdin=subprocess.DEVNULL, stderr=log)
        until(lambda: (self.dir / "env").exists() or self.process.poll() is not None, patience=3 * PATIENCE)
        assert self.process.poll() is None, self.read("up.log")
        self.env = dict(entry.split("=", 1) for entry in self.out(". cluster/env; env -0").split("\0") if entry)
        self.conf = self.dir / "trial.toml"

    def pid(self, daemon="musterctld"):
        """Of a controller (musterctld, musterctld-2, ...), or of the agent of the node so named."""
        return int(until(lambda: self.read(f"cluster/log/{daemon}.pid")))

    def kill_controller(self, daemon="musterctld"):
        """SIGKILL. `muster up` starts it again."""
        old = self.pid(daemon)
        os.kill(old, signal.SIGKILL)
        until(lambda: self.pid(daemon) != old)

    def reconfigure(self, edit):
        self.conf.write_text(edit(self.conf.read_text()))
        self.out("scontrol reconfigure")

    def stop(self):
        if self.process.poll() is None:
            self.process.terminate()
            self.process.wait(PATIENCE)

    def logs(self):
        return "".join(f"--- {log.name}\n{log.read_text(errors='replace')[-3000:]}" for log in sorted(self.dir.glob("log/*.log"))[:6])


class Case(unittest.TestCase):
    maxDiff = None

    def shell(self):
        """A new folder, with no cluster."""
        folder = tempfile.TemporaryDirectory(prefix="muster-test.")
        self.addCleanup(folder.cleanup)
        return Shell(folder.name)

    def up(self, options="", config=None, folder=None):
        shell = Shell(folder) if folder else self.shell()
        if config is not None:
            options += f" --config {shell.write('muster.toml', config)}"
        cluster = Cluster(shell.folder, options)
        # The runner shows a test's output only if it fails.
        self.addCleanup(lambda: print(cluster.logs()))
        self.addCleanup(cluster.stop)
        return cluster


def needs(*programs):
    """Root can install them, so for root a missing program is a failure."""
    missing = [name for name in programs if not shutil.which(name, path=f"{os.environ['PATH']}:{ROOT}/target/tools")]
    return unittest.skipIf(missing and os.geteuid() != 0, f"needs {', '.join(missing)}")


def in_lab(options="", conf="", driver="muster"):
    """Runs the test again inside a lab of its own, and hands it a Shell on the login host."""

    def decorate(test):
        @unittest.skipUnless(os.geteuid() == 0, "the lab needs root")
        @functools.wraps(test)
        def wrapper(self):
            if os.environ.get("LAB_INSIDE") == "1":
                folder = Path(os.environ["LAB_DIR"], "work")
                folder.mkdir()
                folder.chmod(0o777)
                try:
                    return test(self, Shell(folder, dict(os.environ)))
                finally:
                    subprocess.run("tail -n 25 $LAB_DIR/log/*", shell=True, check=False)
            shell = self.shell()
            extra = shell.write("extra.conf", conf + "\n")
            lab = [ROOT / "tests/lab/lab", *shlex.split(options), "--conf", extra, driver]
            if driver == "slurm":
                shell.env["PATH"] = os.environ["PATH"]
            done = subprocess.run([*lab, sys.executable, "-m", "unittest", self.id()], cwd=Path(__file__).parent,
                                  env={**shell.env, "MUSTER_BIN": str(BIN), "MUSTER_SOCKET": ""}, text=True,
                                  stdout=subprocess.PIPE, stderr=subprocess.STDOUT, timeout=10 * PATIENCE, check=False)
            self.assertEqual(done.returncode, 0, done.stdout)

        return wrapper

    return decorate
