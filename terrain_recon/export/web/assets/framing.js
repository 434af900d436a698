// Finds the view in which the map is as large as it can be, with all of it on the canvas and none under a control.

import { dot, leastBy, meanOf, minus, plus, rangeOf, scaled } from "./vectors.js";

const FRAME_MARGIN = 0.02; // of the canvas's shorter side
const TRIED_YAWS = 24;
const TRIAL_POINTS = 400;
// Photos show the sides of things that faced the vehicle, so a view along the drive may be this much smaller.
const ALONG_THE_DRIVE = 0.3;

/** Returns the pitch of the opening view. A steeper one fills the height of an upright screen. */
export const openingPitch = () => (innerHeight > innerWidth ? 0.95 : 0.7);

/**
 * Moves the camera, without turning it, so that the points fill the canvas. Each stands for a disc of `radius` metres.
 * `covered` lists the rectangles of the canvas that they must stay out of.
 */
export function frame(camera, points, radius, covered) {
  camera.target = meanOf(points);
  const reach = rangeOf(points.map((point) => Math.hypot(...minus(point, camera.target))))[1] + radius;
  // This is a bisection of the distance's logarithm.
  let tooNear = reach / 4;
  let farEnough = reach * 16;
  for (let step = 0; step < 10; step++) {
    camera.distance = Math.sqrt(tooNear * farEnough);
    centre(camera, points);
    if (fits(camera, points, radius, covered)) {
      farEnough = camera.distance;
    } else {
      tooNear = camera.distance;
    }
  }
  camera.distance = farEnough;
  centre(camera, points);
}

/** Returns the yaw from which the site's subject looks largest. */
export function bestYaw(camera, covered) {
  const { ground, path, subject } = camera.site;
  const stride = Math.ceil(subject.length / TRIAL_POINTS);
  const points = subject.filter((_, i) => i % stride === 0);
  const middle = meanOf(subject);
  const travel = path.length ? scaled(minus(path.at(path.length), path.at(0)), 1 / path.length) : [0, 0, 0];
  // No yaw is along the map's axes, from which a site that is built along them would look flat.
  const yaws = Array.from({ length: TRIED_YAWS }, (_, i) => (2 * Math.PI * (i + 0.5)) / TRIED_YAWS);
  return leastBy(yaws, (yaw) => {
    camera.yaw = yaw;
    frame(camera, points, ground.outlineRadius, covered);
    return camera.metresAPixel(middle) * (1 - ALONG_THE_DRIVE * dot(travel, camera.ahead));
  });
}

/** Slides the camera until the box around the points lies in the middle of the canvas. Perspective takes a few steps. */
function centre(camera, points) {
  for (let step = 0; step < 4; step++) {
    const pixels = points.map(camera.projection());
    if (pixels.includes(null)) {
      camera.target = meanOf(points);
      return;
    }
    const middle = [0, 1].map((axis) => rangeOf(pixels.map((pixel) => pixel[axis]))).map(([a, b]) => (a + b) / 2);
    const [dx, dy] = scaled(minus(middle, camera.middle), 0.7 * camera.metresAPixel());
    camera.target = plus(plus(camera.target, camera.right, dx), camera.ahead, -dy / Math.sin(camera.pitch));
  }
}

function fits(camera, points, radius, covered) {
  const project = camera.projection();
  const [width, height] = camera.size;
  const padAtTarget = radius / camera.metresAPixel();
  const { eye, forward, view, distance } = camera;
  return points.every((point) => {
    const pad = view === "top" ? padAtTarget : (padAtTarget * distance) / dot(minus(point, eye), forward);
    const margin = FRAME_MARGIN * Math.min(width, height) + pad;
    const [x, y] = project(point) ?? [-1, -1];
    const isOnCanvas = x > margin && x < width - margin && y > margin && y < height - margin;
    const isUnder = (box) => x > box.left - pad && x < box.right + pad && y > box.top - pad && y < box.bottom + pad;
    return isOnCanvas && !covered.some(isUnder);
  });
}
