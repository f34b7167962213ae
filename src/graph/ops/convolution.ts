// Convolution and pooling, as a move that makes each window a row, and one linear layer. A ViT's patches so become its tokens.

import { range, rowMajor, type Shape, sizeOf } from "../../../kernels/shape.js";
import { InputError } from "../../errors.js";
import { indexMap } from "../builder.js";
import { checkSize, tabulate, valuesOf } from "../host.js";
import { known, nodeOf, numbersOf, reshaped, stored, symbolic, type Value } from "../value.js";
import { add, divide, scalar } from "./elementwise.js";
import { matmul, maximum, sum } from "./layers.js";
import { concatenated, transposed } from "./movement.js";
import type { Call, Operators } from "./operator.js";

/** How windows slide along one axis. Place k of window i is element i · stride + k · dilation − before. */
interface Slide {
  readonly count: number;
  readonly stride: number;
  readonly dilation: number;
  readonly before: number;
}

function slidesOf(call: Call, extents: Shape, kernel: Shape): Slide[] {
  const [strides, dilations] = ["strides", "dilations"].map((name) => call.list(name, range(kernel.length).fill(1)));
  const [pads, mode] = [call.list("pads", range(2 * kernel.length).fill(0)), call.text("auto_pad", "NOTSET")];
  if (!["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"].includes(mode) || (mode !== "NOTSET" && pads.some(Boolean)))
    throw new InputError(`auto_pad = "${mode}" is not supported with pads [${pads}]`);
  return extents.map((extent, axis) => {
    const [stride, dilation] = [strides[axis], dilations[axis]];
    const span = (kernel[axis] - 1) * dilation + 1;
    if (!mode.startsWith("SAME")) {
      const count = Math.floor((extent + pads[axis] + pads[axis + kernel.length] - span) / stride) + 1;
      return { count, stride, dilation, before: pads[axis] };
    }
    const count = Math.ceil(extent / stride);
    const half = Math.max(0, (count - 1) * stride + span - extent) / 2;
    return { count, stride, dilation, before: mode === "SAME_UPPER" ? Math.floor(half) : Math.ceil(half) };
  });
}

/** From [batch, channel, ...place] to [batch, ...window, channel · place in the window]. Padding is 0, or a repeat. */
function windowsOf(call: Call, x: Value, kernel: Shape, repeats = false): Value {
  const [batch, channels, ...extents] = x.shape;
  const slides = slidesOf(call, extents, kernel);
  const [counts, steps] = [slides.map(({ count }) => count), rowMajor(x.shape)];
  const [windows, places, outer, inner] = [sizeOf(counts), sizeOf(kernel), rowMajor(counts), rowMajor(kernel)];
  const shape = [batch, ...counts, channels * places];
  checkSize(shape);
  const index = indexMap(batch * windows, channels * places, (row, column) => {
    let at = Math.floor(row / windows) * steps[0] + Math.floor(column / places) * steps[1];
    for (const [axis, { count, stride, dilation, before }] of slides.entries()) {
      const [i, k] = [Math.floor(row / outer[axis]) % count, Math.floor(column / inner[axis]) % kernel[axis]];
      let place = i * stride + k * dilation - before;
      for (let tries = repeats ? kernel[axis] : 0; tries > 0 && (place < 0 || place >= extents[axis]); tries--)
        place += place < 0 ? dilation : -dilation;
      if (place < 0 || place >= extents[axis]) return -1;
      at += place * steps[axis + 2];
    }
    return at;
  });
  return symbolic(call.builder.take(nodeOf(call.builder, x), index, channels * places), shape, x.type);
}

/** [filters, channel · place], with zeros where a filter and a channel are in different groups. */
function filtersOf(weight: Value, groups: number): Value {
  const [filters, width] = [weight.shape[0], sizeOf(weight.shape.slice(1))];
  if (groups === 1) return reshaped(weight, [filters, width]);
  const values = valuesOf(stored(weight));
  const entry = (i: number): number => {
    const [filter, group] = [Math.floor(i / width / groups), Math.floor(i / width) % groups];
    return Math.floor((filter * groups) / filters) === group ? values[filter * width + (i % width)] : 0;
  };
  return known(tabulate([filters, groups * width], entry), weight.type);
}

