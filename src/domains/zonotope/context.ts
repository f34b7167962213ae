// What every rule of the zonotope domain is given.

import type { Node } from "../../graph/ir.js";
import type { Approx } from "../approx.js";
import type { Degree } from "../taylor.js";

export interface Settings {
  /** Whether the input's balls get exact generators. */
  readonly isExact: boolean;
  /** Whether the remainder is one ellipsoid over all rows, and not one for each. */
  readonly isJoint: boolean;
  readonly degree: Degree;
  /** How many values a temporary may hold before a rule runs in chunks. */
  readonly room: number;
}

export interface Context extends Settings {
  readonly constant: (node: Node) => Approx;
}
