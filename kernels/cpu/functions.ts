// tanh and erf from tables, within 3 ulp. Activations spend most of their time in them, and V8's own are several times slower.

/** Table entries are this many to a unit, so a point is within 1/128 of one. */
const GRID = 64;

/** Past these, the functions round to 1. */
const [TANH_END, ERF_END] = [20, 6];

const TANH = Float64Array.from({ length: TANH_END * GRID + 1 }, (_, i) => Math.tanh(i / GRID));

/** tanh(a + d) = (t + τ)/(1 + tτ), for t = tanh a and τ = tanh d, whose series has converged by the seventh power. */
export function tanh(x: number): number {
  const size = Math.abs(x);
  if (!(size < TANH_END)) return Math.sign(x);
  const i = (size * GRID + 0.5) | 0;
  const d = size - i / GRID;
  const s = d * d;
  const t = TANH[i];
  const tau = d + d * s * (-1 / 3 + s * (2 / 15 - s * (17 / 315)));
  const value = t + (tau * (1 - t * t)) / (1 + t * tau);
  return x < 0 ? -value : value;
}

const TERMS = 8;

/**
 * Taylor coefficients at each entry. The derivative g = 2/√π·exp(−a²) has g′ = −2a·g, which gives the higher ones. Each
 * value is the last plus the rise between them, summed with the rounding carried along.
 */
const ERF = new Float64Array((ERF_END * GRID + 1) * TERMS);
for (let [i, total, lost] = [0, 0, 0]; i <= ERF_END * GRID; i++) {
  const a = i / GRID;
  const series = [total, (2 / Math.sqrt(Math.PI)) * Math.exp(-a * a)];
  for (let n = 2; n < 2 * TERMS; n++)
    series[n] = (-2 * a * series[n - 1]) / n - (2 * (n - 2) * series[n - 2]) / (n * (n - 1));
  ERF.set(series.slice(0, TERMS), i * TERMS);
  const rise = series.slice(1).reduceRight((sum, term) => (sum + term) / GRID, 0) + lost;
  [total, lost] = [total + rise, rise - (total + rise - total)];
}

export function erf(x: number): number {
  const size = Math.abs(x);
  if (!(size < ERF_END)) return Math.sign(x);
  const i = (size * GRID + 0.5) | 0;
  const d = size - i / GRID;
  let value = 0;
  for (let at = i * TERMS + TERMS - 1; at >= i * TERMS; at--) value = value * d + ERF[at];
  return x < 0 ? -value : value;
}
