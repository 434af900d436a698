"""Drives an exported page as a user would: by real clicks and touches, and by what it shows.

Nothing here depends on how fast the machine is. Each input waits until the page has drawn its effect, taps carry their
own times, and the page is asked for no animation.
"""

import contextlib
import io
import re
import shutil
import time

import numpy as np
from PIL import Image

CHROMIUM = shutil.which("chromium")
# Only WebGL goes through the software renderer; the controls are drawn far faster without it.
_IN_SOFTWARE = ["--enable-unsafe-swiftshader", "--disable-gpu-compositing", "--disable-gpu-rasterization"]


def _phone(width, height):
    return {"viewport": {"width": width, "height": height}, "has_touch": True, "is_mobile": True}


LAPTOP = {"viewport": {"width": 1280, "height": 720}}
PHONES = {"390x720": _phone(390, 720), "375x553": _phone(375, 553), "667x320": _phone(667, 320)}
DEVICES = {"1280x720": LAPTOP, **PHONES}


@contextlib.contextmanager
def chromium():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield (browser := playwright.chromium.launch(executable_path=CHROMIUM, args=_IN_SOFTWARE))
        browser.close()


@contextlib.contextmanager
def visiting(browser, path, device=LAPTOP, motion="reduce"):
    """Fails if the page logs an error, or asks for anything but itself."""
    page = browser.new_page(offline=True, reduced_motion=motion, **device)
    faults = []
    page.set_default_timeout(300_000)
    page.on("pageerror", lambda error: faults.append(error))
    # The software renderer remarks on its own speed.
    page.on("console", lambda message: "GPU stall" in message.text or faults.append(message.text))
    page.on("request", lambda request: request.url == path.as_uri() or faults.append(request.url))
    with contextlib.closing(page):
        page.goto(path.as_uri())
        assert not faults
        page.wait_for_selector("body[data-state=ready], body[data-state=failed]", state="attached")
        yield Visitor(page, device.get("has_touch", False))
    assert not faults


