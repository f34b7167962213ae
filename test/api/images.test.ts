// Images: decoding, the preprocessor's steps, and radii in pixel levels.

import { writeFileSync } from "node:fs";
import { join } from "node:path";
import sharp from "sharp";
import { describe, expect, it } from "vitest";
import { range } from "../../kernels/shape.js";
import { certify } from "../../src/index.js";
import { FILTERS, resized } from "../../src/model/resample.js";
import { FAMILIES, PREPROCESSOR, saved } from "../support/families.js";
import { oracle, Writer } from "../support/onnx.js";
import { expectClose, scratchFolder } from "../support/run.js";

const folder = scratchFolder();
const levels = (count) => Uint8Array.from(range(count), (i) => i * i * 7 + i * 31);
const picture = (height, width, channels = 3, data = levels(height * width * channels)) =>
  sharp(data, { raw: { height, width, channels } });

let count = 0;
/** Its output is its input. */
function mirror(config, height, width) {
  const w = new Writer();
  const bytes = w.finish(w.reshape(w.input("pixel_values", [1, 3, height, width]), [1, -1]));
  const plain = { resample: 2, do_resize: false, do_rescale: false, do_normalize: false };
  return saved(join(folder, `${count++}`), {
    "model.onnx": bytes,
    "preprocessor_config.json": { ...plain, ...config },
  });
}

const bounds = (model, image, eps = 0) => certify({ model, property: { kind: "bounds", image, eps, norm: "inf" } });
const seen = async (model, image) => (await bounds(model, await image.toBuffer())).nominal;

// Pillow's own results for the same 7 × 5 image.
it.each([
  [1, 2, 3, [95, 177, 94, 167, 119, 117]],
  [2, 2, 3, [102, 163, 103, 157, 123, 118]],
  [3, 2, 3, [95, 172, 99, 163, 118, 120]],
  [
    3,
    6,
    4,
    [11, 99, 186, 137, 83, 133, 189, 84, 113, 225, 118, 59, 147, 215, 75, 70, 189, 100, 110, 122, 178, 44, 159, 203],
  ],
])("resizes as Pillow does: filter %i, to %i × %i", (filter, height, width, expected) => {
  const { data } = resized({ data: levels(35), height: 5, width: 7, channels: 1 }, height, width, FILTERS[filter]);
  expect([...data]).toEqual(expected);
});

describe("a file", () => {
  const model = mirror({}, 1, 2);
  const [data, planes] = [Uint8Array.of(1, 2, 3, 4, 5, 6), [1, 4, 2, 5, 3, 6]];

  it.each([
    ["PNG", () => picture(1, 2, 3, data).png(), planes],
    ["lossless WebP", () => picture(1, 2, 3, data).webp({ lossless: true }), planes],
    ["with alpha", () => picture(1, 2, 4, Uint8Array.of(1, 2, 3, 9, 4, 5, 6, 255)).png(), planes],
    ["grey", () => picture(1, 2, 1, Uint8Array.of(8, 9)).toColourspace("b-w").png(), [8, 9, 8, 9, 8, 9]],
    ["turned by its metadata", () => picture(2, 1, 3, data).withMetadata({ orientation: 8 }).png(), planes],
  ])("is read: %s", async (_, make, expected) => {
    expect(await seen(model, make())).toEqual(expected);
  });

  it("that is no image, or has no preprocessor, is refused", async () => {
    writeFileSync(join(folder, "page.png"), "<html>");
    await expect(bounds(model, join(folder, "page.png"))).rejects.toThrow(/page.png is not a readable image/);
    const image = await picture(1, 2).png().toBuffer();
    await expect(bounds(FAMILIES.ViT(new Writer())["model.onnx"], image)).rejects.toThrow(
      /needs a preprocessor_config/,
    );
    await expect(bounds(mirror({ do_flip_channel_order: true }, 1, 2), image)).rejects.toThrow(/do_flip_channel_order/);
    await expect(bounds(mirror({ do_resize: true, size: { longest_edge: 2 } }, 1, 2), image)).rejects.toThrow(
      /size = /,
    );
  });
});

it("resizes by the shorter side, then crops the middle", async () => {
  const model = mirror({ do_resize: true, size: { shortest_edge: 2 }, do_center_crop: true, crop_size: 2 }, 2, 2);
  const { data } = resized({ data: levels(120), height: 4, width: 10, channels: 3 }, 2, 5, FILTERS[2]);
  const expected = range(3).flatMap((channel) => [1, 2, 6, 7].map((pixel) => data[pixel * 3 + channel]));
  expect(await seen(model, picture(4, 10).png())).toEqual(expected);
});

it("measures the radius in levels, before they are normalised", async () => {
  const model = mirror({ do_rescale: true, do_normalize: true, image_mean: 0.5, image_std: [0.5, 0.25, 0.1] }, 1, 1);
  const { lower, upper } = await bounds(
    model,
    await picture(1, 1, 3, Uint8Array.of(51, 102, 153))
      .png()
      .toBuffer(),
    25.5,
  );
  expectClose([...lower, ...upper], [-0.8, -0.8, 0, -0.4, 0, 2], 1e-9);
});

it.each([2, "inf"])("brackets a ViT's radius in the %s norm, with a witness that is an image", async (norm) => {
  const files = FAMILIES.ViT(new Writer());
  const image = await picture(9, 7).png().toBuffer();
  const model = saved(join(folder, "vit"), files);
  const result = await certify({
    model,
    domain: "zonotope",
    property: { kind: "robustness", image, norm, maxRadius: true },
  });
  expect(result).toMatchObject({ verdict: "certified", imageShape: [3, 4, 6], positions: [0] });
  const [values] = result.witness.values;
  expect(values.filter((level) => !(level >= 0 && level <= 255))).toEqual([]);
  const { image_mean: mean, image_std: deviation } = PREPROCESSOR;
  const input = values.map((level, i) => (level / 255 - mean[Math.floor(i / 24)]) / deviation[Math.floor(i / 24)]);
  const scores = (await oracle(files["model.onnx"], { pixel_values: ["float32", input, [1, 3, 4, 6]] })).values;
  expectClose(result.witness.scores, scores, 1e-4);
  expect(scores.indexOf(Math.max(...scores))).not.toBe(result.label);
});
