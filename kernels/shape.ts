// Arithmetic on shapes and strides.

export type Shape = readonly number[];

/** Where each element of an array lies in a flat buffer. */
export interface Layout {
  readonly shape: Shape;
  readonly strides: Shape;
  readonly offset: number;
}

export function sizeOf(shape: Shape): number {
  let size = 1;
  for (const extent of shape) size *= extent;
  return size;
}

export function range(count: number): number[] {
  const values = new Array<number>(count);
  for (let i = 0; i < count; i++) values[i] = i;
  return values;
}

export function sameShape(a: ArrayLike<number>, b: ArrayLike<number>): boolean {
  if (a.length !== b.length) return false;
  for (let i = 0; i < a.length; i++) if (a[i] !== b[i]) return false;
  return true;
}

export function rowMajor(shape: Shape): number[] {
  const strides = new Array<number>(shape.length);
  for (let axis = shape.length - 1, step = 1; axis >= 0; step *= shape[axis--]) strides[axis] = step;
  return strides;
}

export function isRowMajor({ shape, strides }: Layout): boolean {
  for (let axis = shape.length - 1, step = 1; axis >= 0; step *= shape[axis--]) {
    if (shape[axis] !== 1 && strides[axis] !== step) return false;
  }
  return true;
}

/** NumPy's broadcasting rule. */
export function broadcastShapes(a: Shape, b: Shape): Shape {
  if (sameShape(a, b)) return a;
  const [long, short] = a.length >= b.length ? [a, b] : [b, a];
  const lead = long.length - short.length;
  return long.map((extent, axis) => {
    const other = axis < lead ? 1 : short[axis - lead];
    if (extent !== other && extent !== 1 && other !== 1) throw new RangeError(`shapes [${a}] and [${b}] do not match`);
    return extent === 1 ? other : extent;
  });
}

/** The strides that repeat `layout` to fill `shape`. */
export function broadcastStrides(layout: Layout, shape: Shape): number[] {
  const lead = shape.length - layout.shape.length;
  if (lead < 0) throw new RangeError(`cannot broadcast [${layout.shape}] to [${shape}]`);
  return shape.map((extent, axis) => {
    const own = axis < lead ? 1 : layout.shape[axis - lead];
    if (own !== 1 && own !== extent) throw new RangeError(`cannot broadcast [${layout.shape}] to [${shape}]`);
    return own === 1 ? 0 : layout.strides[axis - lead];
  });
}

/** The strides that read the same elements, in the same order, as `shape`; undefined if that takes a copy. */
export function reshapeStrides(layout: Layout, shape: Shape): number[] | undefined {
  const strides = new Array<number>(shape.length).fill(0);
  let from = layout.shape.length;
  let [left, step] = [1, 0];
  for (let axis = shape.length - 1; axis >= 0; axis--) {
    if (shape[axis] === 1) continue;
    while (left % shape[axis] !== 0) {
      if (layout.shape[--from] === 1) continue;
      if (left === 1) step = layout.strides[from];
      else if (layout.strides[from] !== left * step) return undefined;
      left *= layout.shape[from];
    }
    strides[axis] = step;
    step *= shape[axis];
    left /= shape[axis];
  }
  return strides;
}

/** The buffer position of every element, in row-major order. */
export function positionsOf({ shape, strides, offset }: Layout): Float64Array {
  const positions = new Float64Array(sizeOf(shape));
  if (positions.length === 0) return positions;
  positions[0] = offset;
  for (let axis = shape.length - 1, filled = 1; axis >= 0; filled *= shape[axis--]) {
    for (let at = filled; at < filled * shape[axis]; at++) positions[at] = positions[at - filled] + strides[axis];
  }
  return positions;
}
