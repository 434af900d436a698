// The measuring tools: their points, their marks on the map and their readings. Text is only ever set as text.

const byId = id => document.getElementById(id);
const fixed = (value, digits) => (+value.toFixed(digits) + 0).toFixed(digits);
const amount = (value, unit) => `${value.toLocaleString("en", { minimumFractionDigits: 2, maximumFractionDigits: 2 })} ${unit}`;

function textElement(tag, text) {
  return Object.assign(document.createElement(tag), { textContent: text });
}

function svgElement(tag, attributes, text = "") {
  const element = document.createElementNS(byId("marks").namespaceURI, tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return Object.assign(element, { textContent: text });
}

function fillList(list, rows) {
  list.replaceChildren(...rows.flatMap(([name, value]) => [textElement("dt", name), textElement("dd", value)]));
}

// The unbroken runs of a line that has nulls for gaps.
function runsOf(pixels) {
  const runs = [[]];
  for (const pixel of pixels) if (pixel) runs.at(-1).push(pixel); else runs.push([]);
  return runs.filter(run => run.length);
}

const svgPath = runs => runs.map(run => `M${run.join("L")}`).join("");

const TOOLS = {
  point: { title: "Point", most: 1, least: 1, hint: "" },
  distance: { title: "Distance", most: 2, least: 2, hint: "Choose two points on the map." },
  area: { title: "Area and volume", most: Infinity, least: 3, hint: "Choose three or more corners, in order around the outline." },
};

class Measurement {
  tool = "point";
  points = [];
  line = [];

  constructor(site) { this.site = site; }

  add(point) {
    if (this.points.length && planDistance(point, this.points.at(-1)) < 1e-3) return;  // a double click
    this.set(this.points.length < TOOLS[this.tool].most ? [...this.points, point] : [point]);
  }

  set(points, tool = this.tool) {
    Object.assign(this, { points, tool });
    const { title, least, hint } = TOOLS[tool], isComplete = points.length >= least;
    this.line = tool === "area" && points.length > 1 ? edgesOf(points).flatMap(edge => this.#draped(...edge)) : points;
    byId("profile").replaceChildren();
    const [rows, note] = isComplete ? this[tool](...points) : [[], hint];
    fillList(byId("readings"), rows);
    byId("result-title").textContent = title;
    byId("hint").textContent = note;
    byId("undo").hidden = tool !== "area" || !points.length;
    byId("clear").hidden = !points.length;
    byId("result").hidden = tool === "point" && !points.length;
  }

  point(point) {
    const site = this.site, [x, y, z] = plus(point, site.origin), place = site.placeAt(...point), ground = site.ground;
    const rows = [[site.crs ? "Easting" : "x", `${fixed(x, 2)} m`], [site.crs ? "Northing" : "y", `${fixed(y, 2)} m`]];
    rows.push(["Height", `${fixed(z, 2)} m`]);
    if (site.degrees) {
      const [longitude, latitude] = site.degreesAt(...point);
      rows.push(["Latitude", `${fixed(latitude, 7)}°`], ["Longitude", `${fixed(longitude, 7)}°`]);
    }
    const rise = point[2] - site.groundAt(...point);
    if (rise > 0) rows.push(["Above the ground", `${fixed(rise, 2)} m`]);
    else if (ground.flags[place] & IS_JUDGED) rows.push(["Slope", `${ground.slope[place]}°`]);
    return [rows, ""];
  }

  distance(a, b) {
    const level = planDistance(a, b), rise = b[2] - a[2];
    this.#plot(profile(this.site, a, b).map(point => point[2] + this.site.origin[2]), level);
    const rows = [["Distance", amount(Math.hypot(level, rise), "m")], ["Horizontal", amount(level, "m")]];
    return [[...rows, ["Height difference", `${fixed(rise, 2)} m, ${fixed(Math.atan2(rise, level) * 180 / Math.PI, 1)}°`]], ""];
  }

  area(...corners) {
    if (crossesItself(corners)) return [[], "The outline crosses itself. Undo the last corner, or go on around."];
    const perimeter = edgesOf(corners).reduce((sum, edge) => sum + planDistance(...edge), 0), found = volumes(this.site, corners);
    const rows = [["Area", amount(planArea(corners), "m²")], ["Perimeter", amount(perimeter, "m")]];
    if (!found) return [rows, "The ground along the outline was not seen, so there is no base for a volume."];
    rows.push(["Volume above", amount(found.above, "m³")], ["Volume below", amount(found.below, "m³")]);
    const unseen = found.unseen > 0.005 ? ` ${fixed(100 * found.unseen, 0)}% of the area was not seen, and is left out.` : "";
    return [rows, `Volumes are of the ground, against a plane fitted to the outline.${unseen}`];
  }

  mark(project) {
    const isArea = this.tool === "area", d = svgPath(runsOf(this.line.map(project)));
    const dots = this.points.map(project).filter(Boolean).map(([cx, cy]) => svgElement("circle", { cx, cy, r: 5.5 }));
    byId("marks").replaceChildren(svgElement("path", { d, class: isArea ? "area" : "" }), ...dots);
  }

  #draped(a, b) {
    return [a, ...profile(this.site, a, b).filter((point, i) => i % 4 === 3 && !isNaN(point[2])), b];
  }

  #plot(heights, length) {
    const seen = heights.filter(Number.isFinite);
    if (!seen.length) return;
    const low = Math.min(...seen), high = Math.max(...seen, low + 0.2), [left, right, top, bottom] = [48, 278, 8, 78];
    const runs = runsOf(heights.map((z, i) =>
      isNaN(z) ? null : [left + (right - left) * i / (heights.length - 1), bottom - (bottom - top) * (z - low) / (high - low)]));
    const label = (x, y, text, anchor = "end") => svgElement("text", { x, y, "text-anchor": anchor }, text);
    byId("profile").replaceChildren(
      svgElement("path", { class: "grid", d: `M${left},${top}H${right}M${left},${bottom}H${right}` }),
      svgElement("path", { class: "earth", d: svgPath(runs.map(run => [[run[0][0], bottom], ...run, [run.at(-1)[0], bottom]])) }),
      svgElement("path", { class: "ground", d: svgPath(runs) }),
      label(left - 5, top + 3, fixed(high, 2)), label(left - 5, bottom + 3, fixed(low, 2)),
      label(left, 93, "0", "start"), label(right, 93, `${fixed(length, 1)} m`), label(163, 93, "Ground profile, m", "middle"),
    );
  }
}
