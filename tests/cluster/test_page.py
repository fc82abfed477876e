"""The status page and /metrics, of a live cluster."""

import re
import urllib.error
import urllib.request

from browser import Browser, direct
from frame import ROOT, Case, needs, until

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
        self.assertIn("The queue is empty", browser.texts("#no-jobs")[0])

        first = cluster.submit(f"-J '{ATTACK}' -w n1 --exclusive -t 10 --wrap 'sleep 600'")
        cluster.submit("-J '<img src=x onerror=alert(2)>' -N2 -t 10 --wrap true")
        until(lambda: browser.texts("#started td.name"), [ATTACK])
        until(lambda: "".join(browser.texts("#waiting td:last-child")), lambda why: "to fall free; starts in" in why)
        self.assertEqual(browser.evaluate("document.querySelectorAll('main script, main img').length"), 0)
        self.assertEqual(browser.evaluate("[...document.querySelectorAll('.node b')].map(b => b.className)[0]"), "allocated")
        self.assertFalse(browser.evaluate("document.getElementById('plan').hidden"))
        browser.evaluate("document.querySelector('#waiting button').click()")
        until(lambda: browser.texts("#waiting td p"))

        backgrounds = set()
        for scheme in ["light", "dark"]:
            browser.emulate(scheme)
            backgrounds.add(browser.evaluate("getComputedStyle(document.body).backgroundColor"))
        self.assertEqual(len(backgrounds), 2)

        cluster.out(f"scancel {first}")
        until(lambda: browser.texts("td"), [])
        self.assertEqual(browser.errors(), [])
        cluster.stop()
        until(lambda: browser.texts("#link")[0], lambda text: "does not answer" in text)

    def test_it_only_reads_and_shows_no_script_or_environment(self):
        cluster = self.up("--nodes 1")
        job = cluster.submit("-J visible --export=ALL,KEY=secret --wrap 'sleep 600 # secret'")
        status = until(lambda: fetch(address(cluster) + "status.json"), lambda text: "visible" in text)
        self.assertNotIn("secret", status + fetch(f"{address(cluster)}why/{job}"))
        for request, code in [
            (urllib.request.Request(address(cluster) + "status.json", b"{}"), 405),
            (urllib.request.Request(address(cluster), headers={"Host": "elsewhere.example"}), 421),
        ]:
            with self.assertRaises(urllib.error.HTTPError) as refusal:
                fetch(request)
            self.assertEqual(refusal.exception.code, code)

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
