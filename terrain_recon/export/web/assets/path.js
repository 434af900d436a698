// The path that the vehicle drove, laid on the ground.

import { apart, between, clamp } from "./vectors.js";

const PATH_RISE = 0.15; // m above the ground
const ON_THIS_GROUND = 1; // m; a pose that is farther from the ground is on another level, such as a bridge

export class DrivenPath {
  /** `drives` are unbroken runs of poses. They may be those of a sensor on a mast, so they are let down. */
  constructor(drives, ground) {
    const rises = drives.flat().map(([x, y, z]) => z - ground.heightAt(x, y));
    const known = rises.filter(Number.isFinite).sort((a, b) => a - b);
    const drop = known[known.length >> 1] ?? 0;
    const laid = ([x, y, z]) => {
      const height = ground.heightAt(x, y);
      return [x, y, (Math.abs(z - drop - height) < ON_THIS_GROUND ? height : z - drop) + PATH_RISE];
    };
    this.runs = drives.map((drive) => drive.map(laid));
    this.length = 0;
    this.stations = this.runs.flatMap((run, number) =>
      run.map((at, i) => {
        this.length += i ? apart(drives[number][i], drives[number][i - 1]) : 0;
        return { at, along: this.length };
      }),
    );
  }

  /** Returns the points of a part, which is given as a run's number, its first point and its last. */
  part([run, first, last]) {
    return this.runs[run].slice(first, last + 1);
  }

  /** Returns the point that lies so many metres along the path. */
  at(along) {
    const stations = this.stations;
    let low = 0;
    let high = stations.length - 1;
    while (high - low > 1) {
      const middle = (low + high) >> 1;
      if (stations[middle].along <= along) {
        low = middle;
      } else {
        high = middle;
      }
    }
    const length = stations[high].along - stations[low].along;
    return between(
      stations[low].at,
      stations[high].at,
      length ? clamp((along - stations[low].along) / length, 0, 1) : 0,
    );
  }
}
