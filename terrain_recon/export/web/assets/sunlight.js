// The sun, and the map of the shadows that the structure casts.

import { dot, rangeOf, scaled } from "./vectors.js";
import { bindTextures, hasPower, newTexture } from "./webgl.js";

// The sun stands in the north-west, as it does on shaded maps, and 45 degrees high. These axes are at right angles.
export const SUN = [-0.5, 0.5, Math.SQRT1_2];
const SHADOW_AXES = [[Math.SQRT1_2, Math.SQRT1_2, 0], [0.5, -0.5, Math.SQRT1_2], scaled(SUN, -1)];

export class ShadowMap {
  /** The map covers these spheres, with texels of about `spacing` metres if it can. */
  constructor(gl, spheres, spacing) {
    this.gl = gl;
    const ranges = SHADOW_AXES.map((axis) =>
      rangeOf(spheres.flatMap(({ middle, radius }) => [dot(middle, axis) - radius, dot(middle, axis) + radius])),
    );
    const longest = Math.max(...ranges.slice(0, 2).map(([low, high]) => high - low));
    this.side = Math.min(
      Math.ceil(longest / spacing),
      hasPower(gl) ? 4096 : 2048,
      gl.getParameter(gl.MAX_TEXTURE_SIZE),
    );
    this.texel = longest / this.side;
    const sides = ranges.map(([low, high], i) => [
      ...scaled(SHADOW_AXES[i], 2 / (high - low)),
      (low + high) / (low - high),
    ]);
    this.rows = [...sides, [0, 0, 0, 1]];
    this.texture = newTexture(gl, gl.LINEAR);
    gl.texStorage2D(gl.TEXTURE_2D, 1, gl.DEPTH_COMPONENT24, this.side, this.side);
    gl.texParameteri(gl.TEXTURE_2D, gl.TEXTURE_COMPARE_MODE, gl.COMPARE_REF_TO_TEXTURE);
    this.target = gl.createFramebuffer();
    gl.bindFramebuffer(gl.FRAMEBUFFER, this.target);
    gl.framebufferTexture2D(gl.FRAMEBUFFER, gl.DEPTH_ATTACHMENT, gl.TEXTURE_2D, this.texture, 0);
    gl.drawBuffers([gl.NONE]);
  }

  /** Makes the map anew. `draw` draws what casts shadows, with the uniforms that it is given. */
  cast(draw) {
    const gl = this.gl;
    gl.bindFramebuffer(gl.FRAMEBUFFER, this.target);
    gl.viewport(0, 0, this.side, this.side);
    gl.clear(gl.DEPTH_BUFFER_BIT);
    draw({ toClip: this.rows, eye: [0, 0, 0] });
    bindTextures(gl, { shadows: this.texture });
  }
}
