// Unpacks the columns of whole numbers that packing.py wrote.

export function bytesOf(base64) {
  const text = atob(base64);
  const bytes = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) {
    bytes[i] = text.charCodeAt(i);
  }
  return bytes;
}

/** Undoes base64, zlib, the planes of bytes, the zigzag encoding and the delta encoding. */
async function unpack({ width, data }) {
  const stream = new Response(bytesOf(data)).body.pipeThrough(new DecompressionStream("deflate"));
  const bytes = new Uint8Array(await new Response(stream).arrayBuffer());
  const count = bytes.length / width;
  const values = width === 1 ? bytes : new Int32Array(count);
  let sum = 0;
  for (let i = 0; i < count; i++) {
    let step = bytes[i];
    if (width > 1) {
      step |= (bytes[i + count] << 8) | (bytes[i + 2 * count] << 16) | (bytes[i + 3 * count] << 24);
      step = (step >>> 1) ^ -(step & 1);
    }
    sum = (sum + step) | 0;
    values[i] = sum;
  }
  return values;
}

export async function unpackColumns(packed) {
  const columns = {};
  for (const [name, column] of Object.entries(packed)) {
    columns[name] = column.same ? columns[column.same] : await unpack(column);
  }
  return columns;
}
