// What every rule of the zonotope domain is given.

import type { Node } from "../../graph/ir.js";
import type { Approx } from "../approx.js";
import type { Degree } from "../taylor.js";
import type { Ledger } from "./ledger.js";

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
  /** If given, errors that are boxes get symbols of their own. */
  readonly ledger?: Ledger;
  readonly constant: (node: Node) => Approx;
}
