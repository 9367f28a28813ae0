"""Drives Chromium through the pipe of its DevTools protocol, which needs no driver or socket."""

import json
import os
import shutil
import subprocess
import time
from contextlib import contextmanager
from itertools import count

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser"))), None)
_FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-sync "
    "--disable-background-networking --disable-component-update --remote-debugging-pipe"
)


class Page:
    def __init__(self, process):
        self.process, self.numbers, self.session, self.errors = process, count(), {}, []
        target = self.send("Target.createTarget", url="about:blank")
        self.session = self.send("Target.attachToTarget", **target, flatten=True)
        self.send("Runtime.enable")
        self.send("Emulation.setFocusEmulationEnabled", enabled=True)

    def send(self, method, **params):
        request = {"id": next(self.numbers), "method": method, "params": params, **self.session}
        self.process.stdin.write(json.dumps(request).encode() + b"\0")
        self.process.stdin.flush()
        while (reply := self._receive()).get("id") != request["id"]:
            if reply.get("method") == "Runtime.exceptionThrown":
                self.errors.append(reply["params"])
        assert "error" not in reply, reply
        return reply["result"]

    def _receive(self):
        message = bytearray()
        while (byte := self.process.stdout.read(1)) != b"\0":
            assert byte, "Chromium has ended."
            message += byte
        return json.loads(message)

    def value(self, expression):
        reply = self.send("Runtime.evaluate", expression=expression, returnByValue=True)
        assert "exceptionDetails" not in reply, reply
        return reply["result"].get("value")

    def wait(self, condition):
        deadline = time.monotonic() + 30
        while not self.value(condition):
            assert time.monotonic() < deadline, condition
            time.sleep(0.02)

    def open(self, address, width, height=800):
        size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.send("Emulation.setDeviceMetricsOverride", **size)
        for url in ("about:blank", address):
            self._load("Page.navigate", url=url)

    def reload(self):
        self._load("Page.reload")

    def _load(self, method, **params):
        self.value("window.earlier = true")
        self.send(method, **params)
        self.wait("!window.earlier && document.readyState === 'complete'")

    def back(self):
        self.value("window.moved = false; onhashchange = () => moved = true; history.back()")
        self.wait("moved")

    def each(self, selector, expression="e.innerText"):
        """The expression's value for each element `e` that is shown."""
        found = f"[...document.querySelectorAll({json.dumps(selector)})]"
        shown = "e.checkVisibility() && e.getBoundingClientRect().width"
        return self.value(f"{found}.filter(e => {shown}).map(e => {expression})")

    def click(self, selector):
        assert len(self.each(selector, "(e.focus(), e.click(), 1)")) == 1

    def press(self, key, code):
        text = key if len(key) == 1 else ""
        for kind in ("keyDown", "keyUp"):
            self.send(
                "Input.dispatchKeyEvent", type=kind, key=key, text=text, windowsVirtualKeyCode=code
            )


@contextmanager
def chromium(profile):
    flags = [*_FLAGS.split(), "--host-resolver-rules=MAP * ~NOTFOUND", f"--user-data-dir={profile}"]
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        flags.append("--no-sandbox")
    # Chromium reads descriptor 3, and writes to descriptor 4.
    command = ["sh", "-c", 'exec "$@" 3<&0 4>&1 >/dev/null 2>&1', "sh", CHROMIUM, *flags]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        try:
            yield Page(process)
        finally:
            process.terminate()
