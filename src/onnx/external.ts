// Reads tensors that are stored beside the model, and from nowhere else.

import { open, realpath, stat } from "node:fs/promises";
import { dirname, isAbsolute, relative, resolve, sep } from "node:path";
import type { onnx } from "onnx-proto";
import schema from "onnx-proto";
import { InputError, messageOf } from "../errors.js";

/** Node reads at most 2 GiB in one call. */
const READ_BYTES = 2 ** 30;

function isInside(folder: string, path: string): boolean {
  const inner = relative(folder, path);
  return !isAbsolute(inner) && inner.split(sep)[0] !== "..";
}

export async function locateExternal(modelPath: string, location: string): Promise<string> {
  const folder = resolve(dirname(modelPath));
  const outside = new Error("it lies outside the model's folder");
  if (isAbsolute(location) || !isInside(folder, resolve(folder, location))) throw outside;
  const target = await realpath(resolve(folder, location));
  // In the Hugging Face cache, the model and its data are both links into one other folder.
  const isBesideModel = dirname(target) === dirname(await realpath(modelPath));
  if (!isBesideModel && !isInside(await realpath(folder), target)) throw outside;
  return target;
}

/** Nothing, for a tensor that is stored in the model. */
export async function readExternal(
  modelPath: string | undefined,
  { dataLocation, externalData }: onnx.ITensorProto,
  label: string,
): Promise<Uint8Array | undefined> {
  if (dataLocation !== schema.onnx.TensorProto.DataLocation.EXTERNAL) return undefined;
  const entries = new Map(externalData?.map(({ key, value }) => [key, value]));
  const location = entries.get("location") ?? "";
  try {
    if (!modelPath) throw new Error("a model given as bytes has no folder; pass its path");
    const path = await locateExternal(modelPath, location);
    const file = await stat(path);
    if (!file.isFile()) throw new Error("it is not a file");
    const offset = Number(entries.get("offset") ?? 0);
    const length = Number(entries.get("length") ?? file.size - offset);
    const truncated = new Error(
      `it has no ${length} bytes at offset ${offset}; it is truncated, or belongs to another model`,
    );
    if (![offset, length].every((count) => Number.isInteger(count) && count >= 0) || offset + length > file.size)
      throw truncated;
    const bytes = new Uint8Array(length);
    const handle = await open(path);
    try {
      for (let done = 0; done < length; ) {
        const { bytesRead } = await handle.read(bytes, done, Math.min(length - done, READ_BYTES), offset + done);
        if (bytesRead === 0) throw truncated;
        done += bytesRead;
      }
    } finally {
      await handle.close();
    }
    return bytes;
  } catch (cause) {
    throw new InputError(`cannot read the external data "${location}" of ${label}: ${messageOf(cause)}`, { cause });
  }
}
