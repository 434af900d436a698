// Moves the camera as the user asks, but never so that the map leaves the screen or the eye enters a surface.

import { bestYaw, frame, openingPitch } from "./framing.js";
import { apart, between, clamp, minus, plus, rangeOf } from "./vectors.js";

const LEAST_PITCH = 0.2; // From lower down, the map would be a sliver.
const RADIANS_A_PIXEL = 0.005;
const NEAREST = 4; // clearances between the eye and what it zooms to
const FARTHEST = 2.5; // times the distance from which the whole map is seen
const KEPT_IN_VIEW = 0.5; // Some ground stays within this share of the way from the canvas's middle to its edge.
const FOCUS_ZOOM = 0.45;
const GLIDE_MS = 350;
const RIDE = { height: 2.2, lookAhead: 8, pitch: 0.14, leavingDistance: 40 };

export class Navigation {
  #isFramed = true; // The view is the opening one or the whole plan, and stays so when the canvas changes its size.
  #openingYaws = new Map(); // by whether the window is upright
  #wholeDistance = Infinity;
  #glance = [0, 0]; // yaw and pitch away from the way ahead, while riding
  #along = 0; // m along the path, while riding
  #glide = null;

  /** `pick` gives the point that is seen at a pixel, or null. `covered` gives the rectangles of the controls. */
  constructor(camera, pick, covered) {
    Object.assign(this, { camera, pick, covered, site: camera.site });
  }

  get isGliding() {
    return this.#glide !== null;
  }

  /** Goes back to the opening view. */
  home() {
    const camera = this.camera;
    const isUpright = innerHeight > innerWidth;
    camera.pose = { view: "orbit", pitch: openingPitch() };
    if (!this.#openingYaws.has(isUpright)) {
      this.#openingYaws.set(isUpright, bestYaw(camera, this.covered()));
    }
    camera.yaw = this.#openingYaws.get(isUpright);
    frame(camera, this.site.silhouette, this.site.ground.outlineRadius, this.covered());
    this.#wholeDistance = camera.distance;
    this.#frameSite();
  }

  resized() {
    if (this.#isFramed) {
      this.finishGlide();
      this.setView(this.camera.view);
    }
  }

