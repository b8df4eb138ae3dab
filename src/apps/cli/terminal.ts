import { printDiagnostic } from "./output.ts";

/** Whether the process runs in CI, where files written to the checkout are discarded. */
export function isCi(): boolean {
  return !["", "0", "false"].includes(process.env.CI?.toLowerCase() ?? "");
}

export function isInteractive(): boolean {
  return process.stdin.isTTY === true && process.stderr.isTTY === true && !isCi();
}

export async function promptForConfirmation(...promptLines: string[]): Promise<boolean> {
  const { createInterface } = await import("node:readline/promises");
  const terminal = createInterface({ input: process.stdin, output: process.stderr });
  printDiagnostic(...promptLines.slice(0, -1));
  const closeEvent = new Promise<string>((resolve) => terminal.once("close", () => resolve("")));
  const response = await Promise.race([terminal.question(`${promptLines.at(-1)} [y/N] `).catch(() => ""), closeEvent]);
  terminal.close();
  return /^y(es)?$/i.test(response.trim());
}

const PROGRESS_BAR_WIDTH = 30;
const REDRAW_INTERVAL_MS = 100;
const CLEAR_LINE = "\r\x1b[K";

/** Returns a progress callback, or `undefined` without a terminal. It draws at most every `REDRAW_INTERVAL_MS`. */
export function createProgressBar(label: string): ((completedCount: number, totalCount: number) => void) | undefined {
  if (!process.stderr.isTTY) return undefined;
  let drawnAt = performance.now();
  return (completedCount, totalCount) => {
    if (completedCount >= totalCount) process.stderr.write(CLEAR_LINE);
    if (completedCount >= totalCount || performance.now() - drawnAt < REDRAW_INTERVAL_MS) return;
    drawnAt = performance.now();
    const progressBar = "#"
      .repeat(Math.round((PROGRESS_BAR_WIDTH * completedCount) / totalCount))
      .padEnd(PROGRESS_BAR_WIDTH, "-");
    process.stderr.write(`${CLEAR_LINE}${label} [${progressBar}] ${Math.floor((100 * completedCount) / totalCount)}%`);
  };
}
