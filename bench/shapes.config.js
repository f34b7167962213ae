// Vitest only loads shapes.js, which builds its models with the tests' own writers.

export default { test: { include: ["bench/shapes.js"], testTimeout: 0 } };
