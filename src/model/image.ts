// From an image file to a model's input, as its preprocessor_config.json describes.

import { InputError, messageOf } from "../errors.js";
import { checkSize, tabulate } from "../graph/host.js";
import type { Normalisation } from "../graph/pixels.js";
import { readBytes } from "../text/read.js";
import { mainPort, type Sequence, sequenceOfTensor } from "./feed.js";
import type { Json } from "./files.js";
import type { Model } from "./model.js";
import { FILTERS, type Raster, resized } from "./resample.js";

/** The path of an image file, or its bytes. */
export type ImageLike = string | Uint8Array;

export const HIGHEST_LEVEL = 255;

const MOST_PIXELS = 2 ** 28;
const BILINEAR = 2;

/** Every step that is implemented. Images are always read as RGB. */
const STEPS = ["do_convert_rgb", "do_resize", "do_center_crop", "do_rescale", "do_normalize"];

function refuse(config: Json, key: string): never {
  throw new InputError(`preprocessor_config.json has ${key} = ${JSON.stringify(config[key])}, which is not supported`);
}

const typeOf = (config: Json): string => `${config.image_processor_type ?? config.feature_extractor_type}`;

/** Upright, without its alpha channel, and with no colour profile applied, as transformers loads it. */
async function decode(image: ImageLike): Promise<Raster> {
  const [{ default: sharp }, bytes] = [
    await import("sharp"),
    typeof image === "string" ? await readBytes(image) : image,
  ];
  try {
    const reader = sharp(bytes, { autoOrient: true, ignoreIcc: true, limitInputPixels: MOST_PIXELS });
    const { data, info } = await reader.removeAlpha().toColourspace("srgb").raw().toBuffer({ resolveWithObject: true });
    return { ...info, data };
  } catch (cause) {
    const name = typeof image === "string" ? image : "the given data";
    throw new InputError(`${name} is not a readable image: ${messageOf(cause)}`, { cause });
  }
}

/** The height and the width that the entry `key` asks for. */
function sizeFor(config: Json, key: string, image: Raster): number[] {
  const given = config[key];
  // In old configurations a lone number is both sides for some processors, and the shorter side for others.
  const isSquare = key === "crop_size" || /^(ViT|DeiT|Beit)[IF]/.test(typeOf(config));
  if (typeof given === "number" && !isSquare && !/^(CLIP|Bit)/.test(typeOf(config))) refuse(config, key);
  const lone = isSquare ? { height: given, width: given } : { shortest_edge: given };
  const { height, width, shortest_edge, ...others } = (
    typeof given === "number" ? lone : { ...(given as Json) }
  ) as Record<string, number>;
  const shorter = Math.min(image.height, image.width);
  const size = shortest_edge
    ? [image.height, image.width].map((side) => Math.trunc((shortest_edge * side) / shorter))
    : [height, width];
  if (Object.values(others).some(Boolean) || !size.every((side) => Number.isInteger(side) && side > 0))
    refuse(config, key);
  checkSize(size);
  return size;
}

function normalisationOf(config: Json, channels: number): Normalisation {
  const numbers = (key: string, fallback?: number): number[] => {
    const values = [config[key] ?? fallback].flat() as number[];
    return values.every(Number.isFinite) && [1, channels].includes(values.length) ? values : refuse(config, key);
  };
  const [rescale, ...others] = config.do_rescale === false ? [1] : numbers("rescale_factor", 1 / HIGHEST_LEVEL);
  if (others.length > 0) refuse(config, "rescale_factor");
  if (config.do_normalize === false) return { rescale, mean: [0], deviation: [1] };
  return { rescale, mean: numbers("image_mean"), deviation: numbers("image_std") };
}

/** The pixel levels after resizing and cropping, with the arithmetic that follows. */
export async function sequenceOfImage(model: Model, image: ImageLike): Promise<Sequence> {
  const config = model.files.preprocessorConfig;
  if (mainPort(model).takesIds) throw new InputError("the model takes token ids, not an image");
  if (!config)
    throw new InputError("an image needs a preprocessor_config.json beside the model; or give a tensor as the input");
  const unknown = Object.keys(config).find(
    (key) => /^do_|^crop_pct$|^rescale_offset$|^include_top$/.test(key) && config[key] && !STEPS.includes(key),
  );
  if (unknown) refuse(config, unknown);

  let raster = await decode(image);
  if (config.do_resize !== false) {
    const [height, width] = sizeFor(config, "size", raster);
    raster = resized(
      raster,
      height,
      width,
      FILTERS[Number(config.resample ?? (/^ViT[IF]/.test(typeOf(config)) ? BILINEAR : undefined))] ??
        refuse(config, "resample"),
    );
  }
  const { data, channels } = raster;
  const [height, width] =
    (config.do_center_crop ?? config.crop_size) ? sizeFor(config, "crop_size", raster) : [raster.height, raster.width];
  const [top, left] = [(raster.height - height) >> 1, (raster.width - width) >> 1];
  if (top < 0 || left < 0) throw new InputError(`the image is smaller than the model's crop of ${width} × ${height}`);
  const levels = tabulate([channels, height, width], (i) => {
    const [row, column] = [top + (Math.floor(i / width) % height), left + (i % width)];
    return data[(row * raster.width + column) * channels + Math.floor(i / (height * width))];
  });
  return { ...sequenceOfTensor(model, levels), pixels: normalisationOf(config, channels) };
}
