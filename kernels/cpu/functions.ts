// tanh, erf and exp within 3 ulp, in a syntax that both JavaScript and the vector compiler read.
//
// They need not pass a NaN on, since the primitives that call them do.

/** Table entries are this many to a unit, so a point is within 1/128 of one. */
const GRID = 64;

/** Past these, the functions round to 1. */
const [TANH_END, ERF_END] = [20, 6];

const TANH = Float64Array.from({ length: TANH_END * GRID + 1 }, (_, i) => Math.tanh(i / GRID));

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

export const TABLES = { TANH, ERF };

/** Adding this and taking it away rounds to the nearest integer. */
export const ROUNDER = 1.5 * 2 ** 52;

const nearest = (x: string): string => `((${x} + ${ROUNDER}) - ${ROUNDER})`;

const horner = (x: string, coefficients: readonly (string | number)[]): string =>
  `${coefficients.reduceRight((sum, coefficient) => `(${coefficient} + ${x} * ${sum})`)}`;

/** Entry i is the nearest to |x|, which lies d beyond it. */
const locate = (end: number): string => `
  const magnitude = fabs(x);
  const size = ${end} > magnitude ? magnitude : ${end};
  const i = ${nearest(`size * ${GRID}`)};
  const d = size - i * ${1 / GRID};`;

/** ln 2 in two parts. The first has 32 bits, so its product with an exponent is exact. */
const LN2_HIGH = Math.floor(Math.LN2 * 2 ** 32) / 2 ** 32;
const LN2_LOW = 1.9082149292705877e-10;

/** 1/2!, 1/3!, ... 1/13!. With |r| ≤ 0.35, the next term is below 10⁻¹⁷. */
const EXP_SERIES = [1 / 2];
for (let n = 3; n <= 13; n++) EXP_SERIES.push(EXP_SERIES[n - 3] / n);

/** Each is the body of a function of x. */
export const FUNCTIONS = {
  // tanh(a + d) = (t + τ)/(1 + tτ), for t = tanh a and τ = tanh d, whose series has converged by the seventh power.
  tanh: `${locate(TANH_END)}
    const t = TANH[i];
    const s = d * d;
    const tau = d + d * s * ${horner("s", [-1 / 3, 2 / 15, -17 / 315])};
    return timesSign(t + tau * (1 - t * t) / (1 + t * tau), x);`,
  erf: `${locate(ERF_END)}
    const at = i * ${TERMS};
    return timesSign(${horner(
      "d",
      Array.from({ length: TERMS }, (_, n) => `ERF[at + ${n}]`),
    )}, x);`,
  // exp x = 2ᵏ·exp r. The power comes in two halves, as near the ends of the range it is no float itself.
  exp: `
    const above = x > -750 ? x : -750;
    const within = 750 > above ? above : 750;
    const k = ${nearest(`within * ${Math.LOG2E}`)};
    const half = ${nearest("k * 0.5")};
    const r = within - k * ${LN2_HIGH} - k * ${LN2_LOW};
    return (1 + (r + r * r * ${horner("r", EXP_SERIES)})) * powerOfTwo(half) * powerOfTwo(k - half);`,
};
