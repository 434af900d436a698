// Draws the ground, the structure and the path with WebGL 2, and finds what lies under a pixel.

import { chunkColors, chunkRelief, PHOTO_RELIEF, structureColors } from "./colors.js";
import { MeshDrawing } from "./mesh-drawing.js";
import { ShadowMap, SUN } from "./sunlight.js";
import { apart, clamp, dot, minus, plus, scaled } from "./vectors.js";
import { bindTextures, hasPower, newAttribute, newBuffer, newTexture, newVertexArray, Program } from "./webgl.js";

export const DOUBTFUL_COLOR = [255, 110, 0];
const QUAD_PIXELS = { fast: 5, slow: 10 }; // A chunk is drawn more coarsely while its quads stay under this size.
const COARSEST_LEVEL = 4;
// The width of each kind of line in pixels, and its opacity where it is seen and where something hides it.
const PATH_STYLE = { color: [70, 150, 255], width: 1.6, seen: 0.75, hidden: 0 };
const DOUBTFUL_STYLE = { color: DOUBTFUL_COLOR, width: 6, seen: 1, hidden: 0.6 };

export class Scene {
  showsStructure = true;
  showsPath = true;
  #drawn = ""; // what the canvas shows
  #hasShadows = null;

  constructor(site, camera, gl) {
    Object.assign(this, { site, camera, gl });
    this.upload();
  }

