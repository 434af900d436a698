// The GLSL of the ground, a mesh and the path. A program joins one kind's shaders with one of the endings.

export const SHADER_HEADER = `#version 300 es
precision highp float;
precision highp int;
precision highp sampler2D;
precision highp sampler2DShadow;
uniform mat4 toClip, toShadow;
uniform vec3 eye, sun, corner;
uniform vec4 lineColor;
uniform vec2 lineWidth;
uniform float spacing, level, shadowTexel, photoRelief, photoGamma, usesTextures;
uniform sampler2D heights, colors, relief;
uniform sampler2DShadow shadows;
`;

// Lambert's law under a sun and a bluish sky, with shadow mapping (Williams, 1978). Level ground in the sun keeps its
// colour exactly, so that it matches the legend. The alpha of the colour says how much it is shaded at all,
// and so also tells a photo from a plain surface.
const LIGHTING = `
const vec3 SKY = vec3(0.50, 0.53, 0.60);

vec4 lit(vec4 color, vec3 place, vec3 normal, float facing, float sky) {
  vec3 inMap = (toShadow * vec4(place + (normal + sun) * 1.5 * shadowTexel, 1)).xyz * 0.5 + 0.5;
  vec3 light = SKY * sky + (1.0 - SKY) * texture(shadows, inMap) * max(facing, 0.0) / sun.z;
  vec3 toned = pow(color.rgb, vec3(mix(photoGamma, 1.0, smoothstep(photoRelief, 0.8, color.a))));
  return vec4(toned * mix(vec3(1), min(light, 1.12), color.a), 1);
}`;

// Each kind has a vertex shader, and for fragments a test of whether anything is there and a colour.
export const SHADERS = {
  ground: {
    vertex: `
      layout(location = 0) in vec2 node;
      out vec3 place;
      out vec2 uv;
      void main() {
        vec2 texel = node * level + 1.5;
        uv = texel / vec2(textureSize(heights, 0));
        place = vec3(corner.xy + (texel - 1.0) * spacing, texelFetch(heights, ivec2(texel), 0).r);
        gl_Position = toClip * vec4(place - eye, 1);
      }`,
    fragment: `${LIGHTING}
      const float KIND = 1.0;
      in vec3 place;
      in vec2 uv;
      bool isThere() {
        vec4 texel = texture(relief, uv);
        return mix(texel.g, texel.b, usesTextures) > 0.45;
      }
      vec4 shade() { return lit(texture(colors, uv), place, vec3(0, 0, 1), texture(relief, uv).r, 1.0); }`,
  },
  mesh: {
    vertex: `
      layout(location = 0) in vec3 position;
      layout(location = 1) in vec3 vertexNormal;
      layout(location = 2) in vec4 tint;
      layout(location = 3) in vec2 vertexUv;
      centroid out vec2 uv;
      out vec3 place;
      centroid out vec3 normal;
      centroid out vec4 color;
      void main() {
        place = position;
        normal = normalize(vertexNormal + 1e-9);
        color = tint;
        uv = vertexUv;
        gl_Position = toClip * vec4(place - eye, 1);
      }`,
    fragment: `${LIGHTING}
      const float KIND = 2.0;
      in vec3 place;
      centroid in vec3 normal;
      centroid in vec4 color;
      centroid in vec2 uv;
      bool isThere() { return true; }
      vec4 shade() {
        // Either side of a sheet may be seen.
        vec3 outwards = normalize(gl_FrontFacing ? normal : -normal);
        float sky = 1.0 + 0.2 * outwards.z + 0.25 * abs(dot(outwards.xy, vec2(0.8, 0.6)));
        vec4 surface = usesTextures > 0.0 ? vec4(texture(colors, uv).rgb, photoRelief) : color;
        return lit(surface, place, outwards, 0.75 * dot(outwards, sun), sky);
      }`,
  },
  // Each leg of the path is a strip that has the same width in pixels wherever it is.
  path: {
    vertex: `
      layout(location = 0) in vec3 start;
      layout(location = 1) in vec3 end;
      void main() {
        vec4 a = toClip * vec4(start - eye, 1);
        vec4 b = toClip * vec4(end - eye, 1);
        vec2 way = normalize((b.xy * a.w - a.xy * b.w) / lineWidth + 1e-9);
        gl_Position = gl_VertexID < 2 ? a : b;
        gl_Position.xy += vec2(-way.y, way.x) * lineWidth * gl_Position.w * (gl_VertexID % 2 == 0 ? 1.0 : -1.0);
      }`,
    fragment: `
      bool isThere() { return true; }
      vec4 shade() { return vec4(lineColor.rgb, 1) * lineColor.a; }`,
  },
};

export const ENDINGS = {
  painting: "out vec4 result; void main() { result = shade(); if (!isThere()) discard; }",
  picking: "out uvec4 result; void main() { result = floatBitsToUint(vec4(place, KIND)); if (!isThere()) discard; }",
  depth: "void main() {}",
};
