"""Faults for the controllers of the driver `muster-three`, from inside its lab."""

import json
import os
import shutil
import signal
import time
from contextlib import suppress
from pathlib import Path

from harness import admin, call, lab_dir, need

CONTROLLERS = ("login", "n1", "n2")


def state_dir(host: str) -> Path:
    return lab_dir() / ("state" if host == "login" else f"state-{host}")


def send(host: str, how: signal.Signals) -> None:
    name = "login.daemon" if host == "login" else f"{host}.controller"
    with suppress(ProcessLookupError):
        os.kill(int((lab_dir() / "hosts" / name).read_text()), how)


def start(host: str) -> None:
    if host == "login":
        admin("daemon", "start", "login")
    else:
        admin("bash", "-c", f'. "$LAB_DRIVER"; start_standby {host}')


def kill(host: str) -> None:
    send(host, signal.SIGKILL)


def wipe(host: str) -> None:
    kill(host)
    time.sleep(0.5)
    for entry in state_dir(host).glob("*"):
        shutil.rmtree(entry) if entry.is_dir() else entry.unlink()


def link(up: bool, host: str) -> None:
    if host == "login":  # Its bridge goes on joining the others.
        admin("ip", "addr", "add" if up else "del", "198.18.0.254/24", "dev", "br0")
    else:
        admin("ip", "link", "set", f"to-{host}", "up" if up else "down")


def await_all_voting(budget: float = 60) -> None:
    def are_all_voting() -> bool:
        listed = call("on", "n4", "muster", "controllers", "--json", root=True).out
        rows = json.loads(listed)["controllers"] if listed else []
        return sorted(row["role"] for row in rows) == ["leader", "standby", "standby"]

    # A controller that has just been wiped is still listed as it was.
    time.sleep(1)
    need("all three controllers to vote", are_all_voting, budget, every=0.2)
