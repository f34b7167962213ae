// A map of the layers and heads that cost the proof.

import type { Head } from "../index.js";

const SHADES = "·░▒▓█";
const OVERFLOW = "×";
const LISTED = 3;

const percent = (share: number): string => `${Math.round(100 * share)}%`;

export function describeHeads(heads: readonly Head[]): string[] {
  const hasShare = ({ share }: Head): boolean => share !== undefined;
  const ranked = heads.filter(hasShare).sort((a, b) => (b.share ?? 0) - (a.share ?? 0));
  const top = ranked[0]?.share || 1;
  const shade = ({ share }: Head): string =>
    share === undefined ? OVERFLOW : SHADES[Math.round((share / top) * (SHADES.length - 1))];
  const rows = [...new Set(heads.map(({ layer }) => layer))].map((layer) => {
    const own = heads.filter((head) => head.layer === layer);
    const total = own.reduce((sum, { share = 0 }) => sum + share, 0);
    return `  layer ${`${layer}`.padEnd(5)} ${own.map(shade).join(" ")}  ${own.some(hasShare) ? percent(total) : ""}`.trimEnd();
  });
  const worst = ranked.slice(0, LISTED).map(({ layer, head, share = 0, contract }) => {
    const moves = contract ? `; its scores move by up to ${contract.scoreRadius.toPrecision(2)}` : "";
    return `  layer ${layer}, head ${head}: ${percent(share)}${moves}`;
  });
  return [
    "",
    `Each head's share of the slack in attention (${SHADES.at(-1)} most, ${OVERFLOW} overflowed):`,
    ...rows,
    ...worst,
  ];
}
