// From one text, list of ids or tensor to a value for each of the model's inputs.

import { range, type Shape, sizeOf } from "../../kernels/shape.js";
import { InputError } from "../errors.js";
import { hostOf, reshape, tabulate } from "../graph/host.js";
import type { Feed } from "../graph/lower.js";
import type { Host, Port } from "../onnx/model.js";
import { type Model, maxTokensOf, portFor, specialIds } from "./model.js";
import type { Role } from "./roles.js";

/** Stands in where a model states no limit of its own. */
const MOST_TOKENS = 8192;

/** Trial ids start past those that usually mean padding. */
const [TRIAL_LENGTH, FIRST_TRIAL_ID] = [12, 5];

/** The values by which a mask keeps a token, and hides one. */
export type Convention = readonly [number, number];

/** The main input, and which of its positions are padding. */
export interface Sequence {
  readonly main: Host;
  readonly hidden: readonly boolean[];
  /** Token types, where they are not 0. */
  readonly types?: readonly number[];
  /** What a decoder has produced, after its start token. */
  readonly decoded?: readonly number[];
  readonly pixels?: Feed["pixels"];
}

export function mainPort({ roles }: Model): Port & { takesIds: boolean } {
  const [port, role] = [...roles].find(([, own]) => own === "token ids" || own === "tensor") as [Port, Role];
  return { ...port, takesIds: role === "token ids" };
}

const fits = (shape: Shape, { shape: declared }: Port): boolean =>
  !declared ||
  (declared.length === shape.length &&
    declared.every((extent, axis) => typeof extent === "string" || extent === shape[axis]));

/** The shape of one sequence for this port: a batch of one, on either side, or no batch. */
function sequenceShape(port: Port, length: number): Shape {
  const isBatchLast = /batch/i.test(`${port.shape?.at(-1)}`) && port.shape?.length === 2;
  const shape = [...(isBatchLast ? [] : [[1, length]]), [length, 1], [length], [1, 1, length], [1, 1, 1, length]].find(
    (own) => fits(own, port),
  );
  if (!shape)
    throw new InputError(
      `input "${port.name}" has shape [${port.shape}], which is not one sequence of ${length} tokens`,
    );
  return shape;
}

/** `given` replaces the default for any input but the main one. `conventions` has an entry for each other mask. */
export function feedOf(
  model: Model,
  { main, hidden, types, decoded = [], pixels }: Sequence,
  given: ReadonlyMap<string, Host>,
  conventions: ReadonlyMap<Port, Convention>,
): Feed {
  const values = new Map([[mainPort(model).name, main]]);
  const others = [...model.roles].filter(([port]) => !values.has(port.name));
  const stray = [...given.keys()].find((name) => !others.some(([port]) => port.name === name));
  if (stray !== undefined)
    throw new InputError(`"${stray}" is not one of the model's other inputs, [${others.map(([port]) => port.name)}]`);
  const decoderLength = given.get(portFor(model, "decoder ids")?.name ?? "")?.size ?? decoded.length + 1;
  for (const [port, role] of others) {
    const [own, convention] = [given.get(port.name), conventions.get(port)];
    const defaults: Partial<Record<Role, (at: number) => number>> = {
      mask: convention && ((at) => convention[Number(hidden[at])]),
      "token types": (at) => types?.[at] ?? 0,
      positions: (at) => hidden.slice(0, at).filter((isHidden) => !isHidden).length,
    };
    const entry = defaults[role];
    if (own) values.set(port.name, fitted(port, own));
    else if (role === "cache") values.set(port.name, emptyCache(port));
    else if (role === "cache switch")
      values.set(
        port.name,
        tabulate(port.shape?.map(() => 1) ?? [1], () => 0),
      );
    else if (role === "decoder ids") values.set(port.name, sequenceFor(port, [startOf(model), ...decoded]));
    else if (role === "decoder mask") values.set(port.name, sequenceFor(port, range(decoderLength).fill(1)));
    else if (entry) values.set(port.name, tabulate(sequenceShape(port, hidden.length), entry));
    else
      throw new InputError(`it is not clear what to feed the model's input "${port.name}"; give its value with feed`);
  }
  return { main: mainPort(model).name, values, pixels };
}

