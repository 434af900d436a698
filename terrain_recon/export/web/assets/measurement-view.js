// Shows the measurements: the current one's readings in the panel, and the marks of all of them on the map.

import { byId, listRows, runsOf, svgElement, svgPath } from "./dom.js";
import { ProfileChart } from "./profile.js";
import { resultOf } from "./results.js";
import { clamp, meanOf } from "./vectors.js";

const INSTRUCTIONS = {
  point: "Choose a place on the map to see its position and height.",
  distance: "Choose two places on the map to see their distance and the ground between them.",
  area: "Choose the corners of an outline, in order, to see its area and volume.",
};
const LABEL_ROOM = [56, 16]; // pixels that a label keeps from the canvas's sides, and from its top and bottom

export class MeasurementView {
  #shown;

  constructor(site, measuring, changed) {
    this.site = site;
    this.measuring = measuring;
    this.chart = new ProfileChart(site, changed);
  }

  update() {
    const { state, tool, past, future, message } = this.measuring;
    const result = state.current && resultOf(this.site, state.current);
    if (result !== this.#shown) {
      this.#shown = result;
      byId("readings").replaceChildren(...listRows(result?.rows ?? []));
    }
    byId("hint").textContent = result ? result.note : INSTRUCTIONS[tool];
    byId("message").textContent = message;
    byId("undo").disabled = !past.length;
    byId("redo").disabled = !future.length;
    byId("remove").disabled = !state.current;
    byId("clear").disabled = !state.measurements.length;
    this.chart.show(result?.profile);
  }

  mark(camera) {
    const project = camera.projection();
    const marks = this.measuring.state.measurements.flatMap((each) => this.#marksOf(each, project, camera.size));
    const read = this.chart.point && project(this.chart.point);
    if (read) {
      marks.push(svgElement("circle", { class: "read", cx: read[0], cy: read[1], r: 4 }));
    }
    byId("marks").replaceChildren(...marks);
  }

  #marksOf(measurement, project, size) {
    const { current, chosen } = this.measuring.state;
    const { line, label } = resultOf(this.site, measurement);
    const d = svgPath(runsOf(line.map(project)));
    const marks = [svgElement("path", { class: "casing", d }), svgElement("path", { class: measurement.tool, d })];
    for (const [index, pixel] of measurement.points.map(project).entries()) {
      if (pixel) {
        const kind = measurement === current && index === chosen ? "handle chosen" : "handle";
        marks.push(svgElement("circle", { class: kind, cx: pixel[0], cy: pixel[1], r: 6.5 }));
      }
    }
    const middle = project(meanOf(measurement.points));
    if (label && middle?.every((at, axis) => at > 0 && at < size[axis])) {
      const raised = [middle[0], middle[1] - (measurement.tool === "area" ? 0 : 20)];
      const [x, y] = raised.map((at, axis) => clamp(at, LABEL_ROOM[axis], size[axis] - LABEL_ROOM[axis]));
      marks.push(svgElement("text", { x, y }, label));
    }
    return marks;
  }
}
