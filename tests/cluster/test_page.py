"""The status page and /metrics, of a live cluster."""

import os
import re
import socket
import urllib.error
import urllib.parse
import urllib.request

from browser import Browser, direct
from frame import ROOT, Case, in_lab, needs, until

ATTACK = "<script>alert(1)</script>"


def address(cluster):
    return until(lambda: re.search(r"http://\S+", cluster.read("up.log")))[0]


def fetch(request):
    with direct.open(request, timeout=60) as reply:
        return reply.read().decode()


class Page(Case):
    @needs("chromium", "chromedriver")
    def test_it_follows_the_cluster_and_keeps_names_as_text(self):
        cluster = self.up("--nodes 2 --cpus 2")
        browser = Browser()
        self.addCleanup(browser.close)
        browser.open(address(cluster))
        until(lambda: browser.texts(".node span"), ["n1", "n2"])
        self.assertTrue(browser.evaluate("document.getElementById('controllers').hidden"))
        self.assertIn("The queue is empty", browser.texts("#more-queue")[0])

        first = cluster.submit(f"-J '{ATTACK}' -w n1 --exclusive -t 10 --wrap 'sleep 600'")
        cluster.submit("-J '<img src=x onerror=alert(2)>' -N2 -t 10 --wrap true")
        until(lambda: browser.texts("#queue td.name"), ["<img src=x onerror=alert(2)>", ATTACK])
        until(lambda: "".join(browser.texts("#queue td.cause")), lambda why: "to fall free; starts in" in why)
        self.assertEqual(browser.evaluate("document.querySelectorAll('main script, main img').length"), 0)
        self.assertEqual(browser.evaluate("[...document.querySelectorAll('.node b')].map(b => b.className)[0]"), "allocated")
        self.assertEqual(browser.texts("#plan .running text"), [f"{first} {ATTACK}"])

        backgrounds = set()
        for scheme in ["light", "dark"]:
            browser.emulate(scheme)
            backgrounds.add(browser.evaluate("getComputedStyle(document.body).backgroundColor"))
        self.assertEqual(len(backgrounds), 2)

        cluster.out(f"scancel {first}")
        until(lambda: browser.rows("#ended", 1, 4), ["<img src=x onerror=alert(2)>|completed", f"{ATTACK}|cancelled"])
        browser.open(f"{address(cluster)}job/{first}")
        until(lambda: browser.text("#name"), ATTACK)
        browser.open(f"{address(cluster)}node/{urllib.parse.quote(ATTACK, safe='')}")
        until(lambda: browser.text("#notice"), f"There is no node {ATTACK}.")
        self.assertEqual(browser.errors(), [])
        cluster.stop()
        until(lambda: browser.texts("#link")[0], lambda text: "does not answer" in text)

    def test_it_only_reads_and_shows_no_script_or_environment(self):
        cluster = self.up("--nodes 1")
        options = "-J visible --export=ALL,KEY=secret --comment=secret -o secret.out"
        ended = cluster.submit(f"{options} --wait --wrap 'srun true secret'")
        running = cluster.submit(f"{options} --wrap 'srun sleep 600 # secret'")
        waiting = cluster.submit(f"{options} --hold --array=1-2 --wrap 'echo secret'")
        unstarted = cluster.submit("-J visible -i 'my secret' --wrap true")
        cluster.await_state(running, "RUNNING")
        cluster.await_state(unstarted, "FAILED")
        for path in ["status.json", "data/ended", "data/node/n1", *(f"data/job/{job}" for job in (ended, running, waiting, unstarted))]:
            self.assertNotIn("secret", until(lambda path=path: fetch(address(cluster) + path), lambda text: "visible" in text))
        for job in (waiting, unstarted):
            self.assertNotIn("secret", fetch(f"{address(cluster)}data/why/{job}"))
        self.assertIn("more than 1024 hosts", fetch(f"{address(cluster)}status.json?q=node:x[1-131000]"))
        with self.assertRaises(urllib.error.HTTPError) as refusal:
            fetch(urllib.request.Request(address(cluster) + "status.json", b"{}"))
        self.assertEqual(refusal.exception.code, 405)

    @in_lab("--nodes 1")
    def test_it_answers_only_to_its_own_host_names(self, lab):
        lab.out("""printf '%s\\n' '[web]' 'listen = "0.0.0.0:6828"' 'hosts = ["Proxy.example"]' >>$MUSTER_CONF
            sed 's/[[:space:]]login/ head.lab.example&/' /etc/hosts >hosts; on login mount --bind hosts /etc/hosts
            daemon kill login; daemon start login""")
        until(lambda: lab.out("cat $LAB_DIR/log/login"), lambda log: "status page at" in log)

        def answer(host, path):
            try:
                fetch(urllib.request.Request(f"http://127.0.0.1:6828{path}", headers={"Host": host}))
            except urllib.error.HTTPError as refusal:
                return refusal.code, "web.hosts" in refusal.read().decode()
            return 200, False

        own = ["localhost:9000", "127.0.0.1", "[::1]:80", "192.0.2.7:6828", "login", "LOGIN.:1", "head.lab.example", "proxy.example"]
        foreign = ["evil.example:6828", "login.evil.example", "localhost.evil.example", "127.0.0.1.evil.example", "a{b.example", ""]
        for path in ["/", "/status.json", "/metrics"]:
            self.assertEqual({host: answer(host, path) for host in own}, dict.fromkeys(own, (200, False)))
            self.assertEqual({host: answer(host, path) for host in foreign}, dict.fromkeys(foreign, (421, True)))

    def test_idle_callers_take_only_so_many_of_the_controllers_descriptors(self):
        cluster = self.up("--nodes 1")
        port = urllib.parse.urlsplit(address(cluster)).port
        descriptors = f"/proc/{cluster.pid()}/fd"
        before = len(os.listdir(descriptors))
        callers = [socket.create_connection(("127.0.0.1", port)) for _ in range(200)]
        until(lambda: len(os.listdir(descriptors)) - before, lambda count: count >= 120)
        cluster.out("srun true")
        self.assertLess(len(os.listdir(descriptors)) - before, 150)
        for caller in callers:
            caller.close()
        self.assertIn("n1", fetch(address(cluster) + "status.json"))

    @needs("promtool")
    def test_promtool_accepts_the_metrics(self):
        cluster = self.up(config='[groups.a]\nmax = 2\ncpus = 2\nmemory = "1G"\nprovider = { kind = "local" }\n'
                                 '[partitions.p]\ngroups = ["a"]\ndefault = true')
        cluster.submit("--hold --array=1-5 --wrap true")
        cluster.await_state(cluster.submit("--wrap 'sleep 600'"), "RUNNING")
        text = until(lambda: fetch(address(cluster) + "metrics"), lambda text: 'state="running"} 1' in text)
        cluster.out(f"PATH=$PATH:{ROOT}/target/tools promtool check metrics", stdin=text)
        values = {name: float(value) for name, value in re.findall(r"^muster_(\S+) (\S+)$", text, re.MULTILINE)}
        for name, value in [
            ('jobs{partition="p",state="pending"}', 5),
            ('nodes{group="a",state="mixed"}', 1),
            ('cpus{group="a",state="free"}', 1),
            ('job_wait_seconds_count{partition="p"}', 1),
            ('provider_call_seconds_count{group="a",call="launch",outcome="ok"}', 1),
        ]:
            self.assertEqual(values.get(name), value, text)
        self.assertGreater(min(values["pass_seconds_count"], values["commit_seconds_count"]), 0)
        self.assertLessEqual(values["turn_seconds_sum"] / values["turn_seconds_count"], values["longest_turn_seconds"])
