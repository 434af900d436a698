// The map's data, unpacked. Coordinates are metres from `origin`, with z up.

const KNOWN = 1, HAS_PHOTO = 2, HAS_INTENSITY = 4, IS_JUDGED = 8;
const BATCH = 3 * 4096;  // corners of the structure that are drawn, or skipped, together
const PATH_RISE = 0.15;  // m above the ground

const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
const plus = (a, b, times = 1) => a.map((value, axis) => value + times * b[axis]);
const minus = (a, b) => plus(a, b, -1);
const between = (a, b, share) => plus(a, minus(b, a), share);
const dot = (a, b) => a.reduce((sum, value, axis) => sum + value * b[axis], 0);

async function unpack({ width, data }) {
  const text = atob(data), compressed = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) compressed[i] = text.charCodeAt(i);
  const stream = new Response(compressed).body.pipeThrough(new DecompressionStream("deflate"));
  const bytes = new Uint8Array(await new Response(stream).arrayBuffer());
  const count = bytes.length / width, values = width === 1 ? bytes : new Int32Array(count);
  for (let i = 0, sum = 0; i < count; i++) {
    let step = bytes[i];
    if (width > 1) {
      step |= bytes[i + count] << 8 | bytes[i + 2 * count] << 16 | bytes[i + 3 * count] << 24;
      step = step >>> 1 ^ -(step & 1);
    }
    values[i] = sum = sum + step | 0;
  }
  return values;
}

async function unpackAll(columns) {
  const entries = Object.entries(columns).map(async ([name, column]) => [name, await unpack(column)]);
  return Object.fromEntries(await Promise.all(entries));
}

class Site {
  static async load(data) {
    return new Site(data, await unpackAll(data.ground), data.structure && await unpackAll(data.structure));
  }

  constructor(data, ground, structure) {
    Object.assign(this, data, { ground, structure });
    // A sample's place in the columns, or -1. The columns hold the known samples only.
    const places = new Int32Array(ground.flags.length), area = this.chunkSide ** 2;
    let known = 0;
    ground.flags.forEach((flags, i) => { places[i] = flags & KNOWN ? known++ : -1; });
    ground.flags = ground.flags.filter(flags => flags & KNOWN);
    ground.z = new Float32Array(known).map((_, i) => ground.millimetres[i] / 1000 - this.origin[2]);
    this.places = new Map(data.chunks.map(([x, y], i) => [x * 2 ** 26 + y, places.subarray(i * area, (i + 1) * area)]));
    this.chunks = data.chunks.map((key, i) => this.#chunk(key, data.degrees?.[i]));
    if (structure) this.#shapeStructure();
    this.#layPath();
    this.top = this.chunks.reduce((top, chunk) => Math.max(top, chunk.high), 0);
    if (structure) this.top = structure.z.reduce((top, z) => Math.max(top, z), this.top);
  }

  placeOf(column, row) {
    const side = this.chunkSide, x = Math.floor(column / side), y = Math.floor(row / side);
    return this.places.get(x * 2 ** 26 + y)?.[(row - y * side) * side + column - x * side] ?? -1;
  }

  placeAt(x, y) {
    return this.placeOf(Math.floor((x + this.origin[0]) / this.spacing), Math.floor((y + this.origin[1]) / this.spacing));
  }

  // Between the known samples around the point; NaN where the ground was not seen.
  groundAt(x, y) {
    if (this.placeAt(x, y) < 0) return NaN;
    const u = (x + this.origin[0]) / this.spacing - 0.5, v = (y + this.origin[1]) / this.spacing - 0.5;
    let sum = 0, weights = 0;
    for (let corner = 0; corner < 4; corner++) {
      const column = Math.floor(u) + (corner & 1), row = Math.floor(v) + (corner >> 1), place = this.placeOf(column, row);
      const weight = (1 - Math.abs(u - column)) * (1 - Math.abs(v - row));
      if (place >= 0) { sum += weight * this.ground.z[place]; weights += weight; }
    }
    return sum / weights;
  }

  // Longitude and latitude, from the corners of the nearest chunk.
  degreesAt(x, y) {
    const away = chunk => Math.hypot(chunk.middle[0] - x, chunk.middle[1] - y), side = this.chunkSide * this.spacing;
    const { corner, degrees: [start, east, north] } = this.chunks.reduce((a, b) => away(a) < away(b) ? a : b);
    return plus(between(start, east, (x - corner[0]) / side), minus(north, start), (y - corner[1]) / side);
  }

  // Radians clockwise from the y axis, where true north lies.
  get north() {
    if (!this.degrees) return 0;
    const [start, east, north] = this.degrees[this.degrees.length >> 1];
    return Math.atan2(east[1] - start[1], north[1] - start[1]);
  }

  pathAt(along) {
    const path = this.path;
    let low = 0, high = path.length - 1;
    while (high - low > 1) {
      const middle = low + high >> 1;
      if (path[middle].along <= along) low = middle; else high = middle;
    }
    const length = path[high].along - path[low].along;
    return between(path[low].at, path[high].at, length ? clamp((along - path[low].along) / length, 0, 1) : 0);
  }

  // With a border from its neighbours, so that chunks join.
  #chunk([x, y], degrees) {
    const side = this.chunkSide, size = side + 2, own = new Int32Array(size * size);
    for (let row = 0; row < size; row++) {
      for (let column = 0; column < size; column++) own[row * size + column] = this.placeOf(x * side + column - 1, y * side + row - 1);
    }
    const nearest = nearestKnown(own, size), heights = new Float32Array(size * size).map((_, i) => this.ground.z[nearest[i]]);
    const low = heights.reduce((a, b) => Math.min(a, b)), high = heights.reduce((a, b) => Math.max(a, b));
    const width = side * this.spacing, corner = [x * width - this.origin[0], y * width - this.origin[1], 0];
    const middle = plus(corner, [width / 2, width / 2, (low + high) / 2]), radius = Math.hypot(width, width, high - low) / 2;
    return { size, own, nearest, heights, high, corner, middle, radius, degrees };
  }

