"""Drives the system's Firefox by its own Marionette protocol, since Playwright needs a patched build."""

import base64
import contextlib
import io
import json
import os
import shutil
import socket
import subprocess
import time

import numpy as np
from PIL import Image

FIREFOX = shutil.which("Xvfb") and (shutil.which("firefox-esr") or shutil.which("firefox"))
_PATIENCE = 300  # s
# Firefox chooses a free port, looks up no host, and draws WebGL in software.
_PREFERENCES = {"marionette.port": 0, "network.dns.disabled": True, "webgl.force-enabled": True}


@contextlib.contextmanager
def firefox(folder):
    """Start Firefox with a new profile in `folder`."""
    lines = (f"user_pref({json.dumps(name)}, {json.dumps(value)});\n" for name, value in _PREFERENCES.items())
    (folder / "user.js").write_text("".join(lines))
    command = [FIREFOX, "--marionette", "--offline", "--no-remote", "--profile", folder]
    with (
        _display() as display,
        subprocess.Popen(command, env=os.environ | {"HOME": str(folder), "DISPLAY": display}) as process,
    ):
        try:
            port = folder / "MarionetteActivePort"
            deadline = time.monotonic() + _PATIENCE
            while not (port.exists() and port.read_text()):
                assert process.poll() is None and time.monotonic() < deadline, "Firefox did not start."
                time.sleep(0.1)
            with socket.create_connection(("127.0.0.1", int(port.read_text())), _PATIENCE) as connection:
                yield Marionette(connection.makefile("rwb"))
        finally:
            process.terminate()


@contextlib.contextmanager
def _display():
    """Start an X server, since a headless Firefox has no WebGL without a graphics card."""
    command = ["Xvfb", "-displayfd", "1", "-nolisten", "tcp", "-noreset", "-screen", "0", "1280x800x24"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield f":{server.stdout.readline().strip()}"
        finally:
            server.terminate()


class Marionette:
    def __init__(self, stream):
        self._stream = stream
        self._receive()  # the greeting
        self.send("NewSession")
        self.send("SetTimeouts", implicit=_PATIENCE * 1000)

    def send(self, command, **parameters):
        message = json.dumps([0, 1, f"WebDriver:{command}", parameters]).encode()
        self._stream.write(b"%d:%s" % (len(message), message))
        self._stream.flush()
        _, _, error, result = self._receive()
        assert not error, error
        return result.get("value") if isinstance(result, dict) else result

    def find(self, selector):
        """Wait for an element."""
        return self.send("FindElement", using="css selector", value=selector)

    def text(self, selector):
        return self.send("ExecuteScript", script="return arguments[0].textContent", args=[self.find(selector)])

    def mouse(self, selector, *offsets):
        """Press at the first offset from an element's middle, move through the others, and release."""
        moves = [{"type": "pointerMove", "origin": self.find(selector), "x": x, "y": y} for x, y in offsets or [(0, 0)]]
        steps = [moves[0], {"type": "pointerDown", "button": 0}, *moves[1:], {"type": "pointerUp", "button": 0}]
        self.send("PerformActions", actions=[{"type": "pointer", "id": "mouse", "actions": steps}])

    def picture(self):
        self.find("body[data-state=ready]")
        data = base64.b64decode(self.send("TakeScreenshot", full=False))
        return np.asarray(Image.open(io.BytesIO(data)).convert("RGB")).astype(int)

    def _receive(self):
        length = b"".join(iter(lambda: self._stream.read(1) or b":", b":"))
        return json.loads(self._stream.read(int(length)))
