// The legend of a layer, the scale bar and the compass.

import { byId, element } from "./dom.js";
import { DOUBTFUL_COLOR } from "./scene.js";

const SCALE_BAR_PIXELS = 90; // at the most

/** Fills both copies of the legend: the one in the panel, and the one that lies on the map while that is not shown. */
export function showLegend(site, layer) {
  const swatches = [...layer.swatches];
  if (site.structure && !layer.structureCodes && !layer.showsPhotos) {
    swatches.push(["Standing objects", layer.structurePalette.slice(0, 3)]);
  }
  if (site.doubtfulParts.length) {
    swatches.push(["Doubtful stretch", DOUBTFUL_COLOR]);
  }
  for (const legend of document.querySelectorAll(".legend")) {
    legend.replaceChildren(
      element("div", { className: "title" }, layer.title),
      ...(layer.ramp ? rampOf(layer) : []),
      element("div", { className: "swatches" }, ...swatches.map(swatchOf)),
    );
  }
  // Photos explain themselves, so they get the whole canvas.
  byId("map-legend").hidden = layer.showsPhotos && !site.doubtfulParts.length;
}

function rampOf({ ramp: { values, colors }, ticks }) {
  const span = values.at(-1) - values[0];
  // The ends are widened, or the colour of a limit would be a hairline.
  const stops = colors.map((color, i) => `rgb(${color}) ${3 + (94 * (values[i] - values[0])) / span}%`);
  const bar = element("div", { className: "ramp" });
  bar.style.background = `linear-gradient(to right, ${stops})`;
  return [bar, element("div", { className: "ticks" }, ...ticks.map((tick) => element("span", {}, tick)))];
}

function swatchOf([name, color]) {
  const patch = element("i", {});
  patch.style.background = `rgb(${color})`;
  return element("span", {}, patch, name);
}

export function showBearings(site, camera) {
  const longest = SCALE_BAR_PIXELS * camera.metresAPixel();
  const unit = 10 ** Math.floor(Math.log10(longest));
  const length =
    [5, 2, 1].map((digit) => Number((digit * unit).toPrecision(1))).find((each) => each <= longest) ?? unit;
  const text = length < 1000 ? `${length} m` : `${length / 1000} km`;
  byId("scale-length").textContent = camera.view === "top" ? text : `${text} at centre`;
  byId("scale-bar").style.width = `${length / camera.metresAPixel()}px`;
  byId("needle").style.rotate = `${site.north - camera.yaw}rad`;
}
