// Whether the process that left a lock or a scratch folder still runs.

/** Signal 0 only asks. Another user's process refuses it, and so exists. */
export function isAlive(pid: number): boolean {
  try {
    return pid > 0 && process.kill(pid, 0);
  } catch (error) {
    return (error as NodeJS.ErrnoException).code === "EPERM";
  }
}
