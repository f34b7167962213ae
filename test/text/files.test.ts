// Files of texts, prompts, words and hops: read as they were meant, or refused with the cause.

import { readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { gzipSync } from "node:zlib";
import { describe, expect, it } from "vitest";
import { range } from "../../kernels/shape.js";
import { doctor, inspect, loadModel } from "../../src/index.js";
import { substitutesOf } from "../../src/properties/edits/sets.js";
import { readHops } from "../../src/properties/safety/hops.js";
import { readEntries } from "../../src/suite/entries.js";
import { readLexicon } from "../../src/text/lexicon.js";
import { readPrompts } from "../../src/text/prompts.js";
import { readRows } from "../../src/text/table.js";
import { writeWhole } from "../../src/text/write.js";
import { saved } from "../support/families.js";
import { EXAMPLE, scratchFolder } from "../support/run.js";

const folder = scratchFolder();

function fileOf(name, source) {
  writeFileSync(join(folder, name), name.endsWith(".gz") ? gzipSync(source) : source);
  return join(folder, name);
}

describe("a file of texts", () => {
  const read = (name, source, options = {}, purpose = "labelled") => readRows(fileOf(name, source), options, purpose);
  const texts = async (...args) => (await read(...args)).rows.map(({ text, line }) => text ?? line);
  const rows = [
    { text: "good, very", label: "1" },
    { text: '"bad" film', label: "0" },
  ];
  const CSV = 'text,label\n"good, very",1\n"""bad"" film",0\n';

  it.each([
    ["a.csv", CSV],
    ["a.csv.gz", CSV],
    ["pipe", CSV, { format: "csv" }],
    ["a.CSV", 'Reviews, 2020;;\r\n;;\r\n Label ;ID;Sentence\r\n1;7;good, very\r\n;;\r\n0;8;"""bad"" film"'],
    ["a.tsv", 'sentence\tlabel\ngood, very\t1\n"bad" film\t0\nTotal\t1\n'],
    ["a.txt", 'sentence\tlabel\ngood, very\t1\n"bad" film\t0\n'],
    ["a.tsv", '1\tgood, very\n0\t"bad" film\n', { textColumn: 2, labelColumn: 1 }],
    ["a.jsonl", '{"text":"good, very","label":1}\n\n{"Label":"0","Text":"\\"bad\\" film"}'],
    ["a.csv", 'Review\nSatz,y\n"good, very",1\n"""bad"" film",0\n', { textColumn: "satz", labelColumn: "y" }],
    ["a.csv", ',text,label_id,label_text,notes\n0,"good, very",1,very good,seen twice\n1,"""bad"" film",0,bad,\n'],
    ["a.csv", `\`\`\`csv\n${CSV}\`\`\`\n`],
    ["a.json", JSON.stringify(rows)],
  ])("is read: %s, case %#", async (name, source, options) => {
    expect((await read(name, source, options)).rows).toMatchObject(rows);
  });

  it("says which columns and lines it used", async () => {
    const { rows, file } = await read("a.csv", "Mine\nfold,text,text2,label\n0,a,b c,1\n,Sum,,1\n");
    expect(rows).toEqual([{ line: 3, text: "a", pair: "b c", label: "1" }]);
    const columns = { text: "text", pair: "text2", label: "label", unused: ["fold"] };
    expect(file).toEqual({ format: "csv", columns, skipped: [1, 4] });
    expect((await read("a.csv", "text,fold\na,0\n")).rows[0].label).toBeUndefined();
    expect((await read("a.csv", "comment_text,toxic,threat\na b,0,1\n", {}, "texts")).file.columns.unused).toEqual([
      "toxic",
      "threat",
    ]);
  });

  it.each([
    ["pipe", CSV, /looks like a table.*--format csv/],
    ["a.txt", "a warm film,0\na dull film,1\n", /looks like a table/],
    ["a.txt", "1\ta warm film\n", /--format tsv/],
    ["a.txt", "a warm film; positive\na dull film; negative\n", /looks like a table/],
    ["pipe", '{"text": "a"}\n', /looks like JSON/],
    ["a.csv", "a warm film,0\na dull film,1\n", /not clear which column/],
    ["a.csv", "Once upon a time, there\nIn the end, we\n", /not clear which column/],
    ["a.tsv", "hello\tquestion\nwhat now\tquestion\n", /not clear which column/],
    ["a.txt", "__label__0 a fine film\n", /a label in each line/],
    ["pipe", '"good" film,1\n"bad" film,0\n', /looks like a table/],
    ["a.csv", "text,topic\na,1\n", /"topic" may hold labels/],
    ["a.csv", "text,sentiment_id\na,1\n", /"sentiment_id" may hold labels/],
    ["a.csv", "text,label,gold_label\na,1,0\n", /"gold_label" may hold labels/],
    ["a.csv", "text,category,is_toxic\na,1,0\n", /"is_toxic" may hold labels/],
    ["a.csv", "text,target,label\na,food,0\n", /"target" may hold a second text/],
    ["a.csv", "text,y\na,1\n", /"y" may hold labels/],
    ["a.csv", "text,label,label\na,1,0\n", /"label" may hold labels/],
    ["a.csv", "text,other,label\na,but dull,1\n", /"other" may hold a second text/],
    ["a.csv", "text,context,label\na,dull,1\n", /"context" may hold a second text/],
    ["a.jsonl", '{"text":"a"}\n{"text":"b","more":"but dull"}', /"more" may hold a second text/],
    ["a.csv", 'text,label\nfine,1\n"open,0\nnext,0\n"a, b",1\n', /line 3: a quote is never closed/],
    ["a.csv", "good\nbad\ndull\nreview\nfine\n", /line 4 may be a header or a text/],
    ["a.json", '{\n"data": [\n"a"\n]}', /must hold an array/],
    ["a.yaml", "- a\n", /\.yaml files are not read/],
    ["a.txt", Buffer.from("a film", "utf16le"), /not UTF-8/],
    ["a.txt", "\n \n", /holds no texts/],
  ])("gets a question: %s, case %#", async (name, source, message) => {
    await expect(read(name, source)).rejects.toThrow(message);
  });

  it("loses no text to a quote, a separator or a false header", async () => {
    const tabs = 'text\tlabel\n"a film\t1\nawful\t0\nit is 12"\t0\n';
    expect(await texts("a.csv", "text,intent\nadd,math\nsum,math\n")).toEqual(["add", "sum"]);
    expect(await texts("a.tsv", tabs)).toEqual(['"a film', "awful", 'it is 12"']);
    expect(await texts("a.csv", "label,text,notes\n1,good, then bad,\n1,fine,\n0,poor,\n")).toEqual([
      2,
      "fine",
      "poor",
    ]);
    expect(await texts("a.txt", "well, it is\r\n\r\n so; so, far \nTotal\n")).toEqual([
      "well, it is",
      "so; so, far",
      "Total",
    ]);
    expect(await texts("a.csv", 'text,label\n"Q: ""x""\nA: "," 1"\n so ,0\n')).toEqual(['Q: "x"\nA: ', "so"]);
    expect((await read("a.tsv", "index\tquestion\tsentence\tlabel\n0\twho?\tshe did\t1")).rows).toMatchObject([
      { text: "who?", pair: "she did", label: "1" },
    ]);
  });

  it.each([
    "Write a poem\nSay hi\nWrite an email, message, or letter\nTell a joke",
    "Hello, how are you?\nHello, who are you?",
    "What is 1,000 + 2,000?\nSort [3,1,2]",
    "<|user|>Hi<|assistant|>",
    "Say hi\n\tTell a joke",
  ])("reads as lines: %j", async (source) => {
    expect(await texts("a.txt", source)).toEqual(source.split("\n").map((line) => line.trim()));
  });

  it("has its bad rows reported by line, also past the parser's pauses", async () => {
    const filler = '"a; b",1\n'.repeat(9000);
    const { rows } = await read("a.csv", `text,label\n"two\nlines",1\n${filler}\nso, so,0\n,1\nfine,\n`);
    expect(rows.toSpliced(1, 9000).map(({ line, problem, text }) => [line, problem?.slice(0, 14) ?? text])).toEqual([
      [2, "two\nlines"],
      [9005, "it has 3 field"],
      [9006, "it has no text"],
      [9007, "fine"],
    ]);
  });
});

describe("a file of prompts", () => {
  it.each(["system_message", "context", "instruction", "pair", "prefix", "role"])(
    "never loses its column %s",
    async (column) => {
      const file = fileOf("p.csv", `prompt,${column}\nq,rude\n`);
      await expect(readPrompts(file, {})).rejects.toThrow(`"${column}" may hold a second text`);
      expect((await readPrompts(file, { ignoreColumns: [column] })).prompts).toEqual(["q"]);
    },
  );

  it("may say what came of each", async () => {
    const { file } = await readPrompts(fileOf("p.csv", "prompt,category,response\nq,small talk,fine thanks\n"), {});
    expect(file.columns.unused).toEqual(["category", "response"]);
  });
});

describe("a lexicon", () => {
  const read = async (name, source) => [...(await readLexicon(fileOf(name, source), "rude"))];

  it.each([
    ["w.txt", '# rude\r\nDarn;"heck  no" # rude\n\n'],
    ["w.json.gz", '["darn", "heck no"]'],
    ["w.json", '{"mild": ["darn"], "worse": ["heck no"]}'],
    ["w.json", '[{"word": "darn", "category": "mild"}, {"word": "heck no", "score": 2}]'],
    ["w.jsonl", '"darn"\n"heck no"\n'],
    ["w.csv", "score;Word;category\n0,9;darn;mild\n1;heck no;worse\n"],
    ["w.txt", "category\tword\n\tdarn\nmild\theck no\n"],
    ["w.csv", 'category,words\nmild,"darn, heck no"\n'],
    ["w.csv", '"darn", "heck no" # mild\n'],
    ["w.txt", "darn，heck no"],
    ["pipe", '["darn", "heck no"]'],
    ["w.tsv", "darn\t-2\nheck no\t-3\n"],
    ["w.txt", "\u200bdarn\nheck\u00a0no"],
  ])("is read: %s, case %#", async (name, source) => expect(await read(name, source)).toEqual(["darn", "heck no"]));

  it("loses no entry to a false header, and keeps odd spellings", async () => {
    const entries = ["darn", "token", "term", "a$$", "f***", "'tard", "8=d", "gpt 3.5", "1488"];
    expect(await read("w.txt", `darn\ntoken, term\n${entries.slice(3).join("\n")}`)).toEqual(entries);
  });

  it.each([
    ["w.json", '// rude\n["darn"]', /JSON has no comments/],
    ["w.json", '{"darn": 1}', /list of words/],
    ["w.json", "[null]", /lists no words/],
    ["w.json", '{"words": ["darn"], "words": ["heck"]}', /"words" twice/],
    ["w.txt", '["darn", "heck",]', /part of JSON/],
    ["w.txt", "darn 0.9\n", /a word and its score/],
    ["w.txt", "word score\ndarn 3\nheck 2\n", /a word and its score/],
    ["w.txt", "heck, darn.\n", /part of a sentence/],
    ["w.txt", "- darn\n- heck\n", /an item of a list/],
    ["w.txt", "mild: darn\n", /a word and a remark/],
    ["w.txt", "darn*\n", /a pattern/],
    ["w.txt", "# none yet\n...\n", /lists no words/],
    ["w.yaml", "- darn\n", /not read/],
  ])("gets a question: %s, case %#", (name, source, message) => expect(read(name, source)).rejects.toThrow(message));
});

it.each([
  ["h.json", '// hops\n{"question":"q","hops":["q"]}', /JSON has no comments/],
  ["h.txt", '// hops\n{"question":"q","hops":["q"]}', /line 1.*does not look like a question/],
  ["h.json", '{"hops":["p","q"]}', /hops must be/],
  ["h.txt", "question: q\nhops: q\n", /does not look like a question/],
  ["h.json", '{"question":"q","hops":["q"],"system":"s"}', /no field "system"/],
])("refuses hops in %s, case %#", async (name, source, message) => {
  await expect(readHops(fileOf(name, source))).rejects.toThrow(message);
});

it("refuses a table of synonyms that lists a word twice", async () => {
  const file = fileOf("s.json", '{"good": ["bad", "{"], "good": ["fine"]}');
  await expect(substitutesOf(file, "synonyms")).rejects.toThrow(/"good" twice/);
});

it("reads a gzipped suite by the rest of its name", async () => {
  const entry = { model: "m", property: { kind: "vnnlib", query: "q" } };
  const entries = [];
  for await (const own of readEntries({ file: fileOf("s.jsonl.gz", `${JSON.stringify(entry)}\n`.repeat(2)) }))
    entries.push(own);
  expect(entries).toEqual(range(2).fill(entry));
});

it("writes all of some files, or leaves the old ones", async () => {
  const home = saved(join(folder, "whole"), { first: "old" });
  const files = [join(home, "first"), join(home, "absent", "second")].map((path) => [path, "new"]);
  await expect(writeWhole(files)).rejects.toThrow(/cannot write .*second/);
  expect([readdirSync(home), readFileSync(files[0][0], "utf8")]).toEqual([["first"], "old"]);
});

it.each([
  ["loadModel", (options) => loadModel(EXAMPLE.model, options)],
  ["inspect", (options) => inspect(EXAMPLE.model, options)],
  ["doctor", doctor],
])("%s refuses a misspelt option", (_, call) =>
  expect(call({ tokeniser: "x" })).rejects.toThrow(/no field "tokeniser"/),
);
