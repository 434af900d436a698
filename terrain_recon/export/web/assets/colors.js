// The colours of each layer, with the light baked in.

const LIGHT = [-0.5, 0.5, Math.SQRT1_2];  // from the north-west, 45 degrees up
const NEUTRAL = [150, 152, 154], NEUTRAL_STRUCTURE = [196, 199, 203];
// By intensity, where no camera saw. The structure is lighter, to stand out from the ground.
const GREYS = [[72, 76, 82], [172, 174, 176]], STRUCTURE_GREYS = [[186, 186, 184], [244, 242, 236]];
const RAMP_STEPS = 512;
// How much the slope darkens the ground. A photo has its own shadows, and some layers' would read as other values.
const SHADING = { photo: 0.3, height: 0.6, intensity: 0.25, slope: 0.15, traversability: 0.15 };

function rampLookup({ values, colors }) {
  const low = values[0], span = values.at(-1) - low;
  const table = Array.from({ length: RAMP_STEPS + 1 }, (_, step) => {
    const value = low + span * step / RAMP_STEPS, found = values.findIndex((stop, i) => i && stop >= value);
    const i = found < 0 ? values.length - 1 : found;
    return between(colors[i - 1], colors[i], (value - values[i - 1]) / (values[i] - values[i - 1]));
  });
  return value => table[clamp(Math.round((value - low) / span * RAMP_STEPS), 0, RAMP_STEPS)];
}

// A function from a place in the columns of the ground or of the structure to red, green and blue.
function painter(site, layer, columns) {
  const { flags, red, green, blue } = columns, photo = [0, 0, 0];
  const neutral = columns === site.ground ? NEUTRAL : NEUTRAL_STRUCTURE;
  const ramp = site.ramps[layer] && rampLookup(site.ramps[layer]);
  const greys = columns === site.ground ? GREYS : STRUCTURE_GREYS;
  const grey = site.ramps.intensity && rampLookup({ ...site.ramps.intensity, colors: greys });
  return {
    photo: i => {
      if (!(flags[i] & HAS_PHOTO)) return grey && flags[i] & HAS_INTENSITY ? grey(columns.intensity[i] / 255) : neutral;
      photo[0] = red[i]; photo[1] = green[i]; photo[2] = blue[i];
      return photo;
    },
    height: i => columns === site.ground ? ramp(columns.z[i] + site.origin[2]) : neutral,
    intensity: i => flags[i] & HAS_INTENSITY ? ramp(columns.intensity[i] / 255) : neutral,
    slope: i => flags[i] & IS_JUDGED ? ramp(columns.slope[i]) : neutral,
    traversability: i => flags[i] & IS_JUDGED ? ramp(columns.traversability[i] / 100) : neutral,
  }[layer];
}

function put(pixels, i, color, brightness, alpha) {
  pixels[4 * i] = color[0] * brightness;
  pixels[4 * i + 1] = color[1] * brightness;
  pixels[4 * i + 2] = color[2] * brightness;
  pixels[4 * i + 3] = alpha;
}

function chunkColors(site, { size, own, nearest, heights }, paint, shading) {
  const pixels = new Uint8ClampedArray(4 * size * size), run = 2 * site.spacing;
  for (let i = 0; i < size * size; i++) {
    const inner = clamp(Math.floor(i / size), 1, size - 2) * size + clamp(i % size, 1, size - 2);
    const dx = (heights[inner + 1] - heights[inner - 1]) / run, dy = (heights[inner + size] - heights[inner - size]) / run;
    const facing = Math.max(LIGHT[2] - dx * LIGHT[0] - dy * LIGHT[1], 0) / Math.sqrt(1 + dx * dx + dy * dy);
    put(pixels, i, paint(nearest[i]), 1 - shading + shading * facing / LIGHT[2], own[i] < 0 ? 0 : 255);
  }
  return pixels;
}

// Both sides of a face are lit alike, since either may be seen.
function structureColors(site, layer) {
  const { normals, flags } = site.structure, paint = painter(site, layer, site.structure);
  const pixels = new Uint8ClampedArray(4 * flags.length);
  for (let i = 0; i < flags.length; i++) {
    const x = normals[3 * i], y = normals[3 * i + 1], z = normals[3 * i + 2], length = Math.sqrt(x * x + y * y + z * z) || 1;
    const facing = (0.7 * Math.abs(x * LIGHT[0] + y * LIGHT[1] + z * LIGHT[2]) + 0.3 * Math.abs(z)) / length;
    const shading = layer === "photo" && flags[i] & HAS_PHOTO ? 0.1 : 0.55;
    put(pixels, i, paint(i), 1 - shading + shading * facing / LIGHT[2], 255);
  }
  return pixels;
}
