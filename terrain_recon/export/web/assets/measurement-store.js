// Keeps the measurements in the browser's local storage, so that they outlast the page.

import { byId } from "./dom.js";

export class MeasurementStore {
  #key;
  #saved = null;

  /** All local files may share one storage, and a new export may replace the file, so the key tells them apart. */
  constructor(site) {
    this.#key = `terrain_recon ${location.pathname} ${site.origin} ${byId("data").textContent.length}`;
  }

  /** Returns the measurements of the last visit, or none if the browser refuses storage. */
  load() {
    try {
      this.#saved = JSON.parse(localStorage.getItem(this.#key)) ?? [];
    } catch {
      this.#saved = [];
    }
    return this.#saved;
  }

  /** Stores the measurements if they have changed. */
  save(measurements) {
    if (measurements !== this.#saved) {
      this.#saved = measurements;
      try {
        localStorage.setItem(this.#key, JSON.stringify(measurements));
      } catch {
        // The storage is refused or full, and the measurements last only as long as the page.
      }
    }
  }
}
