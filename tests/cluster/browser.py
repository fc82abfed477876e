"""Headless Chromium, through ChromeDriver's WebDriver interface."""

import base64
import json
import os
import re
import shutil
import subprocess
import urllib.request

QUIET = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking",
         "--disable-component-update", "--disable-sync", "--hide-scrollbars", "--disable-dev-shm-usage",
         "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.*"]
direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def start_driver():
    # It picks a port that is free for IPv6, and gives up if IPv4 has the same one in use.
    for _ in range(10):
        driver = subprocess.Popen(["chromedriver", "--port=0"], stdout=subprocess.PIPE, text=True)
        for line in driver.stdout:
            if started := re.search(r"successfully on port (\d+)", line):
                return driver, started[1]
        driver.communicate()
    raise AssertionError("chromedriver does not start")


class Browser:
    def __init__(self):
        self.driver, port = start_driver()
        self.address = f"http://127.0.0.1:{port}/session"
        options = {"binary": shutil.which("chromium"), "args": QUIET + ["--no-sandbox"] * (os.geteuid() == 0)}
        wanted = {"goog:chromeOptions": options, "goog:loggingPrefs": {"browser": "ALL"}}
        self.address += "/" + self.call("", {"capabilities": {"alwaysMatch": wanted}})["sessionId"]

    def call(self, path, body=None, method=None):
        data = None if body is None else json.dumps(body).encode()
        with direct.open(urllib.request.Request(self.address + path, data, method=method), timeout=180) as reply:
            return json.load(reply)["value"]

    def open(self, url):
        self.call("/url", {"url": url})

    def evaluate(self, expression):
        return self.call("/execute/sync", {"script": f"return {expression}", "args": []})

    def texts(self, selector):
        return self.evaluate(f"[...document.querySelectorAll({json.dumps(selector)})].map(one => one.textContent)")

    def emulate(self, scheme, width=1280, height=900):
        size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        media = {"features": [{"name": "prefers-color-scheme", "value": scheme}]}
        for command, params in [("setDeviceMetricsOverride", size), ("setEmulatedMedia", media)]:
            self.call("/goog/cdp/execute", {"cmd": f"Emulation.{command}", "params": params})

    def errors(self):
        return [entry["message"] for entry in self.call("/se/log", {"type": "browser"}) if entry["level"] == "SEVERE"]

    def screenshot(self):
        return base64.b64decode(self.call("/screenshot"))

    def close(self):
        self.call("", method="DELETE")
        self.driver.terminate()
        self.driver.communicate()
