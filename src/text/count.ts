// Counts the distinct texts that edits make. Different edits can make one text, as "very good"+"film" and "very"+"good
// film" do, so the texts are read a character at a time, and all the ways to have reached a prefix are followed together.

import { isPausePoint, type Task } from "../../kernels/task.js";
import type { Site } from "./edits.js";

/** A character of some spellings of one stretch of the text. After a stretch's last, any spelling of the next may start. */
interface Place {
  readonly character: string;
  /** The places that may follow, each with the edits that going there costs. */
  readonly next: [place: number, edits: number][];
}

type Ways = readonly (readonly [place: number, edits: number])[];

/** The place past the last is the end of the text. */
function placesOf(text: string, sites: readonly Site[]): Place[] {
  const stretches: (readonly string[])[] = [];
  let done = 0;
  for (const { start, original, options } of sites) {
    stretches.push([text.slice(done, start)], [original, ...options]);
    done = start + original.length;
  }
  const places: Place[] = [{ character: "", next: [] }];
  let ends = [places[0]];
  for (const spellings of [...stretches, [text.slice(done)]].filter(([own]) => own)) {
    // Substitutes that start alike share their places, or each end would lead to every one of them.
    const known = new Map<string, number>();
    const start: Place = { character: "", next: [] };
    const last = spellings.map((spelling, i) => {
      const cost = Number(i > 0);
      let [place, at] = [start, -1 - cost];
      for (const character of spelling) {
        const key = `${at} ${character}`;
        if (!known.has(key)) {
          known.set(key, places.length);
          place.next.push([places.length, place === start ? cost : 0]);
          places.push({ character, next: [] });
        }
        at = known.get(key) as number;
        place = places[at];
      }
      return place;
    });
    for (const end of ends) for (const way of start.next) end.next.push(way);
    ends = [...new Set(last)];
  }
  for (const end of ends) end.next.push([places.length, 0]);
  return places;
}

/** Entry k counts the texts that take k edits at the least, up to `most`. */
export function* countVariants(text: string, sites: readonly Site[], most: number): Task<bigint[]> {
  const places = placesOf(text, sites);
  const totals = new Array<bigint>(most + 1).fill(0n);
  const add = (sums: bigint[], counts: readonly bigint[], shift: number): void => {
    for (let k = shift; k <= most; k++) sums[k] += counts[k - shift];
  };
  // Prefixes that leave the same ways open are counted together, by their first place. Every step goes to later places.
  const waiting: Map<string, { ways: Ways; counts: bigint[] }>[] = [
    new Map([["", { ways: [[0, 0]], counts: totals.with(0, 1n) }]]),
  ];
  for (let first = 0; first <= places.length; first++) {
    if (isPausePoint(first)) yield;
    for (const { ways, counts } of waiting[first]?.values() ?? []) {
      const after = new Map<string, Map<number, number>>();
      for (const [place, edits] of ways) {
        if (place === places.length) add(totals, counts, edits);
        for (const [next, cost] of places[place]?.next ?? []) {
          const reached = after.get(places[place].character) ?? new Map<number, number>();
          after.set(
            places[place].character,
            reached.set(next, Math.min(edits + cost, reached.get(next) ?? edits + cost)),
          );
        }
      }
      for (const reached of after.values()) {
        const least = Math.min(...new Set(reached.values()));
        const next = [...reached]
          .flatMap(([place, edits]): Ways => (edits - least > most ? [] : [[place, edits - least]]))
          .sort(([a], [b]) => a - b);
        waiting[next[0][0]] ??= new Map();
        const entry = waiting[next[0][0]].get(`${next}`) ?? { ways: next, counts: totals.map(() => 0n) };
        waiting[next[0][0]].set(`${next}`, entry);
        add(entry.counts, counts, least);
      }
    }
    waiting[first]?.clear();
  }
  return totals;
}