  setView(view) {
    const camera = this.camera;
    if (camera.view === "ride" && view !== "ride") {
      camera.pose = { target: this.site.path.at(this.#along), distance: RIDE.leavingDistance };
    }
    if (view === "ride") {
      camera.view = view;
      this.#glance = [0, 0];
      this.#isFramed = false;
      this.ride(this.#along);
    } else if (view === "top") {
      camera.pose = { view, pitch: Math.PI / 2, yaw: this.site.north };
      this.#settle();
    } else if (this.#isFramed) {
      this.home();
    } else {
      camera.pose = { view, pitch: openingPitch() };
      this.#settle();
    }
  }

  faceNorth() {
    if (this.camera.view === "ride") {
      this.#glance = [0, 0];
      this.ride(this.#along);
    } else {
      this.anchor();
      this.orbit((this.site.north - this.camera.yaw) / RADIANS_A_PIXEL, 0);
    }
  }

  /** Returns the point that a gesture at this pixel takes hold of: what is seen there, or else the level of the map. */
  grip(pixel) {
    const camera = this.camera;
    const seen = this.pick(pixel);
    const level = seen ?? camera.pointAtHeight(pixel, camera.target[2]);
    const isNear = level && apart(level, camera.eye) < 2 * camera.distance;
    return { point: seen || isNear ? level : camera.target, isOnMap: seen !== null };
  }

  /** Makes the camera turn about what is seen in the middle of the canvas, without moving the picture. */
  anchor() {
    const camera = this.camera;
    const seen = camera.view !== "ride" && this.pick(camera.middle);
    if (seen) {
      camera.pose = { distance: camera.view === "top" ? camera.distance : apart(seen, camera.eye), target: seen };
    }
  }

  orbit(dx, dy) {
    const camera = this.camera;
    if (camera.view === "ride") {
      const [yaw, pitch] = plus(this.#glance, [dx, dy], -RADIANS_A_PIXEL);
      this.#glance = [yaw, clamp(pitch, -0.4, 1)];
      this.ride(this.#along);
      return;
    }
    camera.yaw += dx * RADIANS_A_PIXEL;
    if (camera.view === "orbit") {
      camera.pitch = clamp(camera.pitch + dy * RADIANS_A_PIXEL, LEAST_PITCH, Math.PI / 2);
    }
    this.#isFramed = false;
    this.#settle();
  }

  /** Drags the map by some pixels, as measured at the point `held`. */
  pan(dx, dy, held = this.camera.target) {
    const camera = this.camera;
    if (camera.view === "ride") {
      this.orbit(dx, dy);
      return;
    }
    const step = Math.abs(camera.metresAPixel(held));
    const foreshortening = Math.max(Math.sin(camera.pitch), 0.3);
    camera.target = plus(plus(camera.target, camera.right, -dx * step), camera.ahead, (dy * step) / foreshortening);
    this.#isFramed = false;
    this.#settle();
  }

  /** Scales the view about a grip's point, which therefore keeps its pixel. The eye moves along the ray to it. */
  zoom(factor, { point, isOnMap }) {
    const camera = this.camera;
    if (camera.view === "ride") {
      return;
    }
    const start = camera.pose;
    const range = camera.view === "top" ? camera.distance : apart(camera.eye, point);
    const least = Math.min((NEAREST * this.site.clearance) / range, 1);
    const most = Math.max((FARTHEST * this.#wholeDistance) / camera.distance, 1);
    const scaleBy = (by) => {
      camera.pose = { target: between(point, start.target, by), distance: start.distance * by };
      return this.#isEyeClear();
    };
    this.#isFramed = false;
    const wanted = clamp(factor, least, most);
    if (factor < 1 && isOnMap) {
      // Where the eye would graze something, it goes on past it, or else stops short.
      const tries = [1, 1.5, 2, 3, 5, 8, 0.5, 0.25, 0].map((power) => Math.max(wanted ** power, least));
      tries.some(scaleBy);
    } else {
      scaleBy(wanted);
      this.#settle();
    }
  }

  /** Brings a point to the middle of the canvas, and goes nearer to it. */
  focus(point, distance = FOCUS_ZOOM * this.camera.metresAPixel(point) * this.camera.focalLength) {
    const camera = this.camera;
    if (camera.view === "ride") {
      camera.pose = { view: "orbit", pitch: openingPitch() };
    }
    camera.pose = { target: point, distance: Math.max(distance, 2 * NEAREST * this.site.clearance) };
    this.#isFramed = false;
    this.#settle();
  }

  ride(along) {
    const { camera, site } = this;
    const way = minus(site.path.at(along + RIDE.lookAhead), site.path.at(along - RIDE.lookAhead / 4));
    this.#along = along;
    camera.yaw = Math.atan2(way[0], way[1]) + this.#glance[0];
    camera.pitch = RIDE.pitch - Math.atan2(way[2], Math.hypot(way[0], way[1]) + 1) + this.#glance[1];
    camera.distance = RIDE.lookAhead;
    camera.target = plus(plus(site.path.at(along), [0, 0, RIDE.height]), camera.forward, camera.distance);
  }

  /** Makes a move, and lets the camera glide there unless the user has asked for less motion. */
  smoothly(move) {
    this.finishGlide();
    const from = this.camera.pose;
    move();
    const to = this.camera.pose;
    if (from.view === to.view && !matchMedia("(prefers-reduced-motion: reduce)").matches) {
      const turns = Math.round((to.yaw - from.yaw) / (2 * Math.PI));
      this.#glide = { from: { ...from, yaw: from.yaw + 2 * Math.PI * turns }, to, start: performance.now() };
      this.advance(this.#glide.start);
    }
  }

  /** Moves a glide on to this moment, in milliseconds. */
  advance(now) {
    if (!this.#glide) {
      return;
    }
    const { from, to, start } = this.#glide;
    const time = clamp((now - start) / GLIDE_MS, 0, 1);
    const share = time * time * (3 - 2 * time);
    const numbers = (pose) => [pose.distance, pose.yaw, pose.pitch];
    const [distance, yaw, pitch] = between(numbers(from), numbers(to), share);
    this.camera.pose = time < 1 ? { target: between(from.target, to.target, share), distance, yaw, pitch } : to;
    if (time === 1) {
      this.#glide = null;
    }
  }

  finishGlide() {
    this.advance(Infinity);
  }

  #frameSite() {
    const { silhouette, subject, ground } = this.site;
    frame(this.camera, this.camera.view === "top" ? silhouette : subject, ground.outlineRadius, this.covered());
    this.#isFramed = true;
  }

  /** Brings the camera back within its bounds after a move. */
  #settle() {
    const camera = this.camera;
    if (this.#isFramed) {
      this.#frameSite();
      return;
    }
    this.#keepMapInView();
    // An eye that is in the ground or in a wall rises over it, and if that fails, backs away.
    while (!this.#isEyeClear()) {
      if (camera.pitch < Math.PI / 2) {
        camera.pitch = Math.min(camera.pitch + 0.03, Math.PI / 2);
      } else {
        camera.distance *= 1.1;
      }
    }
  }

  /** Slides the camera towards the nearest ground, no farther than it takes to have some of the map well in view. */
  #keepMapInView() {
    if (this.#isMapInView()) {
      return;
    }
    const camera = this.camera;
    const lost = camera.target;
    const nearest = this.site.ground.nearestTo(...lost);
    let tooLittle = 0;
    let enough = 1;
    for (let step = 0; step < 12; step++) {
      const share = (tooLittle + enough) / 2;
      camera.target = between(lost, nearest, share);
      if (this.#isMapInView()) {
        enough = share;
      } else {
        tooLittle = share;
      }
    }
    camera.target = between(lost, nearest, enough);
  }

  #isMapInView() {
    const { camera, site } = this;
    const [x, y] = camera.middle;
    const project = camera.projection();
    const isWellInView = (point) => {
      const pixel = project(point);
      const isCentral = pixel && Math.abs(pixel[0] - x) < KEPT_IN_VIEW * x && Math.abs(pixel[1] - y) < KEPT_IN_VIEW * y;
      // Ground near the horizon would be too small to find.
      return isCentral && apart(point, camera.target) < camera.distance;
    };
    return site.ground.indexAt(...camera.target) >= 0 || site.ground.outline.some(isWellInView);
  }

  #isEyeClear() {
    const { camera, site } = this;
    const eye = camera.eye;
    if (camera.view === "top") {
      return true;
    }
    return eye[2] > site.ground.heightNear(...eye) + site.clearance && !site.obstacles?.isNear(eye);
  }
}

/** Returns the middle of some points, and a distance from which they are all seen with their surroundings. */
export function viewOf(points) {
  const middle = points[points.length >> 1];
  return [middle, 25 + 3 * rangeOf(points.map((point) => apart(point, middle)))[1]];
}
