// Knows where the surfaces of a mesh are, so that the camera can keep out of them.

export class Obstacles {
  #occupied = new Set();

  /** `cubeSide` is in metres. The camera keeps between one and two such cubes away from every surface. */
  constructor({ positions, faces }, cubeSide) {
    Object.assign(this, { positions, faces, cubeSide });
  }

  /** Tells whether a surface passes through the cube of a point, or through one of the 26 around it. */
  isNear([x, y, z]) {
    if (!this.#occupied.size) {
      this.#markCubes();
    }
    const steps = [-this.cubeSide, 0, this.cubeSide];
    return steps.some((dx) =>
      steps.some((dy) => steps.some((dz) => this.#occupied.has(this.#cubeKey(x + dx, y + dy, z + dz)))),
    );
  }

  #cubeKey(x, y, z) {
    const side = this.cubeSide;
    return (Math.floor(x / side) * 2 ** 19 + Math.floor(y / side)) * 2 ** 14 + Math.floor(z / side);
  }

  /** Marks the cubes of the vertices, and of points all over each triangle that is larger than a cube. */
  #markCubes() {
    const { faces, positions: at } = this;
    for (let i = 0; i < at.length; i += 3) {
      this.#occupied.add(this.#cubeKey(at[i], at[i + 1], at[i + 2]));
    }
    const length = (a, b) =>
      Math.sqrt((at[a] - at[b]) ** 2 + (at[a + 1] - at[b + 1]) ** 2 + (at[a + 2] - at[b + 2]) ** 2);
    for (let face = 0; face < faces.length; face += 3) {
      const a = 3 * faces[face];
      const b = 3 * faces[face + 1];
      const c = 3 * faces[face + 2];
      const steps = Math.ceil(Math.max(length(a, b), length(a, c)) / this.cubeSide);
      const along = (axis, u, v) => (at[a + axis] * (steps - u - v) + at[b + axis] * u + at[c + axis] * v) / steps;
      for (let u = 0; steps > 1 && u <= steps; u++) {
        for (let v = 0; u + v <= steps; v++) {
          this.#occupied.add(this.#cubeKey(along(0, u, v), along(1, u, v), along(2, u, v)));
        }
      }
    }
  }
}
