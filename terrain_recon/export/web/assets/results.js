// Works out what each kind of measurement shows: its readings, a note, its label and its line on the map.

import { fixed } from "./dom.js";
import { crossesItself, edgesOf, planArea, profile, volumes } from "./survey.js";
import { planDistance, plus } from "./vectors.js";

const NOTABLE_SHARE = 0.005; // of an area
const DRAPING_STRIDE = 4; // samples between the points of an outline as it is drawn

const amount = (value, unit) =>
  `${value.toLocaleString("en", { minimumFractionDigits: 2, maximumFractionDigits: 2 })} ${unit}`;

const results = new WeakMap(); // A measurement never changes, so its result is worked out once.

export function resultOf(site, measurement) {
  if (!results.has(measurement)) {
    const describe = { point: ofPoint, distance: ofDistance, area: ofArea }[measurement.tool];
    results.set(measurement, { rows: [], note: "", label: "", line: [], ...describe(site, measurement) });
  }
  return results.get(measurement);
}

function ofPoint(site, { points: [point] }) {
  const [x, y, z] = plus(point, site.origin).map((metres) => `${fixed(metres, 2)} m`);
  const rows = [
    [site.crs ? "Easting" : "x", x],
    [site.crs ? "Northing" : "y", y],
    ["Height", z],
  ];
  if (site.degrees) {
    const [longitude, latitude] = site.degreesAt(...point);
    rows.push(["Latitude", `${fixed(latitude, 7)}°`], ["Longitude", `${fixed(longitude, 7)}°`]);
  }
  const rise = point[2] - site.ground.heightAt(...point);
  if (rise > 0) {
    rows.push(["Above the ground", amount(rise, "m")]);
  } else {
    const index = site.ground.indexAt(...point);
    const readings = site.layers.map((layer) => [layer.name, layer.readings[layer.groundCodes[index]]]);
    rows.push(...readings.filter(([, reading]) => reading));
  }
  return { rows, label: `Height ${z}` };
}

function ofDistance(site, { points }) {
  if (points.length < 2) {
    return { note: "Choose the other end." };
  }
  const [a, b] = points;
  const level = planDistance(a, b);
  const rise = b[2] - a[2];
  const length = amount(Math.hypot(level, rise), "m");
  const rows = [
    ["Distance", length],
    ["Horizontal", amount(level, "m")],
    ["Rise", `${fixed(rise, 2)} m, ${fixed((Math.atan2(rise, level) * 180) / Math.PI, 1)}°`],
  ];
  return { rows, label: length, line: points, profile: profile(site.ground, a, b) };
}

function ofArea({ ground }, { points, isOpen }) {
  const isKept = (point, i) => i % DRAPING_STRIDE === DRAPING_STRIDE - 1 && !Number.isNaN(point[2]);
  const line = edgesOf(points).flatMap(([a, b]) => [a, ...profile(ground, a, b).filter(isKept), b]);
  if (points.length < 3) {
    return { line, note: "Choose the next corner." };
  }
  if (crossesItself(points)) {
    return { line, note: "The outline crosses itself. Drag a corner, or remove one." };
  }
  const label = amount(planArea(points), "m²");
  const perimeter = edgesOf(points).reduce((sum, edge) => sum + planDistance(...edge), 0);
  const rows = [
    ["Area", label],
    ["Perimeter", amount(perimeter, "m")],
  ];
  const notes = isOpen ? ["Add corners, or choose the first one to finish."] : [];
  const found = volumes(ground, points);
  if (found) {
    rows.push(["Volume above", amount(found.above, "m³")], ["Volume below", amount(found.below, "m³")]);
    notes.push("Volumes are of the ground, against a plane fitted to the outline.");
    for (const [share, words] of [
      [found.filledIn, "was filled in, not measured"],
      [found.unknown, "was not mapped, and is left out"],
    ]) {
      notes.push(share > NOTABLE_SHARE ? `${fixed(100 * share, 0)}% of the area ${words}.` : "");
    }
  } else {
    notes.push("The ground along the outline was not mapped, so there is no base for a volume.");
  }
  return { rows, label, line, note: notes.filter(Boolean).join(" ") };
}
