// The ground, as square chunks of height samples. Coordinates are metres from the page's origin, with z up.

import { leastBy, planDistance, plus, rangeOf } from "./vectors.js";

const OUTLINE_BLOCK = 16; // samples along the side of what one point of the outline stands for
const SOLID_SHARE = 0.4; // of such a block; one with fewer known samples is only a fringe
const MOST_OUTLINE_POINTS = 3000;

const chunkKey = (x, y) => x * 2 ** 26 + y;

export class Ground {
  /** The columns hold a value for each known sample, but `known` has one for every sample of every chunk. */
  constructor({ chunks, chunkSide, spacing, origin }, columns) {
    Object.assign(this, { chunkSide, spacing, origin, columns });
    const indices = new Int32Array(columns.known.length);
    let count = 0;
    for (let i = 0; i < indices.length; i++) {
      indices[i] = columns.known[i] ? count++ : -1;
    }
    this.z = new Float32Array(count).map((_, i) => columns.millimetres[i] / 1000 - origin[2]);
    const area = chunkSide ** 2;
    this.indices = new Map(chunks.map((key, i) => [chunkKey(...key), indices.subarray(i * area, (i + 1) * area)]));
    this.chunks = chunks.map((key) => this.#chunk(key));
    this.outlineRadius = OUTLINE_BLOCK * spacing * Math.SQRT1_2; // m that the ground reaches around such a point
    this.outline = this.#outline();
  }

  /** Returns the index in the columns of the sample at a place, or -1 where the ground is not known. */
  indexAt(x, y) {
    const { origin, spacing } = this;
    return this.#indexOf(Math.floor((x + origin[0]) / spacing), Math.floor((y + origin[1]) / spacing));
  }

  /** Interpolates bilinearly between the known samples around a place. Returns NaN where the ground is not known. */
  heightAt(x, y) {
    if (this.indexAt(x, y) < 0) {
      return NaN;
    }
    const u = (x + this.origin[0]) / this.spacing - 0.5;
    const v = (y + this.origin[1]) / this.spacing - 0.5;
    let sum = 0;
    let weights = 0;
    for (let corner = 0; corner < 4; corner++) {
      const column = Math.floor(u) + (corner & 1);
      const row = Math.floor(v) + (corner >> 1);
      const index = this.#indexOf(column, row);
      if (index >= 0) {
        const weight = (1 - Math.abs(u - column)) * (1 - Math.abs(v - row));
        sum += weight * this.z[index];
        weights += weight;
      }
    }
    return sum / weights;
  }

  /** Returns the height at a place or, where that is not known, the height of the nearest ground that is. */
  heightNear(x, y) {
    const height = this.heightAt(x, y);
    return Number.isNaN(height) ? this.nearestTo(x, y)[2] : height;
  }

  /** Returns the point of the outline that is nearest to a place. */
  nearestTo(x, y) {
    return leastBy(this.outline, (point) => planDistance(point, [x, y]));
  }

  #indexOf(column, row) {
    const side = this.chunkSide;
    const x = Math.floor(column / side);
    const y = Math.floor(row / side);
    return this.indices.get(chunkKey(x, y))?.[(row - y * side) * side + column - x * side] ?? -1;
  }

  /** Lays a chunk out for drawing, with a border of one sample from its neighbours so that they join. */
  #chunk([x, y]) {
    const side = this.chunkSide;
    const size = side + 2;
    const own = new Int32Array(size * size);
    for (let row = 0; row < size; row++) {
      for (let column = 0; column < size; column++) {
        own[row * size + column] = this.#indexOf(x * side + column - 1, y * side + row - 1);
      }
    }
    const nearest = nearestKnown(own, size);
    const heights = new Float32Array(size * size).map((_, i) => this.z[nearest[i]]);
    const [low, high] = rangeOf(heights);
    const width = side * this.spacing;
    const corner = [x * width - this.origin[0], y * width - this.origin[1], 0];
    const middle = plus(corner, [width / 2, width / 2, (low + high) / 2]);
    const radius = Math.hypot(width, width, high - low) / 2 + this.spacing;
    return { size, own, nearest, heights, corner, middle, radius };
  }

  /** Returns points that are spread over all the ground but its ragged fringe. They stand for it in the camera's work. */
  #outline() {
    const blocks = this.chunks.flatMap((chunk) => this.#blocksOf(chunk));
    const fullest = rangeOf(blocks.map((block) => block.count))[1];
    const solid = blocks.filter((block) => block.count >= SOLID_SHARE * fullest);
    const stride = Math.ceil(solid.length / MOST_OUTLINE_POINTS);
    return solid.filter((_, i) => i % stride === 0).map((block) => block.sum.map((sum) => sum / block.count));
  }

  /** Counts the known samples in each block of a chunk, and sums their positions. */
  #blocksOf({ size, own, heights, corner }) {
    const across = this.chunkSide / OUTLINE_BLOCK;
    const blocks = Array.from({ length: across ** 2 }, () => ({ count: 0, sum: [0, 0, 0] }));
    for (let row = 0; row < this.chunkSide; row++) {
      for (let column = 0; column < this.chunkSide; column++) {
        const texel = (row + 1) * size + column + 1;
        if (own[texel] >= 0) {
          const block = blocks[Math.floor(row / OUTLINE_BLOCK) * across + Math.floor(column / OUTLINE_BLOCK)];
          block.count++;
          block.sum[0] += corner[0] + (column + 0.5) * this.spacing;
          block.sum[1] += corner[1] + (row + 0.5) * this.spacing;
          block.sum[2] += heights[texel];
        }
      }
    }
    return blocks;
  }
}

/**
 * Returns, for each texel, the index of a known sample near it, so that neither shapes nor colours fray at the edge of
 * a hole. This is the two-pass distance transform of Rosenfeld and Pfaltz.
 */
function nearestKnown(indices, size) {
  const nearest = indices.slice();
  const distance = new Float32Array(indices.length).map((_, i) => (indices[i] < 0 ? Infinity : 0));
  const take = (i, from) => {
    if (distance[from] + 1 < distance[i]) {
      distance[i] = distance[from] + 1;
      nearest[i] = nearest[from];
    }
  };
  for (let i = 0; i < indices.length; i++) {
    take(i, i % size ? i - 1 : i);
    take(i, i >= size ? i - size : i);
  }
  for (let i = indices.length - 1; i >= 0; i--) {
    take(i, (i + 1) % size ? i + 1 : i);
    take(i, i + size < indices.length ? i + size : i);
  }
  return nearest;
}
