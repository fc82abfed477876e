"""What the status page says, in a browser."""

import datetime
import os
import re
import signal
import socket
import subprocess
import time

import sacct_json
from browser import ENTER, TAB, Browser
from frame import ROOT, Case, needs, until
from test_page import address

GPU_NODE = """[groups.g]
nodes = "g1"
cpus = 2
gres = [{ name = "gpu", type = "a100", count = 2 }]
[partitions.batch]
groups = ["g"]
default = true
[accounting]
sample_interval = "1s"
"""
SLEEP = "--wrap 'sleep 600'"


def has(*parts):
    return lambda text: all(part in text for part in parts)


@needs("chromium", "chromedriver")
class PageCase(Case):
    def visit(self, cluster, path="", width=1280):
        if not hasattr(self, "browser"):
            self.browser = Browser()
            self.addCleanup(self.browser.close)
        self.browser.emulate("light", width)
        self.browser.open(address(cluster) + path)
        until(lambda: self.browser.text("#clock"), has("live"))
        return self.browser

    def start(self, cluster, options):
        job = cluster.submit(f"{options} {SLEEP}")
        cluster.await_state(job, "RUNNING")
        return job

    def await_refresh(self):
        shown = self.browser.text("#clock")
        until(lambda: self.browser.text("#clock") != shown)


class Truth(PageCase):
    def test_a_hung_controller_is_not_called_live_and_a_restart_keeps_the_address(self):
        cluster = self.up("--nodes 1")
        browser, page = self.visit(cluster), address(cluster)
        os.kill(cluster.pid(), signal.SIGSTOP)
        try:
            until(lambda: browser.text("#freshness"), lambda text: "does not answer" in text and "live" not in text)
        finally:
            os.kill(cluster.pid(), signal.SIGCONT)
        until(lambda: browser.text("#clock"), has("live"))
        cluster.stop()
        cluster.write("up.log", "")
        cluster = self.up("--nodes 1", folder=cluster.folder)
        self.assertEqual(address(cluster), page)
        cluster.submit(f"-J again {SLEEP}")
        until(lambda: browser.rows("#queue", 1), ["again"])

    def test_muster_up_takes_the_port_of_the_file(self):
        with socket.create_server(("127.0.0.1", 0)) as holder:
            port = holder.getsockname()[1]
        cluster = self.up(config=f'{GPU_NODE}[web]\nlisten = "127.0.0.1:{port}"\n')
        self.assertEqual(address(cluster), f"http://127.0.0.1:{port}/")

    def test_selections_clicks_and_explanations_outlast_refreshes(self):
        cluster = self.up("--nodes 1 --cpus 1")
        self.start(cluster, "-J first -t 10")
        second = cluster.submit(f"-J second --hold -t 10 {SLEEP}")
        browser = self.visit(cluster)
        browser.click("#queue button", held_ms=2500)
        until(lambda: browser.text("#queue td.cause"), has("Held until its owner", "scontrol release"))
        browser.evaluate("getSelection().selectAllChildren(document.querySelector('#queue td.name'))")
        browser.evaluate("void new MutationObserver(() => window.announced = true).observe(document.getElementById('link'), "
                         "{childList: true, characterData: true, subtree: true})")
        cluster.out(f"scontrol release {second}")
        cause = until(lambda: browser.text("#queue td.cause"), has("to fall free", "should start by"))
        self.assertNotIn("scontrol release", cause)
        self.assertEqual(browser.evaluate("getSelection().toString()"), "second")
        self.await_refresh()
        self.assertIsNone(browser.evaluate("window.announced"))
        self.assertEqual(browser.evaluate("[...document.querySelectorAll('[role=status], [aria-live]')].map(one => one.id)"), ["link"])

    def test_draining_reserved_suspended_and_undated_are_told_apart(self):
        cluster = self.up("--nodes 4 --cpus 2")
        self.start(cluster, "-w n1 -t 10")
        cluster.out(f"scontrol suspend {self.start(cluster, '-J paused -w n2 -t 10')}")
        self.start(cluster, "-w n3 --exclusive")
        behind = cluster.submit(f"-w n3 -t 10 {SLEEP}")
        cluster.submit(f"-J stuck -w n1 -t 10 --exclusive {SLEEP}")
        cluster.out("scontrol update NodeName=n1 State=DRAIN Reason=fan; "
                    "scontrol create reservation Name=class StartTime=now Duration=60 Nodes=n4 Users=$(id -un)")
        browser = self.visit(cluster)
        until(lambda: browser.texts(".node small")[::3], ["draining: fan", "reserved: In reservation class"])
        self.assertIn("Nodes open to jobs 2 of 4 CPUs allocated 4 of 5", browser.text("#totals"))
        self.assertEqual([text.split("\n")[0] for text in browser.texts("#plan .suspended title")], ["2 paused"])
        self.assertEqual((len(browser.boxes("#plan .running")), browser.boxes("#plan .promised")), (2, []))
        until(lambda: browser.text(".undated"), has(f"Job {behind} is next on n3", "no time limit"))
        until(lambda: browser.rows("#queue", 1, 8), lambda rows: "stuck|Nodes that it needs are out of service why?" in rows)

    def test_no_reason_is_shown_as_a_code(self):
        cluster = self.up("--nodes 1 --cpus 2")
        cluster.out("sacctmgr -i add qos small MaxJobsPerUser=0; sacctmgr -i modify account root set QOS+=small")
        for options in ("--qos=small", "--begin=now+1hour", "--hold", "-d afterok:2"):
            cluster.submit(f"{options} {SLEEP}")
        browser = self.visit(cluster)
        until(lambda: sorted(row.split(";")[0].removesuffix(" why?") for row in browser.rows("#queue", 8)),
              ["Held until its owner releases it", "Its begin time has not come", "Stopped by a limit of its QOS", "Waiting for another job"])


