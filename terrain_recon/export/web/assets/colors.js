// Colours the ground and the structure by a layer's codes and palettes.

/** Writes the colour of one sample or vertex into RGBA pixels, and returns whether it is a photo's. */
function putColor(pixels, at, layer, columns, codes, palette, index) {
  const isPhoto = layer.showsPhotos && columns.hasPhoto[index] === 1;
  const entry = 3 * (codes?.[index] ?? 0);
  pixels[at] = isPhoto ? columns.red[index] : palette[entry];
  pixels[at + 1] = isPhoto ? columns.green[index] : palette[entry + 1];
  pixels[at + 2] = isPhoto ? columns.blue[index] : palette[entry + 2];
  return isPhoto;
}

// A photo has its own light and shadows, so the page adds only this share of its own.
export const PHOTO_RELIEF = 0.3;
const STRUCTURE_RELIEF = 0.85;

/** Returns a chunk's texels. The alpha says how much the light shades each, of 255. */
export function chunkColors(ground, { nearest }, layer) {
  const pixels = new Uint8Array(4 * nearest.length);
  for (let i = 0; i < nearest.length; i++) {
    const isPhoto = putColor(pixels, 4 * i, layer, ground.columns, layer.groundCodes, layer.palette, nearest[i]);
    pixels[4 * i + 3] = 255 * (isPhoto ? PHOTO_RELIEF : layer.relief);
  }
  return pixels;
}

/** Returns the colour of each vertex, with the same meaning of the alpha. */
export function structureColors({ columns, count, originals }, layer) {
  const pixels = new Uint8Array(4 * count);
  for (let i = 0; i < count; i++) {
    const isPhoto = putColor(pixels, 4 * i, layer, columns, layer.structureCodes, layer.structurePalette, originals[i]);
    pixels[4 * i + 3] = 255 * (isPhoto ? PHOTO_RELIEF : STRUCTURE_RELIEF);
  }
  return pixels;
}

/** Returns a chunk's texels of how squarely the sun strikes, what is known, and what no textured mesh covers. */
export function chunkRelief({ spacing, columns }, { size, own, heights }, sun) {
  const pixels = new Uint8ClampedArray(4 * size * size);
  const inner = (index) => Math.min(Math.max(index, 1), size - 2);
  for (let i = 0; i < size * size; i++) {
    const at = inner(Math.floor(i / size)) * size + inner(i % size);
    const dx = (heights[at + 1] - heights[at - 1]) / (2 * spacing);
    const dy = (heights[at + size] - heights[at - size]) / (2 * spacing);
    pixels[4 * i] = (255 * (sun[2] - dx * sun[0] - dy * sun[1])) / Math.sqrt(1 + dx * dx + dy * dy);
    pixels[4 * i + 1] = own[i] < 0 ? 0 : 255;
    pixels[4 * i + 2] = own[i] < 0 || columns.textured[own[i]] ? 0 : 255;
  }
  return pixels;
}
