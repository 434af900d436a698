// Turns the mouse, fingers and the wheel into moves of the camera, clicks, and drags of a measurement's points.

import { apart, between, clamp, minus } from "./vectors.js";

// In pixels: how far a press may move and still be a click, and how far from a point it still takes hold of it.
const REACH = { mouse: { click: 5, grab: 10 }, touch: { click: 10, grab: 20 } };
const DOUBLE_TAP = { ms: 350, pixels: 30 };
const TWIST_START = 0.2; // radians that two fingers turn before the map does, so that a pinch does not spin it
const PIXELS_A_RADIAN = 200;

export class Gestures {
  #pointers = new Map(); // the pixel of each that is down
  #press = null; // the gesture under way
  #lastTap = null;
  #wheel = null;

  /** `changed` is called after anything has moved. */
  constructor(canvas, navigation, measuring, changed) {
    Object.assign(this, { canvas, navigation, measuring });
    const listen = (type, handle) => {
      const listener = (event) => {
        handle(event, [event.offsetX, event.offsetY]);
        changed();
      };
      canvas.addEventListener(type, listener, { passive: false });
    };
    listen("pointerdown", (event, pixel) => this.#down(event, pixel));
    listen("pointermove", (event, pixel) => this.#move(event, pixel));
    listen("pointerup", (event, pixel) => this.#up(event, pixel));
    listen("pointercancel", (event) => this.#up(event, null));
    listen("wheel", (event, pixel) => this.#turnWheel(event, pixel));
    // Only this event says whether the system counts a press as the second of a double click.
    canvas.addEventListener("mousedown", (event) => {
      if (this.#press) {
        this.#press.isSecond = event.detail === 2;
      }
    });
    canvas.addEventListener("contextmenu", (event) => event.preventDefault());
    // Otherwise a tap would also be sent as a click, and a swipe would make the browser swallow the next tap on a button.
    canvas.addEventListener("touchstart", (event) => event.preventDefault(), { passive: false });
  }

  #down(event, pixel) {
    this.canvas.setPointerCapture(event.pointerId);
    this.navigation.finishGlide();
    this.#pointers.set(event.pointerId, pixel);
    if (this.#pointers.size > 1) {
      this.#press = { kind: "pinch", grip: this.navigation.grip(this.#fingers().middle), twist: 0 };
      return;
    }
    const reach = REACH[event.pointerType] ?? REACH.touch;
    const isPrimary = event.button === 0 && !event.shiftKey && !event.ctrlKey;
    this.#press = { kind: "click", reach, isPrimary, handle: isPrimary && this.measuring.handleAt(pixel, reach.grab) };
  }

  #move(event, pixel) {
    const last = this.#pointers.get(event.pointerId);
    if (!last) {
      this.canvas.classList.toggle("over-point", Boolean(this.measuring.handleAt(pixel, REACH.mouse.grab)));
      return;
    }
    const press = this.#press;
    if (press.kind === "click") {
      if (apart(pixel, last) < press.reach.click) {
        return;
      }
      this.#beginDrag(last);
    }
    const before = this.#pointers.size > 1 && this.#fingers();
    this.#pointers.set(event.pointerId, pixel);
    if (before) {
      this.#pinch(before, this.#fingers());
    } else if (press.kind === "point") {
      // The point keeps its offset from the finger, so that it does not jump as the drag begins.
      this.measuring.dragTo(minus(pixel, press.offset));
    } else if (press.kind === "orbit") {
      this.navigation.orbit(...minus(pixel, last));
    } else {
      this.navigation.pan(...minus(pixel, last), press.grip.point);
    }
  }

  #beginDrag(pixel) {
    const { navigation, measuring } = this;
    const press = this.#press;
    this.canvas.classList.add("dragged");
    if (press.handle) {
      Object.assign(press, { kind: "point", offset: minus(pixel, press.handle.pixel) });
      measuring.beginDrag(press.handle);
    } else if (press.isPrimary === (navigation.camera.view === "top")) {
      Object.assign(press, { kind: "pan", grip: navigation.grip(pixel) });
    } else {
      press.kind = "orbit";
      navigation.anchor();
    }
  }

  #pinch(before, after) {
    const press = this.#press;
    const turn = Math.atan2(Math.sin(after.angle - before.angle), Math.cos(after.angle - before.angle));
    this.navigation.zoom(before.width / after.width, press.grip);
    this.navigation.pan(...minus(after.middle, before.middle), press.grip.point);
    press.twist += turn;
    press.isTwisting ||= Math.abs(press.twist) > TWIST_START;
    if (press.isTwisting) {
      this.navigation.orbit(-turn * PIXELS_A_RADIAN, 0);
    }
  }

  #fingers() {
    const [a, b] = this.#pointers.values();
    const [dx, dy] = minus(b, a);
    return { middle: between(a, b, 0.5), width: Math.hypot(dx, dy) || 1, angle: Math.atan2(dy, dx) };
  }

  /** `pixel` is null if the browser has taken the gesture away. */
  #up(event, pixel) {
    if (!this.#pointers.delete(event.pointerId) || this.#pointers.size) {
      return;
    }
    const press = this.#press;
    this.#press = null;
    this.canvas.classList.remove("dragged");
    if (press.kind === "pan" || press.kind === "pinch") {
      this.navigation.anchor();
    }
    if (press.kind !== "click" || !pixel || !press.isPrimary) {
      return;
    }
    if (event.pointerType === "mouse" ? press.isSecond : this.#isSecondTap(event, pixel)) {
      this.#doubleClick(pixel);
    } else {
      this.measuring.click(pixel, press.reach.grab);
    }
  }

  #isSecondTap({ timeStamp }, pixel) {
    const last = this.#lastTap;
    const isSecond = last && timeStamp - last.timeStamp < DOUBLE_TAP.ms && apart(pixel, last.pixel) < DOUBLE_TAP.pixels;
    this.#lastTap = isSecond ? null : { timeStamp, pixel };
    return isSecond;
  }

  /** A double click ends a measurement that is being drawn, and otherwise goes to the place. */
  #doubleClick(pixel) {
    const navigation = this.navigation;
    if (!this.measuring.takeDoubleClick()) {
      const point = navigation.pick(pixel);
      if (point) {
        navigation.smoothly(() => navigation.focus(point));
      }
    }
  }

  #turnWheel(event, pixel) {
    const navigation = this.navigation;
    const view = () => JSON.stringify([pixel, navigation.camera.pose]);
    event.preventDefault();
    navigation.finishGlide();
    // Picking is slow without a graphics card, so a point is kept for as long as nothing but the wheel has moved.
    const grip = this.#wheel?.view === view() && this.#wheel.grip.isOnMap ? this.#wheel.grip : navigation.grip(pixel);
    // The wheel may count in lines, and a touchpad's pinch arrives as a small turn with Ctrl held.
    const rateInPixels = event.ctrlKey ? 0.01 : 0.0015;
    const rate = event.deltaMode === WheelEvent.DOM_DELTA_PIXEL ? rateInPixels : 0.05;
    navigation.zoom(Math.exp(clamp(event.deltaY * rate, -0.7, 0.7)), grip);
    this.#wheel = { view: view(), grip };
  }
}
