// Arithmetic on BigInt fixed-point numbers. Sums and products of the floats in the tests are exact in it.

const BITS = 1400n;
export const ONE = 1n << BITS;

export function exact(value) {
  let [scaled, shift] = [value, 0n];
  for (; !Number.isInteger(scaled); shift++) scaled *= 2;
  return BigInt(scaled) << (BITS - shift);
}

export const abs = (a) => (a < 0n ? -a : a);
export const times = (a, b) => (a * b) / ONE;
export const over = (a, b) => (a * ONE) / b;

/** Adds `term`, then what `next` makes of each term and its index, until they vanish. */
function series(term, next, weight = () => 1n) {
  let sum = 0n;
  for (let k = 0n, at = term; at !== 0n; at = next(at, ++k)) sum += at / weight(k);
  return sum;
}

function sqrt(a) {
  let root = exact(Math.sqrt(Number((a << 200n) / ONE) / 2 ** 200));
  for (let i = 0; i < 8; i++) root = (root + over(a, root)) / 2n;
  return root;
}

const odd = (k) => 2n * k + 1n;
const arctanOfInverse = (n) => series(ONE / n, (term) => -term / (n * n), odd);
const PI = 16n * arctanOfInverse(5n) - 4n * arctanOfInverse(239n);
const exp = (x) => series(ONE, (term, k) => times(term, x) / k);

export const FUNCTIONS = {
  exp,
  sqrt,
  sin: (x) => series(x, (term, k) => -times(term, times(x, x)) / (2n * k * odd(k))),
  cos: (x) => series(ONE, (term, k) => -times(term, times(x, x)) / (2n * k * (2n * k - 1n))),
  square: (x) => times(x, x),
  recip: (x) => over(ONE, x),
  tanh: (x) => over(exp(2n * x) - ONE, exp(2n * x) + ONE),
  erf: (x) => over(2n * series(x, (term, k) => -times(term, times(x, x)) / k, odd), sqrt(PI)),
  log(x) {
    const z = over(x - ONE, x + ONE);
    return 2n * series(z, (term) => times(term, times(z, z)), odd);
  },
};
