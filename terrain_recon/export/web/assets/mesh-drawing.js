// A mesh and its textures, as the graphics card holds them.

import { bindTextures, newAttribute, newBuffer, newTexture, newVertexArray } from "./webgl.js";

// Coarser mipmaps would blend the unrelated patches that lie side by side in a texture.
const COARSEST_MIPMAP = 2;

export class MeshDrawing {
  constructor(gl, mesh) {
    this.gl = gl;
    this.batches = mesh.batches;
    this.array = newVertexArray(gl);
    newAttribute(gl, 0, 3, mesh.positions);
    newAttribute(gl, 1, 3, mesh.normals);
    this.tints = newAttribute(gl, 2, 4, new Uint8Array(4 * mesh.count));
    newAttribute(gl, 3, 2, mesh.uv);
    newBuffer(gl, gl.ELEMENT_ARRAY_BUFFER, mesh.faces);
    this.textures = mesh.images.map((image) => {
      const texture = newTexture(gl, gl.LINEAR_MIPMAP_LINEAR);
      gl.texParameteri(gl.TEXTURE_2D, gl.TEXTURE_MAX_LEVEL, COARSEST_MIPMAP);
      gl.texImage2D(gl.TEXTURE_2D, 0, gl.RGBA8, gl.RGBA, gl.UNSIGNED_BYTE, image);
      gl.generateMipmap(gl.TEXTURE_2D);
      return texture;
    });
  }

  /** Sets the RGBA colour of each vertex, which shows wherever no texture does. */
  paint(colors) {
    const gl = this.gl;
    gl.bindBuffer(gl.ARRAY_BUFFER, this.tints);
    gl.bufferSubData(gl.ARRAY_BUFFER, 0, colors);
  }

  draw(program, uniforms, isInView, withTextures) {
    const gl = this.gl;
    program.use(uniforms);
    gl.bindVertexArray(this.array);
    for (const { first, count, image } of this.batches.filter(isInView)) {
      const isTextured = withTextures && image >= 0;
      if (isTextured) {
        bindTextures(gl, { colors: this.textures[image] });
      }
      program.use({ usesTextures: Number(isTextured) });
      gl.drawElements(gl.TRIANGLES, count, gl.UNSIGNED_INT, 4 * first);
    }
  }
}