  get #shownStructure() {
    return this.showsStructure ? this.structure : null;
  }

  /** Gives the graphics card all that it needs, at first and again after the browser has taken it away. */
  upload() {
    const { gl, site } = this;
    const programs = (ending, kinds) => Object.fromEntries(kinds.map((kind) => [kind, new Program(gl, kind, ending)]));
    this.painting = programs("painting", ["ground", "mesh", "path"]);
    this.picking = programs("picking", ["ground", "mesh"]);
    this.casting = new Program(gl, "mesh", "depth");
    this.grids = Array.from({ length: COARSEST_LEVEL + 1 }, (_, level) => this.#grid(site.ground.chunkSide >> level));
    this.textures = site.ground.chunks.map((chunk) => this.#chunkTextures(chunk));
    this.structure = site.structure && new MeshDrawing(gl, site.structure);
    this.texturedGround = site.texturedGround && new MeshDrawing(gl, site.texturedGround);
    this.path = this.#lines(site.path.runs);
    this.doubtful = this.#lines(site.doubtfulParts);
    this.shadows = new ShadowMap(gl, site.spheres, site.ground.spacing);
    this.pickTarget = this.#pickTarget();
    this.#hasShadows = null;
    gl.enable(gl.DEPTH_TEST);
    gl.depthFunc(gl.LEQUAL);
    gl.blendFunc(gl.ONE, gl.ONE_MINUS_SRC_ALPHA);
    if (this.layer) {
      this.paint(this.layer);
    }
  }

  paint(layer) {
    const { gl, site } = this;
    this.layer = layer;
    this.#drawn = "";
    for (const [i, chunk] of site.ground.chunks.entries()) {
      const pixels = chunkColors(site.ground, chunk, layer);
      bindTextures(gl, { colors: this.textures[i].colors });
      gl.texImage2D(gl.TEXTURE_2D, 0, gl.RGBA8, chunk.size, chunk.size, 0, gl.RGBA, gl.UNSIGNED_BYTE, pixels);
      gl.generateMipmap(gl.TEXTURE_2D);
    }
    this.structure?.paint(structureColors(site.structure, layer));
  }

  /** Draws the canvas, unless it already shows this. */
  draw() {
    const { gl, camera } = this;
    const { rows, eye } = camera;
    const [width, height] = camera.size.map((side) =>
      Math.round(side * Math.min(devicePixelRatio, hasPower(gl) ? 2 : 1)),
    );
    const state = String([rows, eye, width, height, this.showsStructure, this.showsPath]);
    if (state === this.#drawn) {
      return;
    }
    this.#drawn = state;
    if (this.#hasShadows !== this.showsStructure) {
      this.#hasShadows = this.showsStructure;
      this.shadows.cast((uniforms) => this.#shownStructure?.draw(this.casting, uniforms, () => true, false));
    }
    if (gl.canvas.width !== width || gl.canvas.height !== height) {
      Object.assign(gl.canvas, { width, height });
    }
    gl.bindFramebuffer(gl.FRAMEBUFFER, null);
    gl.viewport(0, 0, width, height);
    gl.clear(gl.COLOR_BUFFER_BIT | gl.DEPTH_BUFFER_BIT);
    this.#drawSolids(this.painting, rows, this.layer.showsPhotos);
    if (this.showsPath && camera.view !== "ride") {
      this.#drawLines(this.path, PATH_STYLE);
    }
    this.#drawLines(this.doubtful, DOUBTFUL_STYLE);
  }

  /** Returns the point that is seen at a pixel and whether it is ground, or null. That pixel alone is drawn for it. */
  pick([x, y]) {
    const gl = this.gl;
    const [width, height] = this.camera.size;
    const [across, up, depth, w] = this.camera.rows;
    const narrowed = (row, middle, pixels) => scaled(plus(row, w, -middle), pixels);
    gl.bindFramebuffer(gl.FRAMEBUFFER, this.pickTarget);
    gl.viewport(0, 0, 1, 1);
    gl.clearBufferuiv(gl.COLOR, 0, [0, 0, 0, 0]);
    gl.clear(gl.DEPTH_BUFFER_BIT);
    const rows = [narrowed(across, (2 * x) / width - 1, width), narrowed(up, 1 - (2 * y) / height, height), depth, w];
    this.#drawSolids(this.picking, rows, false);
    const found = new Float32Array(4);
    gl.readPixels(0, 0, 1, 1, gl.RGBA_INTEGER, gl.UNSIGNED_INT, new Uint32Array(found.buffer));
    return found[3] ? { point: [...found.subarray(0, 3)], isGround: found[3] === 1 } : null;
  }

  #drawSolids(programs, rows, withTextures) {
    const { eye } = this.camera;
    const light = { sun: SUN, toShadow: this.shadows.rows, shadowTexel: this.shadows.texel };
    const uniforms = { toClip: rows, eye, ...light, photoRelief: PHOTO_RELIEF, photoGamma: this.layer.gamma };
    const sides = [0, 1].flatMap((axis) => [1, -1].map((sign) => plus(rows[3], rows[axis], sign)));
    const isInView = ({ middle, radius }) =>
      sides.every((side) => dot(side, [...minus(middle, eye), 1]) > -radius * Math.hypot(...side.slice(0, 3)));
    this.#shownStructure?.draw(programs.mesh, uniforms, isInView, withTextures);
    if (withTextures) {
      this.texturedGround?.draw(programs.mesh, uniforms, isInView, true);
    }
    this.#drawGround(programs, { ...uniforms, usesTextures: Number(withTextures) }, isInView);
  }

  #drawGround(programs, uniforms, isInView) {
    const { gl, camera } = this;
    const { chunks, chunkSide, spacing } = this.site.ground;
    const quadAngle = QUAD_PIXELS[hasPower(gl) ? "fast" : "slow"] / camera.focalLength;
    programs.ground.use({ ...uniforms, spacing });
    for (const [i, chunk] of chunks.entries()) {
      if (isInView(chunk)) {
        const distance = camera.view === "top" ? camera.distance : apart(chunk.middle, uniforms.eye) - chunk.radius;
        const level = clamp(Math.floor(Math.log2((quadAngle * Math.max(distance, 0)) / spacing)), 0, COARSEST_LEVEL);
        bindTextures(gl, this.textures[i]);
        programs.ground.use({ corner: chunk.corner, level: 1 << level });
        gl.bindVertexArray(this.grids[level]);
        gl.drawElements(gl.TRIANGLES, 6 * (chunkSide >> level) ** 2, gl.UNSIGNED_SHORT, 0);
      }
    }
  }

  #drawLines({ array, count }, { color, width, seen, hidden }) {
    const { gl, camera } = this;
    const lineWidth = camera.size.map((side) => width / side);
    gl.bindVertexArray(array);
    gl.enable(gl.BLEND);
    gl.depthMask(false);
    for (const [test, opacity] of [
      [gl.GREATER, hidden],
      [gl.LEQUAL, seen],
    ]) {
      const lineColor = [...scaled(color, 1 / 255), opacity];
      gl.depthFunc(test);
      this.painting.path.use({ toClip: camera.rows, eye: camera.eye, lineWidth, lineColor });
      gl.drawArraysInstanced(gl.TRIANGLE_STRIP, 0, 4, count);
    }
    gl.depthMask(true);
    gl.disable(gl.BLEND);
  }

  #chunkTextures(chunk) {
    const gl = this.gl;
    const size = chunk.size;
    const heights = newTexture(gl, gl.NEAREST);
    gl.texImage2D(gl.TEXTURE_2D, 0, gl.R32F, size, size, 0, gl.RED, gl.FLOAT, chunk.heights);
    const relief = newTexture(gl, gl.LINEAR_MIPMAP_LINEAR);
    gl.texImage2D(
      gl.TEXTURE_2D,
      0,
      gl.RGBA8,
      size,
      size,
      0,
      gl.RGBA,
      gl.UNSIGNED_BYTE,
      chunkRelief(this.site.ground, chunk, SUN),
    );
    gl.generateMipmap(gl.TEXTURE_2D);
    return { heights, relief, colors: newTexture(gl, gl.LINEAR_MIPMAP_LINEAR) };
  }

  /** Makes the flat grid of so many quads a side, which every chunk shares and raises by its own heights. */
  #grid(quads) {
    const gl = this.gl;
    const side = quads + 1;
    const nodes = [];
    const corners = [];
    for (let i = 0; i < side * side; i++) {
      nodes.push(i % side, Math.floor(i / side));
      if (i % side < quads && i < side * quads) {
        corners.push(i, i + 1, i + side, i + 1, i + side + 1, i + side);
      }
    }
    const grid = newVertexArray(gl);
    newAttribute(gl, 0, 2, new Float32Array(nodes));
    newBuffer(gl, gl.ELEMENT_ARRAY_BUFFER, new Uint16Array(corners));
    return grid;
  }

  #lines(runs) {
    const gl = this.gl;
    const legs = runs.flatMap((run) => run.slice(1).map((point, i) => [run[i], point]));
    const array = newVertexArray(gl);
    for (const end of [0, 1]) {
      newAttribute(gl, end, 3, new Float32Array(legs.flatMap((leg) => leg[end])));
      gl.vertexAttribDivisor(end, 1);
    }
    return { array, count: legs.length };
  }

  /** Makes a target of one pixel, which takes a point in place of a colour. */
  #pickTarget() {
    const gl = this.gl;
    const target = gl.createFramebuffer();
    gl.bindFramebuffer(gl.FRAMEBUFFER, target);
    for (const [format, attachment] of [
      [gl.RGBA32UI, gl.COLOR_ATTACHMENT0],
      [gl.DEPTH_COMPONENT24, gl.DEPTH_ATTACHMENT],
    ]) {
      const store = gl.createRenderbuffer();
      gl.bindRenderbuffer(gl.RENDERBUFFER, store);
      gl.renderbufferStorage(gl.RENDERBUFFER, format, 1, 1);
      gl.framebufferRenderbuffer(gl.FRAMEBUFFER, attachment, gl.RENDERBUFFER, store);
    }
    return target;
  }
}
