// Profiles, areas and volumes, computed on the ground's samples.

import { between, clamp, meanOf, planDistance, rangeOf } from "./vectors.js";

const MOST_PROFILE_POINTS = 1000;
const MOST_VOLUME_SAMPLES = 250_000;

export const edgesOf = (corners) => corners.map((corner, i) => [corner, corners[(i + 1) % corners.length]]);

/** Returns evenly spaced points on the ground from a to b. Their z is NaN where it is not known. */
export function profile(ground, a, b) {
  const steps = clamp(Math.ceil(planDistance(a, b) / ground.spacing), 1, MOST_PROFILE_POINTS);
  return Array.from({ length: steps + 1 }, (_, step) => {
    const [x, y] = between(a, b, step / steps);
    return [x, y, ground.heightAt(x, y)];
  });
}

/** Returns the area of a polygon as seen from above, by the shoelace formula. */
export function planArea(corners) {
  return Math.abs(edgesOf(corners).reduce((sum, [a, b]) => sum + a[0] * b[1] - b[0] * a[1], 0)) / 2;
}

export function crossesItself(corners) {
  const side = ([a, b], point) => (b[0] - a[0]) * (point[1] - a[1]) - (b[1] - a[1]) * (point[0] - a[0]);
  const separates = (edge, [a, b]) => side(edge, a) * side(edge, b) < -1e-12;
  const edges = edgesOf(corners);
  return edges.some((one) => edges.some((other) => separates(one, other) && separates(other, one)));
}

/**
 * Returns the volumes of the ground above and below the plane that best fits the outline, and the shares of the area
 * that were filled in and that are unknown. Returns null if too little of the outline lies on known ground.
 */
export function volumes(ground, corners) {
  const rim = edgesOf(corners)
    .flatMap((edge) => profile(ground, ...edge))
    .filter((point) => !Number.isNaN(point[2]));
  if (rim.length < 3) {
    return null;
  }
  const base = fittedPlane(rim);
  const whole = planArea(corners);
  const sums = { above: 0, below: 0, filledIn: 0, unknown: 0 };
  forEachPatch(corners, Math.max(ground.spacing / 2, Math.sqrt(whole / MOST_VOLUME_SAMPLES)), (x, y, area) => {
    const index = ground.indexAt(x, y);
    if (index < 0) {
      sums.unknown += area / whole;
      return;
    }
    const rise = ground.heightAt(x, y) - base(x, y);
    sums[rise > 0 ? "above" : "below"] += Math.abs(rise) * area;
    sums.filledIn += ground.columns.measured[index] ? 0 : area / whole;
  });
  return sums;
}

/** Cuts a polygon along scan lines into patches of about `step` metres a side, and visits the middle of each. */
function forEachPatch(corners, step, visit) {
  const edges = edgesOf(corners);
  const [south, north] = rangeOf(corners.map((corner) => corner[1]));
  const rows = Math.ceil((north - south) / step);
  const depth = (north - south) / rows;
  for (let row = 0; row < rows; row++) {
    const y = south + (row + 0.5) * depth;
    const crossings = edges
      .filter(([a, b]) => a[1] > y !== b[1] > y)
      .map(([a, b]) => between(a, b, (y - a[1]) / (b[1] - a[1]))[0])
      .sort((a, b) => a - b);
    for (let i = 0; i < crossings.length; i += 2) {
      const columns = Math.ceil((crossings[i + 1] - crossings[i]) / step);
      const width = (crossings[i + 1] - crossings[i]) / columns;
      for (let column = 0; column < columns; column++) {
        visit(crossings[i] + (column + 0.5) * width, y, width * depth);
      }
    }
  }
}

/** Returns the least-squares plane of some points, as a function of x and y. */
function fittedPlane(points) {
  const mean = meanOf(points);
  const moment = (a, b) => points.reduce((sum, point) => sum + (point[a] - mean[a]) * (point[b] - mean[b]), 0);
  const xx = moment(0, 0) + 1e-6;
  const yy = moment(1, 1) + 1e-6;
  const xy = moment(0, 1);
  const determinant = xx * yy - xy * xy;
  const east = (moment(0, 2) * yy - moment(1, 2) * xy) / determinant;
  const north = (moment(1, 2) * xx - moment(0, 2) * xy) / determinant;
  return (x, y) => mean[2] + east * (x - mean[0]) + north * (y - mean[1]);
}
