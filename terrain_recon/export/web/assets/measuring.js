// The measurements and all that the user does to them. Each change makes a new state, so any can be undone.

import { apart, leastBy } from "./vectors.js";

const ON_THE_GROUND = 0.02; // m
const NOTHING_THERE = "Nothing was mapped there. Choose a place on the map.";

/** Tells whether the next click adds a point to this measurement. */
const isUnfinished = ({ tool, points, isOpen }) =>
  tool === "area" ? isOpen : tool === "distance" && points.length < 2;

export class Measuring {
  tool = "point";
  message = ""; // why the last click placed nothing
  // Each measurement has a tool and points. `current` is the one that the panel shows, and `chosen` one of its points.
  state = { measurements: [], current: null, chosen: -1 };
  past = [];
  future = [];
  #beforeClick = null;

  /** `used` is called when the user has placed or chosen a point. */
  constructor(site, camera, scene, used) {
    Object.assign(this, { site, camera, scene, used });
  }

  /** Goes on with the measurements of an earlier visit. */
  resume(measurements) {
    const current = measurements.at(-1) ?? null;
    this.#restore({ measurements, current, chosen: current ? current.points.length - 1 : -1 });
  }

  setTool(tool) {
    if (tool !== this.tool) {
      const current = this.state.measurements.findLast((each) => each.tool === tool) ?? null;
      this.tool = tool;
      this.state = { ...this.state, current, chosen: current ? current.points.length - 1 : -1 };
    }
  }

  /** Returns the point of a measurement that is nearest to a pixel, if one lies within `reach` pixels. */
  handleAt(pixel, reach, measurements = this.state.measurements) {
    const project = this.camera.projection();
    const handles = measurements.flatMap((measurement) =>
      measurement.points.map((point, index) => ({ measurement, index, pixel: project(point) })),
    );
    const near = handles.filter((handle) => handle.pixel && apart(handle.pixel, pixel) <= reach);
    return leastBy(near.reverse(), (handle) => apart(handle.pixel, pixel));
  }

  /** Places a point, chooses one that is there already, or closes an outline on its first corner. */
  click(pixel, reach) {
    const { measurements, current } = this.state;
    const drawn = current && isUnfinished(current) ? current : null;
    const choosable = drawn ? [drawn] : measurements.filter((each) => each.tool === this.tool && each.tool !== "point");
    const handle = this.handleAt(pixel, reach, choosable);
    const point = handle ? null : this.#pointAt(pixel, this.tool);
    this.#beforeClick = { state: this.state, past: this.past, future: this.future, wasDrawing: Boolean(drawn) };
    this.message = handle || point ? "" : NOTHING_THERE;
    if (drawn && handle?.index === 0 && drawn.points.length >= 3) {
      this.finish();
    } else if (handle) {
      this.#choose(handle);
    } else if (point && drawn) {
      this.#remember();
      this.#replace(drawn, { ...drawn, points: [...drawn.points, point] }, drawn.points.length);
    } else if (point) {
      // A point replaces the last one, but distances and areas stay on the map.
      const replaced = measurements.find((each) => each.tool === "point" && this.tool === "point");
      this.#remember();
      this.#replace(replaced, { tool: this.tool, points: [point], isOpen: true }, 0);
    }
    if (!this.message) {
      this.used();
    }
  }

  /** If the first click of a double click went on with a measurement, ends that and returns true. Else takes it back. */
  takeDoubleClick() {
    const { wasDrawing, ...before } = this.#beforeClick ?? {};
    this.#beforeClick = null;
    if (wasDrawing) {
      this.finish();
    } else {
      Object.assign(this, before);
    }
    return wasDrawing;
  }

  /** Closes the outline that is being drawn. */
  finish() {
    const { current, chosen } = this.state;
    if (current?.isOpen && current.points.length >= 3) {
      this.#remember();
      this.#replace(current, { ...current, isOpen: false }, chosen);
    }
  }

  beginDrag(handle) {
    this.#choose(handle);
    this.#remember();
    this.used();
  }

  dragTo(pixel) {
    const { current, chosen } = this.state;
    const point = current && this.#pointAt(pixel, current.tool);
    this.message = point ? "" : NOTHING_THERE;
    if (point) {
      this.#replace(
        current,
        { ...current, points: current.points.map((old, i) => (i === chosen ? point : old)) },
        chosen,
      );
    }
  }

  removeChosen() {
    const { current, chosen } = this.state;
    const points = current.points.filter((_, i) => i !== chosen);
    const left = points.length ? { ...current, points, isOpen: current.isOpen || points.length < 3 } : null;
    this.#remember();
    this.#replace(current, left, points.length - 1);
  }

  clear() {
    this.#remember();
    this.state = { measurements: [], current: null, chosen: -1 };
  }

  undo() {
    this.future = [...this.future, this.state];
    this.#restore(this.past.at(-1));
    this.past = this.past.slice(0, -1);
  }

  redo() {
    this.past = [...this.past, this.state];
    this.#restore(this.future.at(-1));
    this.future = this.future.slice(0, -1);
  }

  #restore(state) {
    this.state = state;
    this.tool = state.current?.tool ?? this.tool;
  }

  #remember() {
    this.past = [...this.past, this.state];
    this.future = [];
  }

  #choose({ measurement, index }) {
    this.#restore({ ...this.state, current: measurement, chosen: index });
  }

  /** Puts `current` in the place of `old`. Either may be missing. */
  #replace(old, current, chosen) {
    const others = this.state.measurements.filter((each) => each !== old);
    this.state = { measurements: current ? [...others, current] : others, current, chosen };
  }

  /** Returns the point that is meant by a pixel, or null. An area lies on the ground, so its corner goes to a thing's foot. */
  #pointAt(pixel, tool) {
    const ground = this.site.ground;
    const seen = this.scene.pick(pixel);
    if (!seen) {
      return null;
    }
    const [x, y, z] = seen.point;
    // Far ground is drawn coarsely, so a point on it takes its height from the samples.
    const height = tool === "area" ? ground.heightNear(x, y) : ground.heightAt(x, y);
    const isOnGround = tool === "area" || seen.isGround || Math.abs(z - height) < ON_THE_GROUND;
    return isOnGround && !Number.isNaN(height) ? [x, y, height] : seen.point;
  }
}