  #shapeStructure() {
    const structure = this.structure, { east, north, up, faces } = structure;
    const at = structure.positions = new Float32Array(3 * up.length), normals = structure.normals = new Float32Array(at.length);
    for (let i = 0; i < up.length; i++) { at[3 * i] = east[i] / 100; at[3 * i + 1] = north[i] / 100; at[3 * i + 2] = up[i] / 100; }
    structure.z = new Float32Array(up.length).map((_, i) => at[3 * i + 2]);
    for (let face = 0; face < faces.length; face += 3) {
      const a = 3 * faces[face], b = 3 * faces[face + 1], c = 3 * faces[face + 2];
      for (let axis = 0; axis < 3; axis++) {
        const u = (axis + 1) % 3, v = (axis + 2) % 3;
        const part = (at[b + u] - at[a + u]) * (at[c + v] - at[a + v]) - (at[b + v] - at[a + v]) * (at[c + u] - at[a + u]);
        normals[a + axis] += part; normals[b + axis] += part; normals[c + axis] += part;
      }
    }
    structure.batches = Array.from({ length: Math.ceil(faces.length / BATCH) }, (_, i) => {
      const corners = faces.subarray(i * BATCH, (i + 1) * BATCH);
      const [low, high] = [Math.min, Math.max].map(extreme =>
        [0, 1, 2].map(axis => corners.reduce((end, vertex) => extreme(end, at[3 * vertex + axis]), at[3 * corners[0] + axis])));
      return { first: i * BATCH, count: corners.length, middle: between(low, high, 0.5), radius: Math.hypot(...minus(high, low)) / 2 };
    });
  }

  // Poses may be those of a sensor on a mast, so the path is let down by its usual height above the ground.
  #layPath() {
    const rises = this.drives.flat().map(([x, y, z]) => z - this.groundAt(x, y)).filter(Number.isFinite).sort((a, b) => a - b);
    const drop = rises[rises.length >> 1] ?? 0;
    let along = 0;
    this.path = this.drives.flatMap(drive => drive.map(([x, y, z], i) => {
      if (i) along += Math.hypot(...minus(drive[i], drive[i - 1]));
      const ground = this.groundAt(x, y), isOnIt = Math.abs(z - drop - ground) < 1;
      return { at: [x, y, (isOnIt ? ground : z - drop) + PATH_RISE], along, begins: i === 0 };
    }));
    this.pathLength = along;
  }
}

// For each texel, the place of a known one near it, so that neither shapes nor colours fray at a hole's edge.
function nearestKnown(places, size) {
  const nearest = places.slice(), distance = new Float32Array(places.length).map((_, i) => places[i] < 0 ? Infinity : 0);
  const take = (i, from) => {
    if (distance[from] + 1 < distance[i]) { distance[i] = distance[from] + 1; nearest[i] = nearest[from]; }
  };
  for (let i = 0; i < places.length; i++) {
    if (i % size) take(i, i - 1);
    if (i >= size) take(i, i - size);
  }
  for (let i = places.length - 1; i >= 0; i--) {
    if ((i + 1) % size) take(i, i + 1);
    if (i + size < places.length) take(i, i + size);
  }
  return nearest;
}