const sequenceFor = (port: Port, values: readonly number[]): Host => hostOf(values, sequenceShape(port, values.length));

function startOf({ files }: Model): number {
  const [start] = specialIds(files, "decoder_start");
  if (start !== undefined) return start;
  throw new InputError("config.json has no decoder_start_token_id; add it, or give decoder_input_ids with feed");
}

/** A batch of one, with no earlier tokens. */
function emptyCache({ name, shape = [] }: Port): Host {
  const extents = shape.map((extent, axis) => (typeof extent === "number" ? extent : axis === 0 ? 1 : 0));
  if (sizeOf(extents) > 0)
    throw new InputError(`the cache "${name}" has the fixed shape [${shape}], so it cannot start empty`);
  return tabulate(extents, () => 0);
}

/** A batch axis of extent 1 is added or dropped as the port needs. */
function fitted(port: Port, tensor: Host): Host {
  const shape = [tensor.shape, [1, ...tensor.shape], tensor.shape.slice(1)].find(
    (own) => fits(own, port) && sizeOf(own) === tensor.size,
  );
  if (!shape)
    throw new InputError(`the input has shape [${tensor.shape}], but the model's "${port.name}" takes [${port.shape}]`);
  return reshape(tensor, shape);
}

export const hasMask = (model: Model): boolean => portFor(model, "mask") !== undefined;

export function padIdOf({ tokenizer, files }: Model): number | undefined {
  const configured = files.config.pad_token_id;
  return tokenizer?.padId ?? (typeof configured === "number" ? configured : undefined);
}

/** A model of fixed length gets more padding. */
export function sequenceOfIds(model: Model, ids: readonly number[], hidden: readonly boolean[] = []): Sequence {
  const port = mainPort(model);
  if (!port.takesIds)
    throw new InputError(`the model's input "${port.name}" takes a tensor of floats, not text or token ids`);
  const isFixed = port.shape?.every((extent) => typeof extent === "number") || Number(port.shape?.at(-1)) > 1;
  const fixed = isFixed ? Math.max(...(port.shape ?? []).filter((extent) => typeof extent === "number"), 1) : undefined;
  const limit = fixed ?? maxTokensOf(model.files) ?? MOST_TOKENS;
  if (ids.length > limit)
    throw new InputError(`the input is too long: it has ${ids.length} tokens, and the model takes at most ${limit}`);

  const padding = range((fixed ?? ids.length) - ids.length);
  if (padding.length > 0 && !hasMask(model)) {
    throw new InputError(
      `the input has ${ids.length} tokens, but the model takes exactly ${fixed} and has no mask to hide padding`,
    );
  }
  const all = [...ids, ...padding.fill(padIdOf(model) ?? 0)];
  return {
    main: sequenceFor(port, all),
    hidden: all.map((_, at) => hidden[at] ?? at >= ids.length),
  };
}

export function sequenceOfTensor(model: Model, tensor: Host): Sequence {
  const main = fitted(mainPort(model), tensor);
  return { main, hidden: range(sizeOf(main.shape.slice(0, -1))).map(() => false) };
}

/** An input of a shape that the model takes, for looking at its graph. */
export function trialSequence(model: Model): Sequence {
  const { takesIds, shape: declared = [1, "?"] } = mainPort(model);
  const length = Math.min(TRIAL_LENGTH, maxTokensOf(model.files) ?? TRIAL_LENGTH);
  const isBatch = (axis: number): boolean =>
    declared.length > 1 &&
    axis ===
      Math.max(
        0,
        declared.findIndex((name) => /batch/i.test(`${name}`)),
      );
  const { num_channels: channels, image_size: side } = model.files.config;
  const extentOf = (name: string): number =>
    (/channel/i.test(name) ? Number(channels ?? 3) : /height|width/i.test(name) && Number(side)) || length;
  const shape = declared.map((own, axis) => (typeof own === "number" ? own : isBatch(axis) ? 1 : extentOf(own)));
  const values = tabulate(shape, (i) => FIRST_TRIAL_ID + i);
  return takesIds ? sequenceOfIds(model, [...values.data]) : sequenceOfTensor(model, values);
}
