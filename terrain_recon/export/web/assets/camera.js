// The camera's pose and projection. It looks at `target` from `distance` away.
// Yaw is clockwise from the y axis and pitch is downwards, both in radians.

import { clamp, dot, minus, plus, scaled } from "./vectors.js";

const HALF_VIEW = Math.tan((25 * Math.PI) / 180); // across the window's shorter side
const RIDING_HALF_VIEW = Math.tan((33 * Math.PI) / 180);

export class Camera {
  view = "orbit"; // or "top", which has no perspective, or "ride"
  target = [0, 0, 0];
  distance = 100;
  yaw = 0;
  pitch = 1;

  constructor(site, canvas) {
    this.site = site;
    this.canvas = canvas;
  }

  get pose() {
    const { view, target, distance, yaw, pitch } = this;
    return { view, target, distance, yaw, pitch };
  }

  set pose(pose) {
    Object.assign(this, pose);
  }

  get size() {
    return [this.canvas.clientWidth, this.canvas.clientHeight];
  }

  get middle() {
    return scaled(this.size, 0.5);
  }

  /** In pixels. It goes by the window and not the canvas, so that a panel does not change the scale as it opens. */
  get focalLength() {
    return Math.min(innerWidth, innerHeight) / 2 / (this.view === "ride" ? RIDING_HALF_VIEW : HALF_VIEW);
  }

  get right() {
    return [Math.cos(this.yaw), -Math.sin(this.yaw), 0];
  }

  get ahead() {
    return [Math.sin(this.yaw), Math.cos(this.yaw), 0];
  }

  get forward() {
    return plus([0, 0, -Math.sin(this.pitch)], this.ahead, Math.cos(this.pitch));
  }

  get up() {
    return plus([0, 0, Math.cos(this.pitch)], this.ahead, Math.sin(this.pitch));
  }

  get eye() {
    const behind = this.view === "top" ? this.site.top + 1 - this.target[2] : this.distance;
    return plus(this.target, this.forward, -behind);
  }

  /** The rows of the matrix that takes a point, counted from the eye, to clip space. */
  get rows() {
    const { forward, focalLength } = this;
    const [width, height] = this.size;
    const far = Math.hypot(...this.eye) + this.site.reach;
    const across = 2 * (this.view === "top" ? focalLength / this.distance : focalLength);
    const sides = [
      [...scaled(this.right, across / width), 0],
      [...scaled(this.up, across / height), 0],
    ];
    if (this.view === "top") {
      return [...sides, [...scaled(forward, 2 / far), -1], [0, 0, 0, 1]];
    }
    const near = clamp(this.distance / 60, this.site.clearance / 8, far / 2);
    const depth = [...scaled(forward, (far + near) / (far - near)), (-2 * far * near) / (far - near)];
    return [...sides, depth, [...forward, 0]];
  }

  /** Returns the metres that a pixel spans at a point, by default the one that is looked at. */
  metresAPixel(point = this.target) {
    return (this.view === "top" ? this.distance : dot(minus(point, this.eye), this.forward)) / this.focalLength;
  }

  /** Returns a function from a point to its pixel on the canvas, or to null if it is behind the camera. */
  projection() {
    const [across, up, , w] = this.rows;
    const [x, y, z] = this.eye;
    const [halfWidth, halfHeight] = this.middle;
    return (point) => {
      const times = (row) => row[0] * (point[0] - x) + row[1] * (point[1] - y) + row[2] * (point[2] - z) + row[3];
      const depth = times(w);
      return depth > 0.01 ? [(1 + times(across) / depth) * halfWidth, (1 - times(up) / depth) * halfHeight] : null;
    };
  }

  /** Returns where the ray through a pixel comes down to a height, or null if it never does. */
  pointAtHeight(pixel, height) {
    const [dx, dy] = scaled(minus(pixel, this.middle), 1 / this.focalLength);
    const aside = plus(scaled(this.right, dx), this.up, -dy);
    const start = this.view === "top" ? plus(this.eye, aside, this.distance) : this.eye;
    const way = this.view === "top" ? this.forward : plus(this.forward, aside);
    const along = (height - start[2]) / way[2];
    return along > 0 && Number.isFinite(along) ? plus(start, way, along) : null;
  }
}
