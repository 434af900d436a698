// Draws the ground, the structure and the path with WebGL 2, and finds what lies under a pixel.

const QUAD_PIXELS = 5, SLOW_QUAD_PIXELS = 10;  // a chunk is drawn coarser while its quads stay under this size
const COARSEST_LEVEL = 4;
const PATH_PIXELS = 3;

const SHARED = `#version 300 es
precision highp float;
precision highp int;
precision highp sampler2D;
uniform mat4 toClip;
uniform vec3 eye, corner;
uniform float spacing, level, opacity;
uniform vec2 pixel;
uniform sampler2D heights, colors;
`;

// Each kind has a vertex shader, and a function that gives a fragment's colour.
const SHADERS = {
  ground: [`
    layout(location = 0) in vec2 node;
    out vec3 place;
    out vec2 texel;
    void main() {
      texel = node * level + 1.5;
      place = vec3(corner.xy + (texel - 1.0) * spacing, texelFetch(heights, ivec2(texel), 0).r);
      gl_Position = toClip * vec4(place - eye, 1);
    }`, `
    in vec2 texel;
    vec4 shade() {
      vec4 color = texture(colors, texel / vec2(textureSize(colors, 0)));
      if (color.a < 0.45) discard;
      return vec4(color.rgb, 1);
    }`],
  structure: [`
    layout(location = 0) in vec3 position;
    layout(location = 1) in vec4 tint;
    out vec3 place;
    centroid out vec4 color;
    void main() {
      place = position;
      color = tint;
      gl_Position = toClip * vec4(place - eye, 1);
    }`, `
    centroid in vec4 color;
    vec4 shade() { return color; }`],
  path: [`
    layout(location = 0) in vec3 start;
    layout(location = 1) in vec3 end;
    out vec3 place;
    void main() {
      vec4 a = toClip * vec4(start - eye, 1), b = toClip * vec4(end - eye, 1);
      vec2 way = normalize((b.xy * a.w - a.xy * b.w) / pixel + 1e-9);
      place = start;
      gl_Position = gl_VertexID < 2 ? a : b;
      gl_Position.xy += vec2(-way.y, way.x) * pixel * gl_Position.w * (gl_VertexID % 2 == 0 ? 1.0 : -1.0);
    }`, `
    vec4 shade() { return vec4(1, 0.25, 0.6, 1) * opacity; }`],
};
const PAINTING = "out vec4 result; void main() { result = shade(); }";
const PICKING = "in vec3 place; out uvec4 result; void main() { result = floatBitsToUint(vec4(place, shade().a)); }";

class Scene {
  showStructure = true;
  showPath = true;

