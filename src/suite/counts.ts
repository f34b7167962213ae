// A suite's counts in words. It imports nothing, so the command line can load it at once.

export const describeCounts = (counts: Readonly<Record<string, number>>): string =>
  Object.entries(counts)
    .map(([word, count]) => `${count} ${word}`)
    .join(", ");

export const describeRun = ({ model, settings }: { model: string; settings: string }): string =>
  settings ? `${model} (${settings})` : model;