class Answers(PageCase):
    def test_what_happened_to_a_job(self):
        cluster = self.up("--nodes 2 --cpus 2")
        script = "[ -n \"$SLURM_RESTART_COUNT\" ] || sleep 600; srun -J burn timeout 2 sh -c 'while :; do :; done'; exit 3"
        cluster.write("job.sh", f"#!/bin/sh\n{script}\n")
        job = cluster.submit("-J solver -w n2 -c2 --mem=300 -t 5 job.sh")
        cluster.await_state(job, "RUNNING")
        browser = self.visit(cluster, f"job/{job}")
        until(lambda: browser.text("h1"), f"Job {job} running")
        cluster.out(f"scontrol requeuehold {job}")
        until(lambda: browser.text("#outcome"), has("Why it waits", "scontrol release lets it go"))
        cluster.out(f"scontrol release {job}")
        until(lambda: browser.text("h1"), f"Job {job} failed")
        self.assertEqual(browser.text("#cause"), "It exited with code 3.")
        self.assertEqual(browser.rows("#attempts", 0, 1, 4), ["1|requeued|n2", "2|failed|n2"])
        self.assertEqual(browser.rows("#steps", 0, 1, 2, 3), ["batch|batch|failed|3", "0|burn|failed|124"])
        self.assertRegex(browser.text("#request"), "CPUs 2 Memory 300 MiB Time limit 5m")
        self.assertRegex(browser.text("#used"), r"CPU \d+% [\d.]+ of 2 CPUs busy on average Memory \d+% [\d.]+ MiB of 300 MiB")
        browser.click("#outcome .facts a")
        until(lambda: browser.rows("#ended", 0, 4), [f"{job}|failed"])
        for path, notice in [("job/99", "There is no job 99"), ("job/x", "is not a job's id")]:
            until(lambda path=path: self.visit(cluster, path).text("#notice"), has(notice))
        self.assertEqual(browser.errors(), [])

    def test_steps_that_ran_together_add_up_their_memory(self):
        cluster = self.up("--nodes 1")
        steps = [sacct_json.step(1, number, sacct_json.START + start, seconds, rss=100 << 20)
                 for number, (start, seconds) in enumerate([(0, 10), (5, 10), (15, 0), (15, 10)])]
        cluster.out("muster import-history -", stdin=sacct_json.document([sacct_json.job(1, steps=steps, held={"mem": 1000})]))
        until(lambda: self.visit(cluster, "job/1").text("#used"), has("200 MiB of 1000 MiB"))

    def test_what_became_of_an_array_and_of_a_job_with_parts(self):
        cluster = self.up("--nodes 2 --cpus 2")
        array = cluster.submit("--array=1-9%1 --wrap 'case $SLURM_ARRAY_TASK_ID in 2|3|5) exit 1;; 6) sleep 600;; esac'")
        browser = self.visit(cluster, f"job/{array}")
        until(lambda: browser.texts("#counts span"), ["2 done", "3 failed", "1 running", "3 waiting"])
        self.assertEqual(browser.text("#failed-tasks"), "2-3,5")
        self.assertIn("Why tasks wait", browser.text("#why"))
        self.assertEqual(browser.rows("#waiting", 0), [f"{array}_[7-9]"])
        browser.click("#failed td.id a")
        until(lambda: browser.text("h1"), f"Job {array}_2 failed")
        until(lambda: self.visit(cluster, f"job/{array}_8").text("h1"), f"Job {array}_8 pending")
        het = cluster.submit(f"--hold -n1 : -n2 {SLEEP}")
        until(lambda: self.visit(cluster, f"job/{het}").rows("#parts", 0, 6), [f"{het}+0|1", f"{het}+1|2"])
        browser.click("#parts tr:last-child td.id a")
        until(lambda: browser.text("h1"), f"Job {het}+1 pending")

    def test_what_is_on_a_node_and_which_gpus_are_idle(self):
        shell = self.shell()
        subprocess.run(["cc", "-shared", "-fPIC", "-o", shell.folder / "libnvidia-ml.so.1", ROOT / "tests/gpus/nvml.c"], check=True)
        card = "card bus=0000:0{0}:00.0 minor={0} uuid=GPU-0000000{0}-0000-4000-8000-000000000000 memory=16384 busy={1} used=0 speed=9 name=A100\n"
        os.environ |= {"FAKE_GPUS": str(shell.write("gpus", card.format(0, 80) + card.format(1, 0))), "LD_LIBRARY_PATH": str(shell.folder)}
        cluster = self.up(config=GPU_NODE)
        busy, idle = (self.start(cluster, f"-J {name} --gpus=1 --mem=100") for name in ("busy", "idle"))
        reason = "the fan rattles, " * 20 + "ticket 7"
        cluster.out(f"scontrol update NodeName=g1 State=DRAIN Reason='{reason}'")
        browser = self.visit(cluster)
        browser.click("a.node")
        until(lambda: browser.text("h1"), "Node g1 draining")
        self.assertEqual(browser.text("#reason"), reason)
        self.assertEqual(browser.rows("#tenants", 1, 5, 6), ["busy|0|100 MiB", "idle|1|100 MiB"])
        until(lambda: browser.rows("#outages", 3), [reason])
        until(lambda: " ".join(browser.rows("#gpus", 0, 2)),
              lambda text: re.fullmatch(rf"0\|{busy} of \w+: 80% busy on average 1\|{idle} of \w+: 0% busy on average; idle for .*", text))
        until(lambda: self.visit(cluster, f"job/{busy}").text("#used"), has("1 GPU, 80% busy"))
        self.visit(cluster, "usage")
        until(lambda: browser.rows("#idle-gpus", 0), [idle])
        cluster.out(f"scancel {idle}")
        until(lambda: browser.evaluate("fetch('data/usage/day').then(reply => reply.json())")["data"]["users"]["rows"][0]["idle_gpus"] > 0)

    def test_many_nodes_have_their_names_and_reasons_without_hovering(self):
        cluster = self.up(config='[groups.c]\nmax = 50\ncpus = 1\nmemory = "1G"\nprovider = { kind = "local" }\n'
                                 '[partitions.p]\ngroups = ["c"]\ndefault = true')
        cluster.out("scontrol update NodeName=c-[7-9] State=DRAIN Reason='no power'")
        browser = self.visit(cluster)
        until(lambda: browser.text("#outages"), "c-[7-9] drained no power")
        browser.click("#outages a")
        until(lambda: browser.rows("#node-list", 0, -1), [f"c-{number}|no power" for number in (7, 8, 9)])

    def test_what_is_coming_and_a_plan_with_long_and_shared_claims(self):
        start = datetime.datetime.now(datetime.UTC).replace(microsecond=0) + datetime.timedelta(days=3)
        block = f"block = {{ start = {start.isoformat()}, end = {(start + datetime.timedelta(days=1)).isoformat()} }}"
        cluster = self.up(config=f'[groups.n]\nnodes = "n[1-3]"\ncpus = 2\n[groups.rented]\nmax = 2\ncpus = 1\nmemory = "1G"\n{block}\n'
                                 'provider = { kind = "local" }\n[partitions.p]\ngroups = ["n"]\ndefault = true\n'
                                 '[partitions.q]\ngroups = ["n", "rented"]\n')
        self.start(cluster, "-J month -w n1 -c2 -t 30-0")
        self.start(cluster, "-J brief -w n2 -c2 -t 10")
        for partition in "pq":
            cluster.submit(f"-J next-{partition} -p {partition} -w n2 --mem=10 -t 20 {SLEEP}")
        cluster.out("scontrol create reservation Name=firmware StartTime=now+2hours Duration=60 Nodes=n3 Users=root Flags=MAINT")
        browser = self.visit(cluster)
        rows = until(lambda: browser.rows("#coming", 0, 1, 2, 5, 6), lambda rows: len(rows) == 2)
        self.assertRegex(rows[0], r"firmware\|maintenance\|in (2h|1h 5\dm)\|n3\|root")
        self.assertRegex(rows[1], r"rented\|capacity block\|in (3d|2d 23h)\|rented-\[1-2\]")
        first, second = until(lambda: browser.boxes("#plan .promised rect"), lambda boxes: len(boxes) == 2)
        self.assertLessEqual(first["bottom"], second["top"] + 1)
        self.assertGreater(min(box["width"] for box in browser.boxes("#plan .bar rect")), 10)
        self.assertLessEqual({"1 month", "2 brief", "3 next-p", "4 next-q"}, set(browser.texts("#plan .bar text")))

    def test_who_uses_the_cluster_outlives_a_restart(self):
        cluster = self.up("--nodes 1")
        now = int(time.time())
        cluster.out("sacctmgr -i add account lab,art; sacctmgr -i add user ann Account=lab; sacctmgr -i add user bob Account=art")
        jobs = [sacct_json.job(1, "ann", start=now - 4 * 3600, seconds=3 * 3600, held={"cpu": 2}),
                sacct_json.job(2, "bob", start=now - 3 * 86400, seconds=5 * 3600, held={"cpu": 2}, account="art"),
                sacct_json.job(3, "ann", start=now - 20 * 86400, seconds=10 * 3600, held={"cpu": 4})]
        cluster.out("muster import-history -", stdin=sacct_json.document(jobs))
        cluster.kill_controller()
        until(lambda: cluster.run("scontrol ping").returncode, 0)
        browser = self.visit(cluster, "usage")
        until(lambda: browser.rows("#users", 0, 1), ["ann|6"])
        self.assertEqual(browser.text("#cpus-chart .key"), "ann in service")
        browser.click("#week")
        until(lambda: browser.rows("#accounts", 0, 1), ["art|10", "lab|6"])
        browser.click("#month")
        until(lambda: browser.rows("#users", 0, 1), ["ann|46", "bob|10"])
        self.assertTrue(browser.evaluate("location.href").endswith("usage?period=month"))
        data = browser.evaluate("fetch('data/usage/month').then(reply => reply.json())")["data"]
        self.assertAlmostEqual(sum(data["users"]["cpus"][0]["means"]) * data["interval"] / 3600, 46, delta=1)
        factors = dict(row.split("|") for row in browser.rows("#shares", 0, 3))
        self.assertEqual(factors["bob"], f"{float(cluster.out('sshare -nP -A art -u bob -o FairShare').split()[-1]):.2f}")

    def test_search_is_exact_finds_ended_jobs_and_lives_in_the_address(self):
        cluster = self.up("--nodes 3 --cpus 2")
        old = [sacct_json.job(number, "ann", start=sacct_json.START + number, name="planning") for number in range(1, 120)]
        old.append(sacct_json.job(120, "bob", "TIMEOUT", sacct_json.START - 10, nodes="n3", name="x" * 300 + "needle"))
        cluster.out("sacctmgr -i add user ann Account=root; muster import-history -", stdin=sacct_json.document(old))
        self.start(cluster, "-J gen2-model -w n1")
        on_two = self.start(cluster, "-J annual -w n2")
        array = cluster.submit(f"--hold --array=1-20 {SLEEP}")
        browser = self.visit(cluster)
        for query, queued, ended in [("n2", [on_two], []), ("n[2-3]", [on_two], ["120"]), ("failed", [], ["120"]), ("needle", [], ["120"]),
                                     (f"{array}_7", [f"{array}_[1-20]"], []), (f"{array}_21", [], []), ("running ANNU", [on_two], []),
                                     ("ann 7", [], ["7"]), ("bob", [], ["120"]), ("Timed Out", [], ["120"])]:
            self.visit(cluster, "?q=" + query)
            until(lambda: "Searching" not in browser.text("#more-ended"))
            until(lambda: (browser.rows("#queue", 0), browser.rows("#ended", 0)), (queued, ended))
        self.visit(cluster)
        browser.click("#find")
        browser.press("ann")
        until(lambda: (browser.text("h1"), len(browser.rows("#ended", 0)), browser.rows("#queue", 0)), ("Jobs of the user ann", 50, []))
        self.assertTrue(browser.evaluate("location.href").endswith("/?q=ann"))
        for count in (100, 119):
            browser.click("#more-ended button")
            until(lambda count=count: browser.rows("#ended", 0) == [str(119 - at) for at in range(count)])


