import { CommanderError } from "commander";
import { getOriginalError } from "../../platform/disposal.ts";
import { getErrorCode } from "../../platform/files.ts";
import { BeforehandError, EXIT } from "../../util/errors.ts";
import { printFailure } from "./output.ts";
import { program } from "./program.ts";
import { installProxySupport } from "./proxy.ts";

// A reader such as `head` may close the pipe early, which must not change the exit code.
process.stdout.on("error", (error) => {
  if (getErrorCode(error) !== "EPIPE") printFailure(error, false);
});
// An error on standard error cannot be reported, and would terminate the process if unhandled.
process.stderr.on("error", () => undefined);

installProxySupport();

program.parseAsync().catch((error: unknown) => {
  if (error instanceof CommanderError && error.exitCode === EXIT.ok) return;
  const failure = error instanceof CommanderError ? toUsageError(error) : getOriginalError(error);
  printFailure(failure, process.argv.includes("--json"));
});

function toUsageError({ code, message }: CommanderError): BeforehandError {
  const cause = code === "commander.help" ? "choose one of the commands above" : message.replace(/^error: /, "");
  return new BeforehandError("usage", cause);
}
