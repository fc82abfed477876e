"""Made-up jobs in the form of Slurm's `sacct --json`: that of 26.05, or with `old` that of 22.05."""

import json
import time

START = 1_700_000_000


def number(value, old=False):
    return value if old else {"set": value is not None, "infinite": False, "number": value or 0}


def amounts(**counts):
    names = {"gpu": ("gres", "gpu"), "a100": ("gres", "gpu:a100"), "disk": ("fs", "disk")}
    return [dict(zip(("type", "name"), names.get(name, (name, ""))), id=1, count=count) for name, count in counts.items()]


def exit_code(code, signal, old):
    if old:
        return {"status": "ERROR", "return_code": code} | ({"signal": {"signal_id": signal, "name": "x"}} if signal else {})
    return {"status": ["ERROR"], "return_code": number(code), "signal": {"id": number(signal or None), "name": ""}}


def step(job_id, name, start=START, seconds=100, state="COMPLETED", nodes="n1", code=0, old=False, rss=0, **held):
    cpu = {"seconds": 3, "microseconds": 500_000}
    return {
        "time": {"elapsed": seconds, "start": number(start, old), "end": number(start + seconds, old), "suspended": 0,
                 "system": cpu, "user": cpu, "total": cpu},
        "exit_code": exit_code(code, 0, old), "nodes": {"count": 1, "range": nodes, "list": [nodes]}, "tasks": {"count": 1},
        "CPU": {"requested_frequency": {"min": number(0, old), "max": number(0, old)}, "governor": "0"},
        "kill_request_user": None, "state": state if old else [state], "task": {"distribution": "Unknown"},
        "step": {"id": name if old else f"{job_id}.{name}", "name": name if isinstance(name, str) else "work"},
        "tres": {"requested": {"max": [amounts(mem=rss)[0] | {"task": 0, "node": nodes}] if rss else [], "min": [], "average": [],
                               "total": amounts(mem=rss, disk=2048)},
                 "consumed": {"max": [], "min": [], "average": [], "total": amounts(disk=1024)},
                 "allocated": amounts(**{"cpu": 1, "mem": 100, "node": 1} | held)},
    }


def job(job_id, user="root", state="COMPLETED", start=START, seconds=100, nodes="n1", code=0, signal=0, old=False, held=None,
        array=(0, None), waiting="", het=(0, None), restarts=0, steps=None, **fields):
    held = {"cpu": 1, "mem": 100, "node": 1} | (held or {})
    has_run = nodes != "None assigned"
    record = {
        "account": "lab", "comment": {"administrator": None, "job": None, "system": None}, "cluster": "lab", "constraints": "",
        "array": {"job_id": array[0], "limits": {"max": {"running": {"tasks": 0}}}, "task_id": number(array[1], old),
                  "task": waiting},
        "time": {"elapsed": seconds, "submission": start - 10, "eligible": start - 10, "start": start if has_run else 0,
                 "end": 0 if state in ("RUNNING", "PENDING") else start + seconds, "suspended": 0, "limit": number(60, old)},
        "exit_code": exit_code(code, signal, old), "derived_exit_code": exit_code(0, 0, old), "flags": ["STARTED_ON_SCHEDULE"],
        "group": user, "het": {"job_id": het[0], "job_offset": number(het[1], old)}, "job_id": job_id, "name": "old",
        "nodes": nodes, "partition": "batch", "priority": number(1, old), "qos": "normal", "required": {"CPUs": held["cpu"]},
        "kill_request_user": None, "reservation": {"id": 0, "name": 0 if old else ""},
        "state": {"current": state.split(",")[-1] if old else state.split(","), "reason": "None"},
        "steps": [step(job_id, "batch", start, seconds, old=old)] * has_run if steps is None else steps,
        "tres": {"allocated": amounts(**held, energy=None if old else -2) * has_run, "requested": amounts(**held)},
        "user": user, "wckey": {"wckey": "", "flags": []}, "working_directory": "/home/" + user,
    }
    return record | ({} if old else {"restart_cnt": restarts}) | fields


def document(jobs):
    return json.dumps({"jobs": list(jobs), "meta": {"slurm": {"cluster": "lab"}}, "errors": [], "warnings": []}, indent=1)


def write_year(path, count, first_id=1):
    """A year of jobs of 200 users on 500 nodes, each with a batch step, and a name and a command line of its own."""
    marks = {"job_id": 987654321, "user": "@user", "start": 876543210, "nodes": "@node", "name": "@name"}
    pattern = json.dumps(job(**marks, submit_line="sbatch --job-name @name run.sh")).replace("%", "%%")
    for mark, field in [("987654321", "id"), ("876543200", "submit"), ("876543210", "start"), ("876543310", "end"),
                        ("@user", "user"), ("@node", "node"), ("@name", "name")]:
        pattern = pattern.replace(mark, f"%({field})s")
    first = int(time.time()) - 366 * 86400
    with open(path, "w") as file:
        file.write('{"jobs": [')
        for at in range(count):
            start = first + at * 365 * 86400 // count
            file.write("," * (at > 0) + pattern % {"id": first_id + at, "submit": start - 10, "start": start, "end": start + 100,
                                                   "user": f"u{at % 200}", "node": f"n{at % 500 + 1}", "name": f"run-{at}"})
        file.write("]}")
