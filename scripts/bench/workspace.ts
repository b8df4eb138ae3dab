import type { ChildProcess } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { constants, tmpdir } from "node:os";
import { join } from "node:path";

const STOP_TIMEOUT_MS = 15_000;

// By default a signal ends the process without an "exit" event.
for (const signal of ["SIGINT", "SIGTERM", "SIGHUP"] as const) {
  process.on(signal, () => process.exit(128 + constants.signals[signal]));
}

/** Owns a scenario's temporary files and child processes, and removes them on disposal or at process exit. */
export class Workspace implements AsyncDisposable {
  readonly #root = mkdtempSync(join(tmpdir(), "beforehand-bench-"));
  readonly #children = new Set<ChildProcess>();
  /** The BEFOREHAND_HOME of services, in which they record their tree heads. */
  readonly serviceHome: string = this.createDirectory();

  constructor() {
    process.on("exit", this.#cleanUp);
  }

  createDirectory(): string {
    return mkdtempSync(join(this.#root, "directory-"));
  }

  trackChild<Child extends ChildProcess>(child: Child): Child {
    this.#children.add(child);
    return child.once("exit", () => this.#children.delete(child));
  }

  async [Symbol.asyncDispose](): Promise<void> {
    await Promise.all([...this.#children].map(stopProcess));
    process.off("exit", this.#cleanUp);
    this.#cleanUp();
  }

  readonly #cleanUp = (): void => {
    for (const child of this.#children) child.kill("SIGKILL");
    rmSync(this.#root, { recursive: true, force: true, maxRetries: 3 });
  };
}

export function hasExited(child: ChildProcess): boolean {
  return child.exitCode !== null || child.signalCode !== null;
}

/** Sends SIGTERM, then SIGKILL after `STOP_TIMEOUT_MS`. A process writes its CPU profile only on a clean exit. */
export async function stopProcess(child: ChildProcess): Promise<void> {
  if (hasExited(child)) return;
  const killTimer = setTimeout(() => child.kill("SIGKILL"), STOP_TIMEOUT_MS);
  child.kill("SIGTERM");
  await once(child, "exit");
  clearTimeout(killTimer);
}
