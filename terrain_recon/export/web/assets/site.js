// All that the page knows of the map. Coordinates are metres from `origin`, with z up.

import { Ground } from "./ground.js";
import { Mesh } from "./mesh.js";
import { Obstacles } from "./obstacles.js";
import { DrivenPath } from "./path.js";
import { unpackColumns } from "./unpacking.js";
import { between, leastBy, minus, planDistance, plus, rangeOf } from "./vectors.js";

const SILHOUETTE_VERTICES = 1000;
const SUBJECT_REACH = 10; // m from the path, within which the photos are sharp
const SUBJECT_STATIONS = 500;

/** Returns some vertices from all over a mesh. Those with no known ground beneath them are mostly far crumbs. */
function pointsOverGround({ positions, count }, ground) {
  const vertex = (i) => 3 * Math.floor((i * count) / SILHOUETTE_VERTICES);
  const points = Array.from({ length: SILHOUETTE_VERTICES }, (_, i) => [
    ...positions.subarray(vertex(i), vertex(i) + 3),
  ]);
  return points.filter((point) => ground.indexAt(...point) >= 0);
}

/** Returns the points that lie by the path on photographed ground, or all of them if that leaves too few to frame. */
function photographedAmong(points, ground, path) {
  const stride = Math.ceil(path.stations.length / SUBJECT_STATIONS);
  const stations = path.stations.filter((_, i) => i % stride === 0);
  const chosen = points.filter(
    (point) =>
      ground.columns.textured[ground.indexAt(...point)] &&
      stations.some(({ at }) => planDistance(at, point) < SUBJECT_REACH),
  );
  return chosen.length < points.length / 50 ? points : chosen;
}

export class Site {
  static async load(data) {
    const ground = new Ground(data, await unpackColumns(data.ground));
    const meshes = await Promise.all([data.structure, data.texturedGround].map((mesh) => mesh && Mesh.load(mesh)));
    return new Site(data, ground, ...meshes);
  }

  constructor(data, ground, structure, texturedGround) {
    const { title, crs, origin, degrees, figures, quality, thinning } = data;
    Object.assign(this, { title, crs, origin, degrees, figures, quality, thinning, ground, structure, texturedGround });
    this.clearance = Math.min(4 * data.spacing, 1); // m that the camera leaves between itself and any surface
    this.obstacles = structure && new Obstacles(structure, this.clearance);
    this.layers = data.layers.map((layer, number) => ({
      ...layer,
      groundCodes: ground.columns[`layer${number}`],
      structureCodes: structure?.columns[`layer${number}`],
    }));
    this.path = new DrivenPath(data.drives, ground);
    this.doubtfulParts = quality.warnings.flatMap((warning) => warning.parts.map((part) => this.path.part(part)));
    // Points that stand for the whole map, when the camera frames it.
    this.silhouette = [...ground.outline, ...(structure ? pointsOverGround(structure, ground) : [])];
    // Those that the opening view frames. A camera often sees only a part of what the laser maps.
    this.subject = photographedAmong(this.silhouette, ground, this.path);
    // Spheres that together hold everything.
    this.spheres = [...ground.chunks, ...(structure?.batches ?? [])];
    this.top = rangeOf(this.spheres.map(({ middle, radius }) => middle[2] + radius))[1];
    this.reach = rangeOf(this.spheres.map(({ middle, radius }) => Math.hypot(...middle) + radius))[1];
  }

  /** Returns the longitude and latitude of a place, by the corners of the nearest chunk. */
  degreesAt(x, y) {
    const { chunks, chunkSide, spacing } = this.ground;
    const nearest = leastBy(chunks.keys(), (i) => planDistance(chunks[i].middle, [x, y]));
    const [start, east, north] = this.degrees[nearest];
    const [u, v] = minus([x, y], chunks[nearest].corner).map((metres) => metres / (chunkSide * spacing));
    return plus(between(start, east, u), minus(north, start), v);
  }

  /** Where true north lies, in radians clockwise from the y axis. */
  get north() {
    if (!this.degrees) {
      return 0;
    }
    const [start, east, north] = this.degrees[this.degrees.length >> 1];
    return Math.atan2(east[1] - start[1], north[1] - start[1]);
  }
}
