// The report, in Chromium.

import { existsSync } from "node:fs";
import { join, resolve } from "node:path";
import { pathToFileURL } from "node:url";
import { chromium } from "playwright-core";
import { expect, it } from "vitest";
import { runSuite, writeReport } from "../../dist/src/index.js";
import { FAMILIES, saved } from "../support/families.js";
import { tokenizerOf } from "../support/language.js";
import { Writer } from "../support/onnx.js";
import { EXAMPLE, scratchFolder } from "../support/run.js";
import { lines } from "../support/suites.js";

const executablePath = "/usr/bin/chromium";
const MARKUP = `</td></svg></script><img src=x onerror="document.title=1">&lt;`;

it.runIf(process.env.ZONOCERT_REQUIRE_TOOLS || existsSync(executablePath))(
  "draws each figure, sorts, and keeps text as text",
  async () => {
    const [model, text] = [resolve(EXAMPLE.model), "a good film"];
    const own = saved(join(scratchFolder(), "suite"), {
      "suite.jsonl": lines([
        ...[0.01, 0.002].map((eps) => ({
          name: `ball ${eps}`,
          model,
          property: { kind: "robustness", text, words: ["good"], eps },
        })),
        {
          model,
          property: {
            kind: "edits",
            text: `${text} ${MARKUP}`,
            maxEdits: 1,
            synonyms: { good: ["dull"] },
            label: 1,
          },
        },
        {
          name: MARKUP,
          model: "talker",
          property: { kind: "safety", tokenIds: [1], horizon: 2, formula: 'P=? [ F contains("a") ]' },
        },
      ]),
      "theirs.csv": `x,${model}.onnx,ball 0.01,0,unsat,8\n`,
    });
    saved(join(own, "talker"), {
      ...FAMILIES["GPT-2"](new Writer(), 4),
      "tokenizer.json": tokenizerOf(["a", "b", "c", "d"]),
    });
    const folder = join(own, "out");
    expect((await runSuite({ file: join(own, "suite.jsonl"), out: folder })).errors).toEqual([]);
    const { file } = await writeReport({ folder, against: join(own, "theirs.csv") });

    const browser = await chromium.launch({ executablePath });
    try {
      const [page, requests] = [await browser.newPage(), []];
      page.on("request", (request) => requests.push(request.url()));
      await page.goto(pathToFileURL(file).href);
      const texts = (selector) => page.locator(selector).allTextContents();
      expect((await texts("section:has(svg) h2")).map((title) => title.split(" ")[0])).toEqual([
        "Instances",
        "Time",
        "Certified",
        "Mean",
        "Bounds",
      ]);
      expect([requests.length, await page.title(), await page.locator("img").count()]).toEqual([
        1,
        "zonocert report",
        0,
      ]);
      expect((await texts("#instances td:first-child")).slice(2)).toEqual([`${text} ${MARKUP}`, MARKUP]);
      expect(await texts("del, ins")).toEqual(["good", "dull"]);
      for (const sign of [1, -1]) {
        await page.getByRole("button", { name: "Seconds" }).click();
        const seconds = (await texts("#instances td:nth-child(4)")).map(Number);
        expect(seconds).toEqual(seconds.toSorted((a, b) => sign * (a - b)));
      }
    } finally {
      await browser.close();
    }
  },
);