  constructor(site, camera, gl) {
    Object.assign(this, { site, camera, gl, isFast: gl.getContextAttributes().antialias });
    this.painting = Object.fromEntries(Object.keys(SHADERS).map(kind => [kind, this.#program(kind, PAINTING)]));
    this.picking = Object.fromEntries(["ground", "structure"].map(kind => [kind, this.#program(kind, PICKING)]));
    this.grids = Array.from({ length: COARSEST_LEVEL + 1 }, (_, level) => this.#grid(site.chunkSide >> level));
    this.textures = site.chunks.map(({ size, heights }) => {
      const heightTexture = this.#texture(gl.NEAREST, gl.NEAREST);
      gl.texImage2D(gl.TEXTURE_2D, 0, gl.R32F, size, size, 0, gl.RED, gl.FLOAT, heights);
      return [heightTexture, this.#texture(gl.LINEAR_MIPMAP_LINEAR, gl.LINEAR)];
    });
    if (site.structure) {
      this.structure = this.#vertexArray();
      this.#attribute(0, 3, site.structure.positions);
      this.tints = this.#attribute(1, 4, new Uint8Array(4));
      this.#buffer(gl.ELEMENT_ARRAY_BUFFER, site.structure.faces);
    }
    const legs = site.path.flatMap((point, i) => point.begins ? [] : [[site.path[i - 1].at, point.at]]);
    this.legCount = legs.length;
    this.path = this.#vertexArray();
    for (const end of [0, 1]) {
      this.#attribute(end, 3, new Float32Array(legs.flatMap(leg => leg[end])));
      gl.vertexAttribDivisor(end, 1);
    }
    this.pickTarget = gl.createFramebuffer();
    gl.bindFramebuffer(gl.FRAMEBUFFER, this.pickTarget);
    for (const [format, attachment] of [[gl.RGBA32UI, gl.COLOR_ATTACHMENT0], [gl.DEPTH_COMPONENT24, gl.DEPTH_ATTACHMENT]]) {
      const store = gl.createRenderbuffer();
      gl.bindRenderbuffer(gl.RENDERBUFFER, store);
      gl.renderbufferStorage(gl.RENDERBUFFER, format, 1, 1);
      gl.framebufferRenderbuffer(gl.FRAMEBUFFER, attachment, gl.RENDERBUFFER, store);
    }
    gl.enable(gl.DEPTH_TEST);
    gl.blendFunc(gl.ONE, gl.ONE_MINUS_SRC_ALPHA);
  }

  paint(layer) {
    const { gl, site } = this, paint = painter(site, layer, site.ground);
    const sharper = this.isFast && gl.getExtension("EXT_texture_filter_anisotropic");
    this.drawn = "";
    site.chunks.forEach((chunk, i) => {
      const pixels = chunkColors(site, chunk, paint, SHADING[layer]);
      gl.bindTexture(gl.TEXTURE_2D, this.textures[i][1]);
      gl.texImage2D(gl.TEXTURE_2D, 0, gl.RGBA8, chunk.size, chunk.size, 0, gl.RGBA, gl.UNSIGNED_BYTE, pixels);
      gl.generateMipmap(gl.TEXTURE_2D);
      if (sharper) gl.texParameterf(gl.TEXTURE_2D, sharper.TEXTURE_MAX_ANISOTROPY_EXT, 8);
    });
    if (site.structure) {
      gl.bindBuffer(gl.ARRAY_BUFFER, this.tints);
      gl.bufferData(gl.ARRAY_BUFFER, structureColors(site, layer), gl.STATIC_DRAW);
    }
  }

  draw() {
    const { gl, camera } = this, canvas = gl.canvas, rows = camera.rows;
    const [width, height] = camera.size.map(side => Math.round(side * Math.min(devicePixelRatio, this.isFast ? 2 : 1)));
    const state = `${[rows, camera.eye, width, height, this.showStructure, this.showPath]}`;
    if (state === this.drawn) return;
    this.drawn = state;
    if (canvas.width !== width || canvas.height !== height) Object.assign(canvas, { width, height });
    gl.bindFramebuffer(gl.FRAMEBUFFER, null);
    gl.viewport(0, 0, width, height);
    gl.clear(gl.COLOR_BUFFER_BIT | gl.DEPTH_BUFFER_BIT);
    this.#drawSolids(this.painting, rows, this.showStructure);
    if (!this.showPath || !this.legCount) return;
    const uniform = this.#use(this.painting.path, rows);
    gl.uniform2f(uniform("pixel"), ...camera.size.map(side => PATH_PIXELS / side));
    gl.bindVertexArray(this.path);
    gl.enable(gl.BLEND);
    gl.depthMask(false);
    // From outside, the path shows faintly through what hides it.
    for (const [test, opacity] of [[gl.GREATER, camera.view === "ride" ? 0 : 0.45], [gl.LEQUAL, 1]]) {
      gl.depthFunc(test);
      gl.uniform1f(uniform("opacity"), opacity);
      gl.drawArraysInstanced(gl.TRIANGLE_STRIP, 0, 4, this.legCount);
    }
    gl.depthMask(true);
    gl.disable(gl.BLEND);
  }

  // The point seen at a pixel, or null. That pixel alone is drawn, with places for colours.
  pick([x, y], withStructure) {
    const gl = this.gl, [width, height] = this.camera.size, [across, up, depth, w] = this.camera.rows;
    const narrowed = (row, middle, pixels) => plus(row, w, -middle).map(value => value * pixels);
    gl.bindFramebuffer(gl.FRAMEBUFFER, this.pickTarget);
    gl.viewport(0, 0, 1, 1);
    gl.clearBufferuiv(gl.COLOR, 0, [0, 0, 0, 0]);
    gl.clear(gl.DEPTH_BUFFER_BIT);
    const rows = [narrowed(across, 2 * x / width - 1, width), narrowed(up, 1 - 2 * y / height, height), depth, w];
    this.#drawSolids(this.picking, rows, withStructure);
    const found = new Float32Array(4);
    gl.readPixels(0, 0, 1, 1, gl.RGBA_INTEGER, gl.UNSIGNED_INT, new Uint32Array(found.buffer));
    return found[3] ? [...found.subarray(0, 3)] : null;
  }

  #drawSolids(programs, rows, withStructure) {
    const { gl, site, camera } = this, { eye, focalLength } = camera, uniform = this.#use(programs.ground, rows);
    const sides = [0, 1].flatMap(axis => [1, -1].map(sign => plus(rows[3], rows[axis], sign)));
    const isInView = ({ middle, radius }) =>
      sides.every(side => dot(side, [...minus(middle, eye), 1]) > -(radius + site.spacing) * Math.hypot(...side.slice(0, 3)));
    const quadPixels = this.isFast ? QUAD_PIXELS : SLOW_QUAD_PIXELS;
    gl.uniform1f(uniform("spacing"), site.spacing);
    gl.uniform1i(uniform("colors"), 1);
    site.chunks.forEach((chunk, i) => {
      if (!isInView(chunk)) return;
      const distance = camera.view === "top" ? camera.distance : Math.max(Math.hypot(...minus(chunk.middle, eye)) - chunk.radius, 0);
      const level = clamp(Math.floor(Math.log2(quadPixels * distance / focalLength / site.spacing)), 0, COARSEST_LEVEL);
      this.textures[i].forEach((texture, unit) => {
        gl.activeTexture(gl.TEXTURE0 + unit);
        gl.bindTexture(gl.TEXTURE_2D, texture);
      });
      gl.uniform3fv(uniform("corner"), chunk.corner);
      gl.uniform1f(uniform("level"), 1 << level);
      gl.bindVertexArray(this.grids[level]);
      gl.drawElements(gl.TRIANGLES, 6 * (site.chunkSide >> level) ** 2, gl.UNSIGNED_SHORT, 0);
    });
    if (!withStructure || !site.structure) return;
    this.#use(programs.structure, rows);
    gl.bindVertexArray(this.structure);
    for (const { first, count } of site.structure.batches.filter(isInView)) gl.drawElements(gl.TRIANGLES, count, gl.UNSIGNED_INT, 4 * first);
  }

  // Returns a function from a uniform's name to its location.
  #use({ program, locations }, rows) {
    const gl = this.gl, uniform = name => locations[name] ??= gl.getUniformLocation(program, name);
    gl.useProgram(program);
    gl.uniformMatrix4fv(uniform("toClip"), true, rows.flat());
    gl.uniform3fv(uniform("eye"), this.camera.eye);
    return uniform;
  }

  #program(kind, ending) {
    const gl = this.gl, program = gl.createProgram(), [vertex, fragment] = SHADERS[kind];
    for (const [type, source] of [[gl.VERTEX_SHADER, vertex], [gl.FRAGMENT_SHADER, fragment + ending]]) {
      const shader = gl.createShader(type);
      gl.shaderSource(shader, SHARED + source);
      gl.compileShader(shader);
      gl.attachShader(program, shader);
    }
    gl.linkProgram(program);
    if (!gl.getProgramParameter(program, gl.LINK_STATUS)) throw new Error(gl.getProgramInfoLog(program));
    return { program, locations: {} };
  }

  #grid(quads) {
    const side = quads + 1, nodes = [], corners = [], grid = this.#vertexArray();
    for (let i = 0; i < side * side; i++) {
      nodes.push(i % side, Math.floor(i / side));
      if (i % side < quads && i < side * quads) corners.push(i, i + 1, i + side, i + 1, i + side + 1, i + side);
    }
    this.#attribute(0, 2, new Float32Array(nodes));
    this.#buffer(this.gl.ELEMENT_ARRAY_BUFFER, new Uint16Array(corners));
    return grid;
  }

  #vertexArray() {
    const array = this.gl.createVertexArray();
    this.gl.bindVertexArray(array);
    return array;
  }

  #buffer(target, values) {
    const gl = this.gl, buffer = gl.createBuffer();
    gl.bindBuffer(target, buffer);
    gl.bufferData(target, values, gl.STATIC_DRAW);
    return buffer;
  }

  #attribute(location, width, values) {
    const gl = this.gl, buffer = this.#buffer(gl.ARRAY_BUFFER, values), isBytes = values instanceof Uint8Array;
    gl.enableVertexAttribArray(location);
    gl.vertexAttribPointer(location, width, isBytes ? gl.UNSIGNED_BYTE : gl.FLOAT, isBytes, 0, 0);
    return buffer;
  }

  #texture(shrinking, growing) {
    const gl = this.gl, texture = gl.createTexture();
    gl.bindTexture(gl.TEXTURE_2D, texture);
    gl.texParameteri(gl.TEXTURE_2D, gl.TEXTURE_MIN_FILTER, shrinking);
    gl.texParameteri(gl.TEXTURE_2D, gl.TEXTURE_MAG_FILTER, growing);
    for (const wrap of [gl.TEXTURE_WRAP_S, gl.TEXTURE_WRAP_T]) gl.texParameteri(gl.TEXTURE_2D, wrap, gl.CLAMP_TO_EDGE);
    return texture;
  }
}
