// From one text, list of ids or tensor to a value for each of the model's inputs.

import { range, type Shape, sizeOf } from "../../kernels/shape.js";
import { InputError } from "../errors.js";
import { hostOf, reshape, tabulate } from "../graph/host.js";
import type { Feed } from "../graph/lower.js";
import type { Host, Port } from "../onnx/model.js";
import { type Model, maxTokensOf } from "./model.js";
import type { Role } from "./roles.js";

/** Stands in where a model states no limit of its own. */
const MOST_TOKENS = 8192;

/** The value of a companion input for token `at`, of which the first `length` are real. */
const COMPANIONS: Partial<Record<Role, (at: number, length: number) => number>> = {
  "attention mask": (at, length) => Number(at < length),
  "padding mask": (at, length) => Number(at >= length),
  "token types": () => 0,
  positions: (at) => at,
};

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

function withCompanions(model: Model, main: Host, padded: number, length: number): Feed {
  const { name } = mainPort(model);
  const values = new Map([[name, main]]);
  for (const [port, role] of model.roles) {
    if (port.name === name) continue;
    const companion = COMPANIONS[role];
    if (!companion) throw new InputError(`it is not clear what to feed the model's input "${port.name}"`);
    values.set(
      port.name,
      tabulate(sequenceShape(port, padded), (at) => companion(at, length)),
    );
  }
  return { main: name, values };
}

/** A model of fixed length gets padding, which its mask hides. */
export function feedIds(model: Model, ids: readonly number[]): Feed {
  const port = mainPort(model);
  if (!port.takesIds)
    throw new InputError(`the model's input "${port.name}" takes a tensor of floats, not text or token ids`);
  const isFixed = port.shape?.every((extent) => typeof extent === "number") || Number(port.shape?.at(-1)) > 1;
  const fixed = isFixed ? Math.max(...(port.shape ?? []).filter((extent) => typeof extent === "number"), 1) : undefined;
  const limit = fixed ?? maxTokensOf(model.files) ?? MOST_TOKENS;
  if (ids.length > limit)
    throw new InputError(`the input is too long: it has ${ids.length} tokens, and the model takes at most ${limit}`);

  const padding = range((fixed ?? ids.length) - ids.length);
  if (padding.length > 0 && ![...model.roles.values()].some((role) => role.endsWith("mask"))) {
    throw new InputError(
      `the input has ${ids.length} tokens, but the model takes exactly ${fixed} and has no mask to hide padding`,
    );
  }
  const all = [...ids, ...padding.fill(model.tokenizer?.padId ?? 0)];
  return withCompanions(model, hostOf(all, sequenceShape(port, all.length)), all.length, ids.length);
}

/** A batch axis of extent 1 is added or dropped as the model needs. */
export function feedTensor(model: Model, tensor: Host): Feed {
  const port = mainPort(model);
  const shape = [tensor.shape, [1, ...tensor.shape], tensor.shape.slice(1)].find(
    (own) => fits(own, port) && sizeOf(own) === tensor.size,
  );
  if (!shape)
    throw new InputError(`the input has shape [${tensor.shape}], but the model's "${port.name}" takes [${port.shape}]`);
  const rows = sizeOf(shape.slice(0, -1));
  return withCompanions(model, reshape(tensor, shape), rows, rows);
}
