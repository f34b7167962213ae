// Resizes as Pillow does, to the same pixel levels, since transformers' preprocessors use it. A certified radius is
// below one level, so any other resizer would put the ball around another image.

import { range } from "../../kernels/shape.js";

/** Levels from 0 to 255, as [height, width, channel]. */
export interface Raster {
  readonly data: Uint8Array | Uint8ClampedArray;
  readonly height: number;
  readonly width: number;
  readonly channels: number;
}

/** `weight` takes a distance below `support`. */
export interface Filter {
  readonly support: number;
  readonly weight: (distance: number) => number;
}

const sinc = (x: number): number => (x === 0 ? 1 : Math.sin(Math.PI * x) / (Math.PI * x));

/** By the codes of Pillow's `Resampling`: Lanczos, bilinear and bicubic. */
export const FILTERS: Readonly<Partial<Record<number, Filter>>> = {
  1: { support: 3, weight: (x) => sinc(x) * sinc(x / 3) },
  2: { support: 1, weight: (x) => 1 - x },
  3: { support: 2, weight: (x) => (x < 1 ? (1.5 * x - 2.5) * x * x + 1 : (((x - 5) * x + 8) * x - 4) * -0.5) },
};

/** Weights are whole multiples of 1/UNIT. */
const UNIT = 2 ** 22;

/** The old places that make up each new one. Shrinking widens the filter. */
function tapsOf(from: number, to: number, { support, weight }: Filter): { first: number; weights: number[] }[] {
  const [step, spread] = [from / to, Math.max(1, from / to)];
  return range(to).map((place) => {
    const middle = (place + 0.5) * step;
    const first = Math.max(0, Math.trunc(middle - support * spread + 0.5));
    const end = Math.min(from, Math.trunc(middle + support * spread + 0.5));
    const shares = range(end - first).map((i) => {
      const distance = Math.abs((first + i - middle + 0.5) * (1 / spread));
      return distance < support ? weight(distance) : 0;
    });
    const total = shares.reduce((a, b) => a + b);
    return { first, weights: shares.map((share) => Math.sign(share) * Math.round(Math.abs(share / total) * UNIT)) };
  });
}

/** Resizes each line, and turns the lines into columns. */
function pass({ data, height, width, channels }: Raster, length: number, filter: Filter): Raster {
  const result = new Uint8ClampedArray(length * height * channels);
  for (const [place, { first, weights }] of tapsOf(width, length, filter).entries()) {
    for (let cell = 0; cell < height * channels; cell++) {
      const start = (Math.floor(cell / channels) * width + first) * channels + (cell % channels);
      let sum = UNIT / 2;
      for (let i = 0; i < weights.length; i++) sum += weights[i] * data[start + i * channels];
      result[place * height * channels + cell] = Math.floor(sum / UNIT);
    }
  }
  return { data: result, height: length, width: height, channels };
}

/** The width changes first, and the levels are rounded in between. */
export const resized = (image: Raster, height: number, width: number, filter: Filter): Raster =>
  pass(pass(image, width, filter), height, filter);
