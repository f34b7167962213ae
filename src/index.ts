// The public exports.

export type { BackendName, Precision } from "../kernels/device.js";
export { type CertifyOptions, certify, type ResultOf } from "./certify.js";
export type { BoundComparison } from "./comparison.js";
export type { Data, DataResult, Example, RowResult } from "./dataset.js";
export { type BackendReport, type Diagnosis, type DoctorOptions, doctor } from "./doctor.js";
export type { DomainName } from "./domains/index.js";
export type { Norm } from "./domains/region.js";
export { InputError } from "./errors.js";
export type { ImageLike } from "./model/image.js";
export { type Inspection, inspect } from "./model/inspect.js";
export { type LoadOptions, loadModel, type Model, type ModelSource } from "./model/model.js";
export type { TensorLike } from "./model/tensor.js";
export { createMonitor, type Monitor, type MonitorOptions, type Status, type Watch } from "./monitor.js";
export type { RunOptions } from "./options.js";
export type { EditsProperty, EditsResult, EditsWitness } from "./properties/edits/types.js";
export type {
  Generation,
  Hops,
  OperatorResult,
  PromptResult,
  SafetyProperty,
  SafetyResult,
  Scorer,
} from "./properties/safety/types.js";
export type {
  BoundsProperty,
  BoundsResult,
  Constraint,
  Head,
  Kept,
  Property,
  Reason,
  RobustnessProperty,
  RobustnessResult,
  Verdict,
  Witness,
} from "./properties/types.js";
export type { VnnlibProperty, VnnlibResult } from "./properties/vnnlib/types.js";
export {
  type CalibrateOptions,
  type Calibration,
  calibrate,
  type ScreenOptions,
  type ScreenResult,
  type ScreenSettings,
  screen,
} from "./screen.js";
export type { Progress } from "./search/job.js";
export { type Comparison, compare } from "./suite/compare.js";
export { type Exported, type ExportOptions, exportQuery } from "./suite/export.js";
export { runWorker, type WorkerOptions } from "./suite/queue.js";
export type { Rate } from "./suite/rates.js";
export { competitionAnswer } from "./suite/records.js";
export { type ReportOptions, writeReport } from "./suite/report/index.js";
export { type Judge, runSuite, type SuiteOptions, type SuiteResult } from "./suite/run.js";
export { supports } from "./suite/supports.js";
export type { FileOptions, FileReading } from "./text/table.js";
