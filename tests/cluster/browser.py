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
TAB, ENTER = "\ue004", "\ue007"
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

    def text(self, selector):
        """As it is drawn, on one line. Empty if there is no such element."""
        return " ".join((self.evaluate(f"document.querySelector({json.dumps(selector)})?.innerText") or "").split())

    def rows(self, table, *columns):
        """Those columns of each row of a table, as they are drawn."""
        rows = self.evaluate(f"[...document.querySelectorAll('{table} tbody tr')].map(row => [...row.cells].map(cell => cell.innerText))")
        return [" ".join("|".join(row[column] for column in columns).split()) for row in rows]

    def boxes(self, selector):
        return self.evaluate(f"[...document.querySelectorAll({json.dumps(selector)})].map(one => one.getBoundingClientRect().toJSON())")

    def click(self, selector, held_ms=0):
        """With the pointer, which goes down and up on the element's middle."""
        self.evaluate(f"document.querySelector({json.dumps(selector)}).scrollIntoView({{block: 'center'}})")
        box = self.boxes(selector)[0]
        place = {"x": round(box["x"] + box["width"] / 2), "y": round(box["y"] + box["height"] / 2)}
        steps = [{"type": "pointerMove", **place}, {"type": "pointerDown", "button": 0}, {"type": "pause", "duration": held_ms},
                 {"type": "pointerUp", "button": 0}]
        self.call("/actions", {"actions": [{"type": "pointer", "id": "mouse", "actions": steps}]})

    def press(self, keys):
        steps = [{"type": kind, "value": key} for key in keys for kind in ("keyDown", "keyUp")]
        self.call("/actions", {"actions": [{"type": "key", "id": "keyboard", "actions": steps}]})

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
