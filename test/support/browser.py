"""Drives an exported page in Chromium as a user would: by pixels and by what it says."""

import contextlib
import io
import re
import shutil

import numpy as np
from PIL import Image

CHROMIUM = shutil.which("chromium")
# Only WebGL goes through the software renderer; the controls are drawn far faster without it.
_IN_SOFTWARE = ["--enable-unsafe-swiftshader", "--disable-gpu-compositing", "--disable-gpu-rasterization"]
LAPTOP = {"viewport": {"width": 1000, "height": 640}}
PHONE = {"viewport": {"width": 360, "height": 700}, "has_touch": True, "is_mobile": True}


@contextlib.contextmanager
def chromium():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield (browser := playwright.chromium.launch(executable_path=CHROMIUM, args=_IN_SOFTWARE))
        browser.close()


@contextlib.contextmanager
def visiting(browser, path, device=LAPTOP):
    """Fails if the page logs an error, or asks for anything but itself."""
    page, faults = browser.new_page(offline=True, **device), []
    page.set_default_timeout(300_000)
    page.on("pageerror", lambda error: faults.append(error))
    # The software renderer remarks on its own speed.
    page.on("console", lambda message: "GPU stall" in message.text or faults.append(message.text))
    page.on("request", lambda request: request.url == path.as_uri() or faults.append(request.url))
    page.goto(path.as_uri())
    page.wait_for_selector("body:not([data-state=loading])")
    assert not faults
    yield Visitor(page)
    page.close()
    assert not faults


class Visitor:
    def __init__(self, page):
        self.page = page
        self.middle = np.array([page.viewport_size["width"], page.viewport_size["height"]]) / 2

    def press(self, *names):
        for name in names:
            self.page.get_by_role("button", name=name, exact=True).dispatch_event("click")

    def text(self, selector):
        return self.page.locator(selector).text_content()

    def hold_frames(self):
        """Let no further frame be drawn, as on a machine that is very busy."""
        self.wait_for_a_frame()
        self.page.evaluate("() => { window.requestAnimationFrame = () => 0; }")

    def wait_for_a_frame(self):
        self.page.evaluate("new Promise(drawn => requestAnimationFrame(() => setTimeout(drawn)))")

    def click(self, *pixels):
        """The numbers that the page then shows, by their names."""
        for pixel in pixels:
            self.page.mouse.click(*map(float, pixel))
        return self.readings()

    def readings(self):
        names, values = (self.page.locator(f"#readings {tag}").all_text_contents() for tag in ("dt", "dd"))
        return {name: number(value) for name, value in zip(names, values, strict=True)}

    def place(self, pixel):
        self.press("Point")
        return np.array(list(self.click(pixel).values())[:3])

    def drag(self, offset, button="left"):
        self.page.mouse.move(*self.middle.tolist())
        self.page.mouse.down(button=button)
        self.page.mouse.move(*(self.middle + offset).tolist())
        self.page.mouse.up(button=button)

    def touch(self, starts, ends):
        session = self.page.context.new_cdp_session(self.page)
        for kind, offsets in (("touchStart", starts), ("touchMove", ends), ("touchEnd", [])):
            points = [dict(zip("xy", (self.middle + offset).tolist(), strict=True)) for offset in offsets]
            session.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})
        self.wait_for_a_frame()

    def metres_a_pixel(self):
        """By the scale bar."""
        text = self.text("#scale-length")
        return number(text) * (1000 if "km" in text else 1) / self.page.locator("#scale-bar").bounding_box()["width"]

    def north(self):
        """By the needle, in radians clockwise from up."""
        return number(self.page.locator("#needle").evaluate("needle => needle.style.rotate"))

    def picture(self):
        self.wait_for_a_frame()
        return np.asarray(Image.open(io.BytesIO(self.page.screenshot())).convert("RGB")).astype(int)


def number(text):
    return float(re.search(r"-?[\d,]*\.?\d+(e-\d+)?", text)[0].replace(",", ""))
