// Plays the drive back, as seen from the vehicle.

import { byId, fixed } from "./dom.js";
import { clamp } from "./vectors.js";

const RIDE_SECONDS = 90; // for the whole drive
const LEAST_RIDE_SPEED = 5; // m/s
const LONGEST_FRAME = 0.5; // s; after a longer wait, as in a hidden tab, the ride does not leap ahead

export class Ride {
  isPlaying = false;
  #lastFrame = 0;

  constructor(path, navigation) {
    this.length = path.length;
    this.navigation = navigation;
    this.slider = Object.assign(byId("along"), { max: path.length, value: 0 });
    this.slider.oninput = () => navigation.ride(this.slider.valueAsNumber);
    byId("play").onclick = () => this.play(!this.isPlaying);
  }

  get #hasEnded() {
    return this.slider.valueAsNumber >= this.length - 1e-3;
  }

  play(wanted) {
    if (wanted && this.#hasEnded) {
      this.slider.value = 0;
    }
    this.isPlaying = wanted;
    this.#lastFrame = performance.now();
  }

  /** Moves on to this moment, in milliseconds. */
  advance(now) {
    if (this.isPlaying) {
      const speed = Math.max(this.length / RIDE_SECONDS, LEAST_RIDE_SPEED);
      this.slider.valueAsNumber += speed * clamp((now - this.#lastFrame) / 1000, 0, LONGEST_FRAME);
      this.#lastFrame = now;
      this.isPlaying = !this.#hasEnded;
      this.navigation.ride(this.slider.valueAsNumber);
    }
  }

  update() {
    const isRiding = this.navigation.camera.view === "ride";
    this.isPlaying &&= isRiding;
    byId("ride").hidden = !isRiding;
    byId("play").textContent = this.isPlaying ? "Pause" : "Play";
    byId("ridden").textContent = `${fixed(this.slider.valueAsNumber, 0)} m`;
  }
}
