// What is kept between calls: compiled plans, and loaded programs.

import type { Device } from "../../kernels/device.js";
import type { Plan } from "../../kernels/plan.js";
import { bytesOf, type Program } from "../../kernels/program.js";
import { Company } from "./company.js";
import { Recent } from "./recent.js";

const MOST_PLANS = 96;
const MOST_IDLE_PROGRAMS = 8;

/** A model's compiled plans and loaded programs. A program is taken out while it runs, so calls never share one. */
export class ProgramCache {
  readonly plans = new Recent<string, Plan>(MOST_PLANS);
  private readonly companies = new WeakMap<Plan, Map<Device, Company>>();
  private idle: Program[] = [];
  private isClosed = false;

  companyFor(plan: Plan, device: Device): Company {
    const own = this.companies.get(plan) ?? new Map<Device, Company>();
    this.companies.set(plan, own);
    if (!own.has(device)) own.set(device, new Company(plan, device));
    return own.get(device) as Company;
  }

  take(plan: Plan, device: Device): Program | undefined {
    const at = this.idle.findIndex((program) => program.plan === plan && program.device === device);
    return at < 0 ? undefined : this.idle.splice(at, 1)[0];
  }

  giveBack(program: Program): void {
    this.idle.push(program);
    this.trim(this.isClosed ? 0 : MOST_IDLE_PROGRAMS);
  }

  /** Frees the oldest idle programs until `count` are left. Returns whether it freed any. */
  trim(count = this.idle.length - 1): boolean {
    const freed = this.idle.splice(0, Math.max(0, this.idle.length - count));
    for (const program of freed) program.dispose();
    return freed.length > 0;
  }

  /** The bytes of the idle programs' own buffers, without the weights that they share. */
  idleBytes(device: Device): number {
    return this.idle.reduce((bytes, { plan, device: own }) => bytes + (own === device ? bytesOf(plan, device) : 0), 0);
  }

  close(): void {
    this.isClosed = true;
    this.trim(0);
  }
}
