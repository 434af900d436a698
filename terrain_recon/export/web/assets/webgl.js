// Thin helpers over WebGL 2.

import { ENDINGS, SHADER_HEADER, SHADERS } from "./shaders.js";

// The texture unit of each sampler.
export const UNITS = { heights: 0, colors: 1, relief: 2, shadows: 3 };

export class Program {
  #locations = {};

  constructor(gl, kind, ending) {
    this.gl = gl;
    this.program = gl.createProgram();
    for (const [type, source] of [
      [gl.VERTEX_SHADER, SHADERS[kind].vertex],
      [gl.FRAGMENT_SHADER, SHADERS[kind].fragment + ENDINGS[ending]],
    ]) {
      const shader = gl.createShader(type);
      gl.shaderSource(shader, SHADER_HEADER + source);
      gl.compileShader(shader);
      gl.attachShader(this.program, shader);
    }
    gl.linkProgram(this.program);
    if (!gl.getProgramParameter(this.program, gl.LINK_STATUS)) {
      throw new Error(gl.getProgramInfoLog(this.program));
    }
    gl.useProgram(this.program);
    for (const [name, unit] of Object.entries(UNITS)) {
      gl.uniform1i(gl.getUniformLocation(this.program, name), unit);
    }
  }

  /** Makes this the current program, and sets uniforms. Each is a number, a vector, or the rows of a matrix. */
  use(uniforms) {
    const gl = this.gl;
    gl.useProgram(this.program);
    for (const [name, value] of Object.entries(uniforms)) {
      if (!(name in this.#locations)) {
        this.#locations[name] = gl.getUniformLocation(this.program, name);
      }
      const numbers = [value].flat(2);
      if (numbers.length === 16) {
        gl.uniformMatrix4fv(this.#locations[name], true, numbers);
      } else {
        gl[`uniform${numbers.length}fv`](this.#locations[name], numbers);
      }
    }
  }
}

/** Makes a vertex array and binds it. */
export function newVertexArray(gl) {
  const array = gl.createVertexArray();
  gl.bindVertexArray(array);
  return array;
}

export function newBuffer(gl, target, values) {
  const buffer = gl.createBuffer();
  gl.bindBuffer(target, buffer);
  gl.bufferData(target, values, gl.STATIC_DRAW);
  return buffer;
}

/** Adds an attribute to the bound vertex array. Bytes are read as shares of 255. */
export function newAttribute(gl, location, width, values) {
  const buffer = newBuffer(gl, gl.ARRAY_BUFFER, values);
  const isBytes = values instanceof Uint8Array;
  gl.enableVertexAttribArray(location);
  gl.vertexAttribPointer(location, width, isBytes ? gl.UNSIGNED_BYTE : gl.FLOAT, isBytes, 0, 0);
  return buffer;
}

/** Makes a texture and binds it. `filter` is the one for shrinking it. */
export function newTexture(gl, filter) {
  const texture = gl.createTexture();
  gl.bindTexture(gl.TEXTURE_2D, texture);
  gl.texParameteri(gl.TEXTURE_2D, gl.TEXTURE_MIN_FILTER, filter);
  gl.texParameteri(gl.TEXTURE_2D, gl.TEXTURE_MAG_FILTER, filter === gl.NEAREST ? gl.NEAREST : gl.LINEAR);
  gl.texParameteri(gl.TEXTURE_2D, gl.TEXTURE_WRAP_S, gl.CLAMP_TO_EDGE);
  gl.texParameteri(gl.TEXTURE_2D, gl.TEXTURE_WRAP_T, gl.CLAMP_TO_EDGE);
  const sharper =
    filter === gl.LINEAR_MIPMAP_LINEAR && hasPower(gl) && gl.getExtension("EXT_texture_filter_anisotropic");
  if (sharper) {
    gl.texParameterf(gl.TEXTURE_2D, sharper.TEXTURE_MAX_ANISOTROPY_EXT, 8);
  }
  return texture;
}

export function bindTextures(gl, textures) {
  for (const [name, texture] of Object.entries(textures)) {
    gl.activeTexture(gl.TEXTURE0 + UNITS[name]);
    gl.bindTexture(gl.TEXTURE_2D, texture);
  }
}

/** Tells whether a graphics card draws the page. Only then was the context made with antialiasing. */
export function hasPower(gl) {
  return Boolean(gl.getContextAttributes()?.antialias);
}
