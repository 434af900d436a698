// Looks at `target` from `distance` away. Yaw is clockwise from the y axis, and pitch is downwards.

const HALF_VIEW = Math.tan(25 * Math.PI / 180);  // across the window's shorter side
const ORBIT_PITCH = 0.65;
const RIDE = { height: 2.2, lookAhead: 8, pitch: 0.14, halfView: Math.tan(33 * Math.PI / 180) };

class Camera {
  view = "orbit";
  target = [0, 0, 0];
  distance = 100;
  yaw = 0;
  pitch = ORBIT_PITCH;
  glance = [0, 0];  // yaw and pitch away from the way ahead, while riding

  constructor(site, canvas) {
    this.site = site;
    this.canvas = canvas;
    this.outline = site.chunks.flatMap(({ size, own, heights, corner }) => {
      const points = [];
      for (let i = 0; i < own.length; i += 61) {
        if (own[i] >= 0) points.push(plus(corner, [i % size * site.spacing, i / size * site.spacing, heights[i]]));
      }
      return points.length ? points : [plus(corner, [0, 0, heights[0]])];
    });
    this.reach = this.outline.reduce((reach, point) => Math.max(reach, Math.hypot(...point)), 10);
  }

  get size() { return [this.canvas.clientWidth, this.canvas.clientHeight]; }
  get focalLength() { return Math.min(...this.size) / 2 / (this.view === "ride" ? RIDE.halfView : HALF_VIEW); }
  get metresAPixel() { return this.distance / this.focalLength; }
  get right() { return [Math.cos(this.yaw), -Math.sin(this.yaw), 0]; }
  get ahead() { return [Math.sin(this.yaw), Math.cos(this.yaw), 0]; }
  get forward() { return plus([0, 0, -Math.sin(this.pitch)], this.ahead, Math.cos(this.pitch)); }
  get up() { return plus([0, 0, Math.cos(this.pitch)], this.ahead, Math.sin(this.pitch)); }
  get eye() { return plus(this.target, this.forward, this.view === "top" ? this.target[2] - this.site.top - 10 : -this.distance); }

  // Rows that take a point, counted from the eye, to clip space. From above there is no perspective.
  get rows() {
    const [width, height] = this.size, forward = this.forward, scaled = (axis, by) => axis.map(value => value * by);
    const far = 2 * (Math.hypot(...this.eye) + this.reach), near = clamp(this.distance / 40, 0.05, 1000);
    const across = 2 * (this.view === "top" ? 1 / this.metresAPixel : this.focalLength);
    const sides = [[...scaled(this.right, across / width), 0], [...scaled(this.up, across / height), 0]];
    if (this.view === "top") return [...sides, [...scaled(forward, 2 / far), -1], [0, 0, 0, 1]];
    return [...sides, [...scaled(forward, (far + near) / (far - near)), -2 * far * near / (far - near)], [...forward, 0]];
  }

  // A function from a point to its pixel, or to null behind the camera.
  projection() {
    const { rows, eye, size: [width, height] } = this;
    return point => {
      const [x, y, , w] = rows.map(row => dot(row, [...minus(point, eye), 1]));
      return w > 0.01 ? [(1 + x / w) * width / 2, (1 - y / w) * height / 2] : null;
    };
  }

  setView(view) {
    if (this.view === "ride" && view !== "ride") this.distance = 50;
    if (view === "top") Object.assign(this, { pitch: Math.PI / 2, yaw: this.site.north });
    if (view === "orbit") this.pitch = ORBIT_PITCH;
    Object.assign(this, { view, glance: [0, 0] });
  }

  fit() {
    const [width, height] = this.size, { right, up, forward } = this;
    const middle = axis => {
      const along = this.outline.map(point => dot(point, axis));
      return (along.reduce((a, b) => Math.min(a, b)) + along.reduce((a, b) => Math.max(a, b))) / 2;
    };
    this.target = [right, this.ahead, [0, 0, 1]].reduce((sum, axis) => plus(sum, axis, middle(axis)), [0, 0, 0]);
    const room = [0.47 * width, 0.4 * height].map(pixels => pixels / this.focalLength);
    this.distance = this.outline.reduce((distance, point) => {
      const offset = minus(point, this.target), nearer = this.view === "top" ? 0 : -dot(offset, forward);
      return Math.max(distance, nearer + Math.abs(dot(offset, right)) / room[0], nearer + Math.abs(dot(offset, up)) / room[1]);
    }, 5);
    // Perspective pushes the near side outwards.
    const rows = this.outline.map(this.projection()).map(pixel => pixel[1]);
    this.pan(0, (height - rows.reduce((a, b) => Math.min(a, b)) - rows.reduce((a, b) => Math.max(a, b))) / 2);
  }

  // Turns so that the map's length lies along the window's, a little askew.
  faceTheMap() {
    const mean = this.outline.reduce((sum, point) => plus(sum, point, 1 / this.outline.length), [0, 0, 0]);
    const moment = (a, b) => this.outline.reduce((sum, point) => sum + (point[a] - mean[a]) * (point[b] - mean[b]), 0);
    const [width, height] = this.size, length = Math.atan2(2 * moment(0, 1), moment(0, 0) - moment(1, 1)) / 2;
    this.yaw = -length + (width > height ? 0.35 : Math.PI / 2 - 0.15);
  }

  orbit(dx, dy) {
    if (this.view === "ride") {
      this.glance = [this.glance[0] - dx * 0.004, clamp(this.glance[1] - dy * 0.004, -1, 1)];
      return;
    }
    this.yaw += dx * 0.006;
    if (this.view === "orbit") this.pitch = clamp(this.pitch + dy * 0.005, 0.03, Math.PI / 2);
  }

  pan(dx, dy) {
    const step = this.metresAPixel;
    this.target = plus(plus(this.target, this.right, -dx * step), this.ahead, dy * step / Math.max(Math.sin(this.pitch), 0.3));
  }

  // What lies under the pixel stays there.
  zoom(factor, pixel = this.size.map(side => side / 2)) {
    const [width, height] = this.size, kept = clamp(this.distance * factor, 1, 10 * this.reach) / this.distance;
    this.pan((width / 2 - pixel[0]) * (1 - kept), (height / 2 - pixel[1]) * (1 - kept));
    this.distance *= kept;
  }

  // Without moving the picture, so that orbiting and the scale bar refer to the ground in the middle of it.
  anchor(point) {
    if (this.view === "orbit") this.distance = Math.hypot(...minus(point, this.eye));
    this.target = point;
  }

  ride(along) {
    const site = this.site, way = minus(site.pathAt(along + RIDE.lookAhead), site.pathAt(along - RIDE.lookAhead / 4));
    this.yaw = Math.atan2(way[0], way[1]) + this.glance[0];
    this.pitch = RIDE.pitch - Math.atan2(way[2], Math.hypot(way[0], way[1]) + 1) + this.glance[1];
    this.distance = RIDE.lookAhead;
    this.target = plus(plus(site.pathAt(along), [0, 0, RIDE.height]), this.forward, this.distance);
  }
}
