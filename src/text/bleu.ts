// BLEU of one text against another, from 0 to 100, with the tokens and the smoothing of NIST's mteval-v13a.

import { range } from "../../kernels/shape.js";

const LONGEST_GRAM = 4;

const ENTITIES = { "&quot;": '"', "&amp;": "&", "&lt;": "<", "&gt;": ">" };

/** Symbols stand alone, as do a full stop and a comma unless they are between digits, and a dash after a digit. */
function tokensOf(text: string): string[] {
  const joined = text.trimEnd().replaceAll("<skipped>", "").replaceAll("-\n", "");
  return ` ${Object.entries(ENTITIES).reduce((own, [entity, mark]) => own.replaceAll(entity, mark), joined)} `
    .replace(/[!-&(-+/:-@[-`{-~]/g, " $& ")
    .replace(/(\D)([.,])/g, "$1 $2 ")
    .replace(/([.,])(\D)/g, " $1 $2")
    .replace(/(\d)-/g, "$1 - ")
    .split(/\s+/)
    .filter(Boolean);
}

const gramsOf = (tokens: readonly string[], length: number): string[] =>
  range(Math.max(0, tokens.length - length + 1)).map((start) => tokens.slice(start, start + length).join(" "));

export function bleu(candidate: string, reference: string): number {
  const [own, theirs] = [candidate, reference].map(tokensOf);
  if (own.length < LONGEST_GRAM) return 0;
  let [logarithm, misses] = [0, 0];
  for (const length of range(LONGEST_GRAM).map((i) => i + 1)) {
    const [grams, unused] = [gramsOf(own, length), new Map<string, number>()];
    for (const gram of gramsOf(theirs, length)) unused.set(gram, (unused.get(gram) ?? 0) + 1);
    const matches = grams.filter(
      (gram) => (unused.set(gram, (unused.get(gram) ?? 0) - 1).get(gram) as number) >= 0,
    ).length;
    if (length === 1 && matches === 0) return 0;
    logarithm += Math.log((matches || 2 ** -++misses) / grams.length) / LONGEST_GRAM;
  }
  return 100 * Math.exp(logarithm + Math.min(0, 1 - theirs.length / own.length));
}
