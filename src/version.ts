// What the package says of itself.

import { createRequire } from "node:module";

export const { version, description } = createRequire(import.meta.url)("zonocert/package.json") as Record<
  string,
  string
>;
