// The keys, which work wherever the focus is, unless the focused control has its own use for them.

import { byId } from "./dom.js";

const ARROW_PIXELS = { ArrowLeft: [40, 0], ArrowRight: [-40, 0], ArrowUp: [0, 40], ArrowDown: [0, -40] };
// These keys press the button that has this id.
const BUTTON_KEYS = {
  "+": "zoom-in",
  "=": "zoom-in",
  "-": "zoom-out",
  Home: "home",
  h: "home",
  n: "north",
  Delete: "remove",
  Backspace: "remove",
};

export function listenForKeys(navigation, measuring, changed) {
  /** Returns whether the key means anything. */
  function handle({ key, shiftKey, ctrlKey, metaKey, altKey, target }) {
    if (ctrlKey || metaKey) {
      const button = { z: shiftKey ? "redo" : "undo", y: "redo" }[key.toLowerCase()];
      byId(button)?.click();
      return Boolean(button);
    }
    const isMoving = key in ARROW_PIXELS || key === "Home";
    if (altKey || (isMoving && target.closest("#panel, #along"))) {
      return false;
    }
    if (key in ARROW_PIXELS) {
      navigation.finishGlide();
      navigation.anchor();
      navigation[shiftKey ? "orbit" : "pan"](...ARROW_PIXELS[key]);
    } else if (key in BUTTON_KEYS) {
      byId(BUTTON_KEYS[key]).click();
    } else if (key === "Escape") {
      measuring.finish();
    } else if (key === "Enter" && target === byId("map")) {
      measuring.click(navigation.camera.middle, 1);
    } else {
      return false;
    }
    return true;
  }

  addEventListener("keydown", (event) => {
    if (handle(event)) {
      event.preventDefault();
      changed();
    }
  });
}
