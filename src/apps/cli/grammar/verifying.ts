import { type Command, Option } from "commander";
import { parseFiniteOption, parseNonEmpty } from "../flags.ts";
import { createLazyAction } from "./action.ts";

export function addVerifyingCommands(program: Command): void {
  program.commandsGroup("To verify:");
  addEvidenceOptions(program.command("verify <file>"))
    .description("check a manifest, another registered file, a Transparent Statement or a bundle")
    .option("--online", "fail if the claim's current history cannot be fetched")
    .addOption(new Option("--offline", "do not fetch the history or use the network").conflicts("online"))
    .option("--no-related", "do not look for the issuer's other claims")
    .option("--dataset <path>", "compare this file or directory with the manifest's dataset hash", parseNonEmpty)
    .option("--observed <number>", "compare this value with the threshold", parseFiniteOption)
    .option(
      "--results <path>",
      "read the value from Inspect AI, lm-evaluation-harness or promptfoo results",
      parseNonEmpty,
    )
    .option("--select <name>", "choose among several values in the results", parseNonEmpty)
    .action(createLazyAction(async () => (await import("../commands/verify.ts")).runVerify));

  program
    .command("history [file]")
    .description("show a claim's revisions, or all of an issuer's claims")
    .option("--iss <iss>", "the issuer (default: --issuer)", parseNonEmpty)
    .option("--sub <claim-id>", "one of its claims", parseNonEmpty)
    .option("--assume-sequencing", "compare links with log order, even if the statements do not claim it")
    .option("--no-related", "do not look for the issuer's other claims")
    .action(createLazyAction(async () => (await import("../commands/history.ts")).runHistory));

  addEvidenceOptions(program.command("bundle <file>"))
    .description("write everything that an auditor needs into one file")
    .option("--out <file>", "where to write it (default: FILE.bundle)", parseNonEmpty)
    .option("--reveal", "include the claim's sealed manifests")
    .option("--related", "include the issuer's whole history, so that its other claims can be checked (default)")
    .option("--no-related", "omit that history")
    .action(createLazyAction(async () => (await import("../commands/bundle.ts")).runBundle));

  program
    .command("inspect <file>")
    .description("decode a COSE message or a bundle")
    .action(createLazyAction(async () => (await import("../commands/inspect.ts")).runInspect));
}

function addEvidenceOptions(command: Command): Command {
  return command
    .option("--evidence <file>", "a Transparent Statement or a bundle (default: FILE.scitt)", parseNonEmpty)
    .addOption(new Option("--mode <mode>", "the mode of a bare statement").choices(["full", "hash-only"]))
    .option("--assume-sequencing", "compare links with log order, even if the statements do not claim it");
}