class Use(PageCase):
    def test_by_keyboard_alone(self):
        cluster = self.up("--nodes 1")
        job = cluster.submit(f"-J mine --hold {SLEEP}")
        browser = self.visit(cluster)

        def tab_to(selector):
            until(lambda: browser.press(TAB) or browser.evaluate(f"document.activeElement.matches('{selector}')"))

        tab_to("#find")
        browser.press("mine")
        until(lambda: browser.text("h1"), has("mine"))
        tab_to("#queue button")
        cluster.submit(f"-J mine-too --hold {SLEEP}")
        until(lambda: len(browser.rows("#queue", 0)), 2)
        browser.press(ENTER)
        until(lambda: browser.text("#queue td.cause"), has("scontrol release"))
        self.assertEqual(browser.evaluate("document.activeElement.getAttribute('aria-expanded')"), "true")
        tab_to("#queue tr:first-child td.id a")
        self.await_refresh()
        browser.press(ENTER)
        until(lambda: browser.text("h1"), f"Job {job} pending")

    def test_nothing_is_off_a_phones_screen(self):
        cluster = self.up("--nodes 2")
        name = "a_very_long_name_" * 8
        cluster.run(f"sbatch --wait -J {name} --wrap 'srun false'")
        self.start(cluster, f"-J {name} -t 10")
        cluster.submit(f"-J {name} --hold {SLEEP}")
        cluster.out("scontrol create reservation Name=r StartTime=now+1hour Duration=60 Nodes=n1 Users=root")
        for path, sign in [("job/1", "#steps"), ("job/3", "#why"), ("node/n1", "#coming"), ("nodes", "#node-list"), ("usage", "#users"), ("", "#ended")]:
            browser = self.visit(cluster, path, width=390)
            until(lambda browser=browser, sign=sign: browser.boxes(sign))
            self.assertLessEqual(max(box["right"] for box in browser.boxes("section, td, dd, h1, input, svg")), 390, path)
            self.assertEqual(browser.evaluate("document.documentElement.scrollWidth"), 390, path)
        self.assertEqual(browser.rows("#queue", 1, 4, 8)[0], f"{name}|pending|Held until its owner releases it why?")
