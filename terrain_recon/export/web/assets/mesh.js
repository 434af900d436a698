// A mesh that meshes.py packed: the structure, or the part of the ground that photos show.

import { bytesOf, unpackColumns } from "./unpacking.js";
import { apart, between } from "./vectors.js";

const BATCH = 3 * 4096; // corners of triangles that are drawn, or skipped, together

export class Mesh {
  static async load({ columns, parts }) {
    const loading = parts.map(async ({ image, steps, columns }) => ({
      image: await createImageBitmap(new Blob([bytesOf(image)], { type: "image/webp" })),
      steps,
      ...(await unpackColumns(columns)),
    }));
    return new Mesh(await unpackColumns(columns), await Promise.all(loading));
  }

  /** Each part has a texture, and its own copies of vertices. These are put after the vertices that `columns` holds. */
  constructor(columns, parts) {
    const own = columns.up.length;
    this.columns = columns;
    this.images = parts.map((part) => part.image);
    this.count = parts.reduce((sum, part) => sum + part.originals.length, own);
    this.originals = new Int32Array(this.count).map((_, i) => i);
    this.uv = new Float32Array(2 * this.count);
    this.faces = new Int32Array(parts.reduce((sum, part) => sum + part.faces.length, columns.faces.length));
    this.faces.set(columns.faces);
    const runs = [{ first: 0, end: columns.faces.length, image: -1 }];
    let vertex = own;
    for (const [image, part] of parts.entries()) {
      const first = runs.at(-1).end;
      this.#addPart(part, vertex, first);
      runs.push({ first, end: first + part.faces.length, image });
      vertex += part.originals.length;
    }
    this.positions = new Float32Array(3 * this.count);
    for (let i = 0; i < this.count; i++) {
      this.positions[3 * i] = columns.east[this.originals[i]] / 100;
      this.positions[3 * i + 1] = columns.north[this.originals[i]] / 100;
      this.positions[3 * i + 2] = columns.up[this.originals[i]] / 100;
    }
    this.normals = this.#normals();
    this.batches = runs.flatMap(({ first, end, image }) =>
      Array.from({ length: Math.ceil((end - first) / BATCH) }, (_, i) => this.#batch(first + i * BATCH, end, image)),
    );
  }

  #addPart({ originals, faces, u, v, steps }, firstVertex, firstCorner) {
    this.originals.set(originals, firstVertex);
    this.faces.set(
      faces.map((vertex) => vertex + firstVertex),
      firstCorner,
    );
    for (let i = 0; i < originals.length; i++) {
      this.uv[2 * (firstVertex + i)] = u[i] / steps[0];
      this.uv[2 * (firstVertex + i) + 1] = v[i] / steps[1];
    }
  }

  /** Returns each vertex's normal, as the sum of those of its triangles, weighted by their areas. */
  #normals() {
    const { faces, originals, positions: at } = this;
    const normals = new Float32Array(at.length);
    for (let face = 0; face < faces.length; face += 3) {
      const a = 3 * originals[faces[face]];
      const b = 3 * originals[faces[face + 1]];
      const c = 3 * originals[faces[face + 2]];
      for (let axis = 0; axis < 3; axis++) {
        const u = (axis + 1) % 3;
        const v = (axis + 2) % 3;
        const part =
          (at[b + u] - at[a + u]) * (at[c + v] - at[a + v]) - (at[b + v] - at[a + v]) * (at[c + u] - at[a + u]);
        normals[a + axis] += part;
        normals[b + axis] += part;
        normals[c + axis] += part;
      }
    }
    for (let i = 0; i < normals.length; i++) {
      normals[i] = normals[3 * originals[Math.floor(i / 3)] + (i % 3)];
    }
    return normals;
  }

  /** Returns a run of triangles with the sphere that holds them. `image` numbers their texture, or is -1. */
  #batch(first, end, image) {
    const corners = this.faces.subarray(first, Math.min(first + BATCH, end));
    const low = [Infinity, Infinity, Infinity];
    const high = [-Infinity, -Infinity, -Infinity];
    for (const vertex of corners) {
      for (let axis = 0; axis < 3; axis++) {
        low[axis] = Math.min(low[axis], this.positions[3 * vertex + axis]);
        high[axis] = Math.max(high[axis], this.positions[3 * vertex + axis]);
      }
    }
    return { first, image, count: corners.length, middle: between(low, high, 0.5), radius: apart(low, high) / 2 };
  }
}
