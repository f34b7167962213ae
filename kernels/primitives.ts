// The scalar primitives. Each is written once, in the syntax that JavaScript and CUDA C share.
//
// A non-finite operand gives a non-finite result, so nothing can hide a NaN or an overflow: the primitives that
// would swallow one (1/∞, exp(−∞), max) add x − x, which is 0 for a finite x and NaN otherwise.

export const PRIMITIVES = {
  copy: (a: string) => a,
  neg: (a: string) => `-${a}`,
  abs: (a: string) => `fabs(${a})`,
  square: (a: string) => `${a} * ${a}`,
  recip: (a: string) => `1.0 / ${a} + (${a} - ${a})`,
  sqrt: (a: string) => `sqrt(${a})`,
  exp: (a: string) => `exp(${a}) + (${a} - ${a})`,
  log: (a: string) => `log(${a})`,
  tanh: (a: string) => `tanh(${a}) + (${a} - ${a})`,
  erf: (a: string) => `erf(${a}) + (${a} - ${a})`,
  sin: (a: string) => `sin(${a})`,
  cos: (a: string) => `cos(${a})`,
  /** 1 where positive, else 0. */
  step: (a: string) => `(${a} > 0.0 ? 1.0 : 0.0) + (${a} - ${a})`,
  add: (a: string, b: string) => `${a} + ${b}`,
  sub: (a: string, b: string) => `${a} - ${b}`,
  mul: (a: string, b: string) => `${a} * ${b}`,
  max: (a: string, b: string) => `(${a} > ${b} ? ${a} : ${b}) + ((${a} - ${a}) + (${b} - ${b}))`,
} satisfies Record<string, (a: string, b: string) => string>;

export type Primitive = keyof typeof PRIMITIVES;

/** The smooth functions of one variable. */
export type Smooth = "square" | "recip" | "sqrt" | "exp" | "log" | "tanh" | "erf" | "sin" | "cos";

export const REDUCTIONS = {
  sum: { start: 0, combine: PRIMITIVES.add },
  max: { start: -Number.MAX_VALUE, combine: PRIMITIVES.max },
};

export type Reduction = keyof typeof REDUCTIONS;

/** Anything that adds and multiplies like the reals: a tensor, an enclosure, a Taylor series. */
export interface Field<T> {
  add(other: T | number): T;
  mul(other: T | number): T;
  apply(fn: Smooth): T;
  /** The real number nearest to which `value` is the float, such as 2/√π. */
  real(value: number): T;
}

/** f′(x), given x and y = f(x). */
export function derivative<T extends Field<T>>(fn: Smooth, x: T, y: T): T {
  switch (fn) {
    case "square":
      return x.mul(2);
    case "recip":
      return y.apply("square").mul(-1);
    case "sqrt":
      return y.apply("recip").mul(0.5);
    case "exp":
      return y;
    case "log":
      return x.apply("recip");
    case "tanh":
      return y.apply("square").mul(-1).add(1);
    case "sin":
      return x.apply("cos");
    case "cos":
      return x.apply("sin").mul(-1);
    case "erf":
      return x
        .apply("square")
        .mul(-1)
        .apply("exp")
        .mul(x.real(2 / Math.sqrt(Math.PI)));
  }
}
