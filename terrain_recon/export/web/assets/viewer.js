// Joins the controls to the map.
//
// Every input takes effect at once, and only the drawing waits for the next frame. A click that comes before that frame
// thus meets the same state as one that comes after it.

import { describeSite } from "./about.js";
import { Camera } from "./camera.js";
import { byId, element, showPressed } from "./dom.js";
import { Gestures } from "./gestures.js";
import { listenForKeys } from "./keyboard.js";
import { showBearings, showLegend } from "./legend.js";
import { MeasurementStore } from "./measurement-store.js";
import { MeasurementView } from "./measurement-view.js";
import { Measuring } from "./measuring.js";
import { Navigation, viewOf } from "./navigation.js";
import { Ride } from "./ride.js";
import { Scene } from "./scene.js";

const BUTTON_ZOOM = 1.6;
const ROOM_FOR_THE_PANEL = "(min-width: 900px) and (min-height: 480px)"; // On such a screen it is open at first.

export class Viewer {
  #panel = matchMedia(ROOM_FOR_THE_PANEL).matches ? "about" : ""; // or "layers" or "measure"; "" while it is folded
  #isFrameDue = false;
  #canvasSize = "";

  constructor(site, gl) {
    const changed = () => this.#changed();
    this.site = site;
    this.camera = new Camera(site, gl.canvas);
    this.scene = new Scene(site, this.camera, gl);
    this.navigation = new Navigation(this.camera, (pixel) => this.scene.pick(pixel)?.point ?? null, coveredRectangles);
    // A folded panel stays folded, so that nothing moves under a finger. The label on the map gives the result.
    this.measuring = new Measuring(site, this.camera, this.scene, () => {
      this.#panel &&= "measure";
    });
    this.store = new MeasurementStore(site);
    this.measuring.resume(this.store.load());
    this.measurements = new MeasurementView(site, this.measuring, changed);
    this.ride = new Ride(site.path, this.navigation);
    this.gestures = new Gestures(gl.canvas, this.navigation, this.measuring, changed);
    listenForKeys(this.navigation, this.measuring, changed);
    describeSite(site, (points) => this.navigation.smoothly(() => this.navigation.focus(...viewOf(points))));
    this.#connectPanel();
    this.#connectMapControls();
    for (const type of ["click", "input", "resize"]) {
      addEventListener(type, changed);
    }
    // A phone takes the graphics memory away from a page in the background.
    gl.canvas.addEventListener("webglcontextlost", (event) => event.preventDefault());
    gl.canvas.addEventListener("webglcontextrestored", () => {
      this.scene.upload();
      changed();
    });
    this.#setLayer(site.layers[0]);
    changed();
  }

  #connectPanel() {
    const { site, scene, measuring } = this;
    const toggle = (panel) => {
      this.#panel = this.#panel === panel ? "" : panel;
    };
    for (const button of byId("dock").children) {
      const name = button.dataset.dock;
      button.onclick = () => {
        if (name === "about" || name === "layers") {
          toggle(name);
        } else if (name === measuring.tool) {
          toggle("measure");
        } else {
          measuring.setTool(name);
          this.#panel = "measure";
        }
      };
    }
    for (const layer of site.layers) {
      const button = element("button", { onclick: () => this.#setLayer(layer) }, layer.name);
      button.dataset.layer = site.layers.indexOf(layer);
      byId("layer-choices").append(button);
    }
    for (const [id, property, isOffered] of [
      ["show-structure", "showsStructure", site.structure],
      ["show-path", "showsPath", site.path.length],
    ]) {
      byId(id).disabled = !isOffered;
      byId(id).oninput = () => Object.assign(scene, { [property]: byId(id).checked });
    }
    byId("undo").onclick = () => measuring.undo();
    byId("redo").onclick = () => measuring.redo();
    byId("remove").onclick = () => measuring.removeChosen();
    byId("clear").onclick = () => measuring.clear();
    // A message stays until the user does anything else.
    for (const type of ["pointerdown", "wheel"]) {
      addEventListener(type, () => Object.assign(measuring, { message: "" }), { capture: true, passive: true });
    }
  }

  #connectMapControls() {
    const { camera, navigation } = this;
    const moves = {
      home: () => navigation.home(),
      north: () => navigation.faceNorth(),
      "zoom-in": () => navigation.zoom(1 / BUTTON_ZOOM, navigation.grip(camera.middle)),
      "zoom-out": () => navigation.zoom(BUTTON_ZOOM, navigation.grip(camera.middle)),
    };
    for (const [id, move] of Object.entries(moves)) {
      byId(id).onclick = () => navigation.smoothly(move);
    }
    for (const button of byId("views").children) {
      const view = button.dataset.view;
      button.disabled = view === "ride" && !this.site.path.length;
      button.onclick = () => {
        navigation.smoothly(() => navigation.setView(view));
        this.ride.play(view === "ride");
      };
    }
  }

  #setLayer(layer) {
    this.scene.paint(layer);
    showLegend(this.site, layer);
    showPressed("layer", String(this.site.layers.indexOf(layer)));
  }

  /** Brings the controls and the readings up to date, and asks for a frame. */
  #changed() {
    const { camera, measuring } = this;
    document.body.dataset.panel = this.#panel;
    showPressed("dock", this.#panel === "measure" ? measuring.tool : this.#panel);
    for (const button of byId("dock").children) {
      button.classList.toggle("armed", button.dataset.dock === measuring.tool);
    }
    if (String(camera.size) !== this.#canvasSize) {
      this.#canvasSize = String(camera.size);
      this.navigation.resized();
    }
    document.body.dataset.view = camera.view;
    showPressed("view", camera.view);
    byId("zoom-in").disabled = camera.view === "ride";
    byId("zoom-out").disabled = camera.view === "ride";
    this.ride.update();
    this.store.save(measuring.state.measurements);
    this.measurements.update();
    this.measurements.mark(camera);
    showBearings(this.site, camera);
    document.body.dataset.state = "drawing";
    if (!this.#isFrameDue) {
      this.#isFrameDue = true;
      requestAnimationFrame((now) => this.#drawFrame(now));
    }
  }

  #drawFrame(now) {
    const isMoving = this.ride.isPlaying || this.navigation.isGliding;
    this.#isFrameDue = false;
    if (isMoving) {
      this.ride.advance(now);
      this.navigation.advance(now);
      this.#changed();
    }
    this.scene.draw();
    document.body.dataset.state = isMoving ? "drawing" : "ready";
  }
}

/** Returns the rectangles of the canvas that lie under controls. */
function coveredRectangles() {
  const canvas = byId("map").getBoundingClientRect();
  return [...document.querySelectorAll("#stage .control, #scale")]
    .map((control) => control.getBoundingClientRect())
    .filter((box) => box.width)
    .map((box) => new DOMRect(box.left - canvas.left, box.top - canvas.top, box.width, box.height));
}