/** From [batch, ...window, channel] back to the model's layout. */
const channelsFirst = (x: Value): Value =>
  transposed(x, [0, x.shape.length - 1, ...range(x.shape.length - 1).slice(1)]);

/** `reduce` takes [batch, ...window, place in the window, channel] along its last axis but one. */
function pool(call: Call, x: Value, kernel: Shape, reduce: typeof sum, repeats = false): Value {
  call.requireDefault("ceil_mode", 0);
  if (kernel.length !== x.shape.length - 2)
    throw new InputError(`a window of [${kernel}] does not fit the shape [${x.shape}]`);
  const windows = windowsOf(call, x, kernel, repeats);
  const lead = windows.shape.slice(0, -1);
  const split = transposed(reshaped(windows, [...lead, x.shape[1], sizeOf(kernel)]), [
    ...range(lead.length),
    lead.length + 1,
    lead.length,
  ]);
  return channelsFirst(reshaped(reduce(call, split, [lead.length]), [...lead, x.shape[1]]));
}

const POOLING = ["auto_pad", "ceil_mode", "dilations", "kernel_shape", "pads", "strides"];

export const CONVOLUTION: Operators = {
  MaxPool: {
    // `storage_order` is for the indices, which are not given.
    attributes: [...POOLING, "storage_order"],
    lower: (call, x) => pool(call, x, call.list("kernel_shape"), maximum, true),
  },
  AveragePool: {
    attributes: [...POOLING, "count_include_pad"],
    lower(call, x) {
      const kernel = call.list("kernel_shape");
      const ones = known(
        tabulate([1, 1, ...x.shape.slice(2)], () => 1),
        x.type,
      );
      const count = call.number("count_include_pad", 0) ? scalar(sizeOf(kernel)) : pool(call, ones, kernel, sum);
      return divide(call, pool(call, x, kernel, sum), count);
    },
  },
  GlobalAveragePool: {
    lower: (call, x) => divide(call, pool(call, x, x.shape.slice(2), sum), scalar(sizeOf(x.shape.slice(2)))),
  },
  GlobalMaxPool: { lower: (call, x) => pool(call, x, x.shape.slice(2), maximum) },
  Pad: {
    attributes: ["mode", "pads", "value"],
    lower(call, x, list, value, along) {
      const [pads, fill] = [
        call.listOrInput("pads", list) ?? call.list("pads"),
        value ? numbersOf(value)[0] : call.number("value", 0),
      ];
      if (call.text("mode", "constant") !== "constant" || along || value?.symbol || pads.some((count) => count < 0))
        throw new InputError("it is supported with a stored constant, on all axes, and with no negative pads");
      return x.shape.reduce((own, _, axis) => {
        const [before, after] = [pads[axis], pads[axis + x.shape.length]].map((count) =>
          known(
            tabulate(own.shape.with(axis, count), () => fill),
            x.type,
          ),
        );
        return concatenated(call, axis, [before, own, after]);
      }, x);
    },
  },
  Conv: {
    attributes: ["auto_pad", "dilations", "group", "kernel_shape", "pads", "strides"],
    lower(call, x, weight, bias) {
      const [[filters, channels, ...kernel], groups] = [weight.shape, call.number("group", 1)];
      if (x.shape.length !== weight.shape.length || x.shape[1] !== channels * groups || filters % groups !== 0)
        throw new InputError(`filters of shape [${weight.shape}] do not fit an input of shape [${x.shape}]`);
      const product = matmul(call, windowsOf(call, x, kernel), transposed(filtersOf(weight, groups), [1, 0]));
      return channelsFirst(bias ? add(call, product, bias) : product);
    },
  },
};
