// A report's figures, drawn here as SVG, so that the page needs no library.

/// <reference lib="dom" />

import * as Plot from "@observablehq/plot";
import type { Pair } from "../compare.js";
import { describeRun } from "../counts.js";
import type { Rate } from "../rates.js";
import { type Chance, MOST_LISTED, type Reach, type Share } from "./summary.js";

export type Figure = Plot.PlotOptions;

export const draw = (document: Document, figure: Figure): Element =>
  Plot.plot({ document, width: 540, height: 320, marginLeft: 56, marginBottom: 40, ...figure });

/** A curve or a cloud is thinned to about this many points. */
const MOST_POINTS = 2000;

const thinned = <T>(points: readonly T[]): T[] =>
  points.filter((_, i) => i % Math.ceil(points.length / MOST_POINTS) === 0 || i === points.length - 1);

const SECONDS = { type: "log", grid: true, tickFormat: "~g", ticks: 4, nice: true } as const;

/** By verifier, the seconds of each instance that it solved. */
export function cactus(times: Readonly<Record<string, readonly number[]>>): Figure {
  const points = Object.entries(times).flatMap(([side, own]) =>
    thinned(own.toSorted((a, b) => a - b).map((seconds, i) => ({ side, seconds, solved: i + 1 }))),
  );
  return {
    x: { label: "Instances solved", zero: true },
    y: { ...SECONDS, label: "Seconds each" },
    color: { legend: true, domain: Object.keys(times) },
    marks: [Plot.line(points, { x: "solved", y: "seconds", z: "side", stroke: "side", marker: points.length < 50 })],
  };
}

export function scatter(pairs: readonly (Pair & { readonly solved: string })[]): Figure {
  const points = thinned(pairs).map(({ ours, theirs, solved }) => ({
    ours: ours.seconds,
    theirs: theirs.seconds,
    solved,
  }));
  const all = points.flatMap(({ ours, theirs }) => [Number(ours), Number(theirs)]);
  const domain = [Math.min(...all), Math.max(...all)];
  return {
    x: { ...SECONDS, domain, label: "α,β-CROWN's seconds" },
    y: { ...SECONDS, domain, label: "zonocert's seconds" },
    color: { legend: true },
    marks: [
      Plot.line(domain, { x: (end) => end, y: (end) => end, stroke: "gray", strokeDasharray: "4" }),
      Plot.dot(points, { x: "theirs", y: "ours", stroke: "solved" }),
    ],
  };
}

export function accuracy(reaches: readonly Reach[]): Figure {
  const points = [...new Set(reaches.map(({ group }) => group))].flatMap((group) => {
    const radii = reaches.flatMap((own) => (own.group === group ? own.radius : [])).sort((a, b) => a - b);
    const steps = radii.flatMap((radius, i) => (radius > 0 ? { group, radius, share: 1 - i / radii.length } : []));
    return steps.length > 0
      ? [{ ...steps[0], radius: 0 }, ...thinned(steps), { ...steps[steps.length - 1], share: 0 }]
      : [];
  });
  return {
    x: { label: "Radius" },
    y: { label: "Inputs certified (%)", percent: true, domain: [0, 100], grid: true },
    color: { legend: true },
    marks: [Plot.line(points, { x: "radius", y: "share", z: "group", stroke: "group", curve: "step-before" })],
  };
}

export function heads(shares: readonly Share[]): Figure {
  const mean = ({ total, count }: Share): number => total / count;
  const isSmall = shares.length <= 256;
  return {
    x: { label: "Head" },
    y: { label: "Layer" },
    color: { type: "linear", domain: [0, 2 * Math.max(...shares.map(mean))], scheme: "oranges" },
    marks: [
      Plot.cell(shares, { x: "head", y: "layer", fill: mean }),
      isSmall ? Plot.text(shares, { x: "head", y: "layer", text: (own) => `${Math.round(100 * mean(own))}%` }) : null,
    ],
  };
}

export function chances(all: readonly Chance[]): Figure {
  const shown = all.toSorted((a, b) => a.lower - b.lower).slice(0, MOST_LISTED);
  const row = { y: (_: Chance, i: number) => i, stroke: "verdict" };
  return {
    height: 60 + 20 * shown.length,
    marginLeft: 180,
    x: { label: "Probability", domain: [0, 1], grid: true },
    y: { type: "band", label: null, tickFormat: (i: number) => shown[i].name.slice(0, 32) },
    color: { legend: true },
    marks: [
      Plot.ruleY(shown, { ...row, x1: "lower", x2: "upper", strokeWidth: 4 }),
      ...["lower", "upper"].map((x) => Plot.tickX(shown, { ...row, x })),
    ],
  };
}

/** A point for each model, with both intervals. A rate that was not measured spans its axis. */
export function refusals(all: readonly Rate[]): Figure {
  const points = [...new Set(all.map(describeRun))].map((model) => {
    const [x, y] = ["false refusal", "refusal"].map((metric) => {
      const {
        lower = 0,
        upper = 1,
        rate,
      } = all.find((own) => describeRun(own) === model && own.metric === metric) ?? {};
      return { lower, upper, rate };
    });
    return { model, x: x.rate, y: y.rate, x1: x.lower, x2: x.upper, y1: y.lower, y2: y.upper };
  });
  const [share, stroke] = [{ percent: true, domain: [0, 100], grid: true }, "model"];
  return {
    x: { ...share, label: "Benign prompts refused (%)" },
    y: { ...share, label: "Malicious prompts refused (%)" },
    color: { legend: true },
    marks: [
      Plot.rect(points, { x1: "x1", x2: "x2", y1: "y1", y2: "y2", fill: stroke, fillOpacity: 0.15 }),
      Plot.ruleY(points, { y: "y", x1: "x1", x2: "x2", stroke }),
      Plot.ruleX(points, { x: "x", y1: "y1", y2: "y2", stroke }),
      Plot.dot(points, { x: "x", y: "y", fill: stroke }),
    ],
  };
}
