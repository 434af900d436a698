// Arithmetic on points and vectors, which are plain arrays.

export const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
export const plus = (a, b, times = 1) => a.map((value, axis) => value + times * b[axis]);
export const minus = (a, b) => plus(a, b, -1);
export const scaled = (a, by) => a.map((value) => value * by);
export const between = (a, b, share) => plus(a, minus(b, a), share);
export const dot = (a, b) => a.reduce((sum, value, axis) => sum + value * b[axis], 0);
export const apart = (a, b) => Math.hypot(...minus(a, b));
export const planDistance = (a, b) => Math.hypot(a[0] - b[0], a[1] - b[1]);
export const meanOf = (points) => points.reduce((sum, point) => plus(sum, point, 1 / points.length), [0, 0, 0]);

/** Returns the least and the greatest of some numbers, however many they are. */
export function rangeOf(values) {
  let low = Infinity;
  let high = -Infinity;
  for (const value of values) {
    low = Math.min(low, value);
    high = Math.max(high, value);
  }
  return [low, high];
}

/** Returns the item for which `cost` is least, or undefined if there is none. */
export function leastBy(items, cost) {
  let best;
  let least = Infinity;
  for (const item of items) {
    const value = cost(item);
    if (value < least) {
      best = item;
      least = value;
    }
  }
  return best;
}
