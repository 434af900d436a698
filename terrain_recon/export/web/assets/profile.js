// The chart of the ground's height along a distance, which can be read at any place.

import { byId, fixed, runsOf, svgElement, svgPath } from "./dom.js";
import { clamp, planDistance, rangeOf } from "./vectors.js";

// The chart is stretched to its element, so these are shares of that, from its top.
const CHART_TOP = 0.1;
const CHART_BOTTOM = 0.9;
const LEAST_SPAN = 0.2; // m of height, so that the noise of level ground is not drawn as hills

export class ProfileChart {
  #points = null;
  #rowOf = null;

  constructor(site, changed) {
    this.site = site;
    this.slider = byId("profile-place");
    const chart = byId("profile-chart");
    for (const type of ["pointerdown", "pointermove"]) {
      chart.addEventListener(type, (event) => {
        const { left, width } = chart.getBoundingClientRect();
        this.slider.value = clamp((event.clientX - left) / width, 0, 1) * this.slider.max;
        changed();
      });
    }
  }

  /** The point on the ground that is being read, or null. */
  get point() {
    const point = this.#points?.[this.slider.valueAsNumber];
    return point && !Number.isNaN(point[2]) ? point : null;
  }

  /** Shows these evenly spaced points, or nothing if there are none with a height. */
  show(points) {
    const shown = points?.some((point) => !Number.isNaN(point[2])) ? points : null;
    byId("profile").hidden = !shown;
    if (shown && shown !== this.#points) {
      this.#draw(shown);
    }
    this.#points = shown;
    if (shown) {
      this.#read();
    }
  }

  #heightText(z) {
    return `${fixed(z + this.site.origin[2], 2)} m`;
  }

  #draw(points) {
    const [low, high] = rangeOf(points.map((point) => point[2]).filter(Number.isFinite));
    const last = points.length - 1;
    this.#rowOf = (z) => CHART_BOTTOM - ((CHART_BOTTOM - CHART_TOP) * (z - low)) / Math.max(high - low, LEAST_SPAN);
    const runs = runsOf(points.map(([, , z], i) => (Number.isNaN(z) ? null : [i / last, this.#rowOf(z)])));
    const earth = runs.map((run) => [[run[0][0], 1], ...run, [run.at(-1)[0], 1]]);
    byId("profile-lines").replaceChildren(
      svgElement("path", { class: "earth", d: svgPath(earth) }),
      svgElement("path", { class: "ground", d: svgPath(runs) }),
    );
    byId("profile-range").textContent = `Lowest ${this.#heightText(low)}, highest ${this.#heightText(high)}`;
    this.slider.max = last;
    this.slider.value = last >> 1;
  }

  #read() {
    const index = this.slider.valueAsNumber;
    const along = planDistance(this.#points[0], this.#points[index]);
    const height = this.point ? `ground at ${this.#heightText(this.point[2])}` : "not mapped";
    const text = `${fixed(along, 2)} m along: ${height}`;
    byId("profile-reading").textContent = text;
    this.slider.setAttribute("aria-valuetext", text);
    const cursor = byId("profile-cursor");
    cursor.style.left = `${(100 * index) / this.slider.max}%`;
    cursor.style.setProperty("--row", this.point ? `${100 * this.#rowOf(this.point[2])}%` : "100%");
  }
}