class Visitor:
    """Uses fingers on a phone, and otherwise the mouse. Pixels count from the window's corner."""

    def __init__(self, page, has_touch):
        self.page = page
        self.has_touch = has_touch
        self.waits_for_frames = True
        self._session = page.context.new_cdp_session(page)
        self._clock = time.time()  # of the touches

    def box(self, selector):
        """The corners of an element, as left, top, right and bottom."""
        return self.boxes(selector)[0]

    def boxes(self, selector):
        """The same for each such element that is shown."""
        corners = """all => all.map(each => each.getBoundingClientRect()).filter(box => box.width)
            .map(box => [box.left, box.top, box.right, box.bottom])"""
        return np.reshape(self.page.eval_on_selector_all(selector, corners), (-1, 4))

    @property
    def middle(self):
        """Of the map's canvas."""
        return self.box("#map").reshape(2, 2).mean(axis=0)

    def handles(self):
        """The pixel of each point of the measurements."""
        return self.boxes("#marks .handle").reshape(-1, 2, 2).mean(axis=1)

    def text(self, selector):
        return self.page.locator(selector).text_content()

    def readings(self):
        """The numbers of the current measurement, by their names."""
        return {name: number(value) for name, value in self.rows("#readings").items() if re.search(r"\d", value)}

    def rows(self, selector):
        pairs = "all => all.map(name => [name.textContent, name.nextSibling.textContent])"
        return dict(self.page.eval_on_selector_all(f"{selector} dt", pairs))

    def press(self, *names):
        """Press buttons or switches where they are on the screen, so that one which is covered is missed."""
        for name in names:
            button = self.page.get_by_role("button", name=name, exact=True)
            control = button.or_(self.page.get_by_role("checkbox", name=name, exact=True))
            assert control.count() == 1, name
            box = control.bounding_box()
            # This tap sends its start and its end together, or a busy machine would make a long press of it.
            press = self.page.touchscreen.tap if self.has_touch else self.page.mouse.click
            press(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
            self.settle()

    def open(self, name):
        """Open a panel or a tool of the dock, unless it is open."""
        if self.page.get_by_role("button", name=name, exact=True).get_attribute("aria-pressed") != "true":
            self.press(name)

    def click(self, *pixels):
        """Return the numbers that the page then shows."""
        for pixel in pixels:
            self._click(pixel)
        return self.readings()

    def double_click(self, pixel):
        """The second press lies a pixel from the first."""
        x, y = map(float, pixel)
        if self.has_touch:
            self.touch([(x, y)])
            self.touch([(x + 1, y)], pause=0.1)
            return
        for count in (1, 2):
            self.page.mouse.move(x + count - 1, y)
            self.page.mouse.down(click_count=count)
            self.page.mouse.up(click_count=count)
        self.settle()

    def place(self, pixel):
        """The x, y and z at a pixel. The point is taken back, so that it is not in the way of later drags."""
        self.open("Point")
        found = self.click(pixel)
        if self.text("#message"):
            return np.zeros(0)
        self.press("Undo")
        return np.array(list(found.values())[:3])

    def drag(self, start, offset, button="left"):
        end = np.add(start, offset)
        if self.has_touch:
            self.touch([start], [end])
            return
        self.page.mouse.move(*map(float, start))
        self.page.mouse.down(button=button)
        self.page.mouse.move(*map(float, end))
        self.page.mouse.up(button=button)
        self.settle()

    def pan(self, start, offset):
        """Move the 3D view sideways."""
        if self.has_touch:
            fingers = np.add(start, [(-40, 0), (40, 0)])
            self.touch(fingers, fingers + offset)
        else:
            self.drag(start, offset, "right")

    def zoom(self, pixel, factor):
        """Make the map about so many times as large, by the wheel or by a pinch."""
        if self.has_touch:
            apart = np.array([(-30, 0), (30, 0)])
            self.touch(pixel + apart, pixel + factor * apart)
        else:
            self.page.mouse.move(*map(float, pixel))
            self.page.mouse.wheel(0, -np.log(factor) / 0.0015)
            self.settle()

    def touch(self, starts, ends=None, pause=1.0):
        """Put fingers down `pause` seconds after the last touch, move them, and lift them."""
        self._clock += pause
        for kind, pixels in (("touchStart", starts), ("touchMove", ends), ("touchEnd", [])):
            if pixels is not None:
                points = [{"x": float(x), "y": float(y)} for x, y in pixels]
                self._clock += 0.02
                event = {"type": kind, "touchPoints": points, "timestamp": self._clock}
                self._session.send("Input.dispatchTouchEvent", event)
        self.settle()

    def keys(self, *keys):
        for key in keys:
            self.page.keyboard.press(key)
        self.settle()

    def settle(self):
        """Wait for a frame, before which the browser hands over all input that it has held back."""
        if self.waits_for_frames:
            self.page.evaluate("new Promise(drawn => requestAnimationFrame(() => setTimeout(drawn)))")

    def hold_frames(self):
        """Let no further frame be drawn, as on a machine that is very busy."""
        self.settle()
        self.page.evaluate("() => { window.requestAnimationFrame = () => 0; }")
        self.waits_for_frames = False

    def metres_a_pixel(self):
        """By the scale bar."""
        text = self.text("#scale-length")
        left, _, right, _ = self.box("#scale-bar")
        return number(text) * (1000 if "km" in text else 1) / (right - left)

    def north(self):
        """By the needle, in radians clockwise from up."""
        return number(self.page.locator("#needle").evaluate("needle => needle.style.rotate"))

    def picture(self):
        """The whole window."""
        self.page.wait_for_selector("body[data-state=ready]", state="attached")
        return np.asarray(Image.open(io.BytesIO(self.page.screenshot())).convert("RGB")).astype(int)

    def map_picture(self):
        """The canvas alone, without the controls and the marks. Its background is black."""
        self.page.wait_for_selector("body[data-state=ready]", state="attached")
        left, top, right, bottom = self.box("#map").tolist()
        clip = {"x": left, "y": top, "width": right - left, "height": bottom - top}
        bare = "#stage { background: black !important } #stage > :not(#map) { visibility: hidden }"
        return np.asarray(Image.open(io.BytesIO(self.page.screenshot(clip=clip, style=bare))).convert("RGB")).astype(
            int
        )

    def _click(self, pixel):
        if self.has_touch:
            self.touch([pixel])
        else:
            self.page.mouse.click(*map(float, pixel))
            self.settle()


def number(text):
    return float(re.search(r"-?[\d,]*\.?\d+(e-\d+)?", text)[0].replace(",", ""))
