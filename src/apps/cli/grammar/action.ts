import type { Command } from "commander";
import { printReport, type Report } from "../output.ts";

/** A command handler takes the positional arguments, then the options. Commander validates them, but cannot type them. */
type Handler = (...inputs: never[]) => Promise<Report | undefined>;

/** Creates an action that imports its handler only when it runs, so that start-up loads no other command's code. */
export function createLazyAction(load: () => Promise<Handler>): (this: Command) => Promise<void> {
  return async function (this: Command) {
    const flags = this.optsWithGlobals();
    const report = await (await load())(...([...this.processedArgs, flags] as never[]));
    if (report) printReport(report, flags.json === true);
  };
}
