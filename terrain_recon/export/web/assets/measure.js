// Profiles, areas and volumes, on the ground's samples.

const MOST_PROFILE_POINTS = 1000, MOST_VOLUME_SAMPLES = 1e6;

const planDistance = (a, b) => Math.hypot(a[0] - b[0], a[1] - b[1]);
const edgesOf = corners => corners.map((corner, i) => [corner, corners[(i + 1) % corners.length]]);

// Points on the ground from a to b. Their z is NaN where it was not seen.
function profile(site, a, b) {
  const steps = clamp(Math.ceil(planDistance(a, b) / site.spacing), 1, MOST_PROFILE_POINTS);
  return Array.from({ length: steps + 1 }, (_, step) => {
    const [x, y] = between(a, b, step / steps);
    return [x, y, site.groundAt(x, y)];
  });
}

function planArea(corners) {
  return Math.abs(edgesOf(corners).reduce((sum, [a, b]) => sum + a[0] * b[1] - b[0] * a[1], 0)) / 2;
}

function crossesItself(corners) {
  const side = ([a, b], point) => (b[0] - a[0]) * (point[1] - a[1]) - (b[1] - a[1]) * (point[0] - a[0]);
  const parts = (edge, [a, b]) => side(edge, a) * side(edge, b) < -1e-12, edges = edgesOf(corners);
  return edges.some(one => edges.some(other => parts(one, other) && parts(other, one)));
}

// The plane that fits the points best, as a function of x and y.
function fittedPlane(points) {
  const mean = points.reduce((sum, point) => plus(sum, point, 1 / points.length), [0, 0, 0]);
  const moment = (a, b) => points.reduce((sum, point) => sum + (point[a] - mean[a]) * (point[b] - mean[b]), 0);
  const xx = moment(0, 0) + 1e-6, yy = moment(1, 1) + 1e-6, xy = moment(0, 1), xz = moment(0, 2), yz = moment(1, 2);
  const east = (xz * yy - yz * xy) / (xx * yy - xy * xy), north = (yz * xx - xz * xy) / (xx * yy - xy * xy);
  return (x, y) => mean[2] + east * (x - mean[0]) + north * (y - mean[1]);
}

// Of the ground above and below the plane through the outline, and the share of the area that was not seen.
function volumes(site, corners) {
  const edges = edgesOf(corners), rim = edges.flatMap(edge => profile(site, ...edge)).filter(point => !isNaN(point[2]));
  if (rim.length < 3) return null;
  const base = fittedPlane(rim), ys = corners.map(corner => corner[1]), south = Math.min(...ys), depth = Math.max(...ys) - south;
  const step = Math.max(site.spacing / 2, Math.sqrt(planArea(corners) / MOST_VOLUME_SAMPLES)), rows = Math.ceil(depth / step);
  let above = 0, below = 0, unseen = 0, whole = 0;
  for (let row = 0; row < rows; row++) {
    const y = south + (row + 0.5) * depth / rows, crossed = edges.filter(([a, b]) => (a[1] > y) !== (b[1] > y));
    const xs = crossed.map(([a, b]) => between(a, b, (y - a[1]) / (b[1] - a[1]))[0]).sort((a, b) => a - b);
    for (let i = 0; i < xs.length; i += 2) {
      const width = xs[i + 1] - xs[i], columns = Math.ceil(width / step), area = width / columns * depth / rows;
      for (let column = 0; column < columns; column++) {
        const x = xs[i] + (column + 0.5) * width / columns, rise = site.groundAt(x, y) - base(x, y);
        whole += area;
        if (isNaN(rise)) unseen += area; else if (rise > 0) above += rise * area; else below -= rise * area;
      }
    }
  }
  return { above, below, unseen: whole ? unseen / whole : 0 };
}
