import { type Command, InvalidArgumentError } from "commander";
import { collectValues, parseNonEmpty } from "../flags.ts";
import { createLazyAction } from "./action.ts";
import { addHolderCommands } from "./pregen-holder.ts";
import { addOperatorCommands } from "./pregen-operator.ts";

export function addPregenCommands(program: Command): void {
  program.commandsGroup("For permission to generate:");
  const pregen = program.command("pregen").description("PRE-GEN v5: decisions, licenses and their evidence");

  const parseSingleValue = rejectRepeats(parseNonEmpty);
  pregen.commandsGroup("To verify:");
  pregen
    .command("verify <file>")
    .description("check a decision, evidence bundle or other signed object, offline")
    .option("--operator-key <hex>", "pin a registry's public key; may be repeated", collectValues)
    .option("--directory <file>", "a signed directory of registries (default: the last one accepted)", parseSingleValue)
    .option(
      "--steward-key <hex>",
      "the key that signs an unlisted registry's directory; then its successor",
      collectValues,
    )
    .option(
      "--key-set <file>",
      "the registry's /keys, for the keys that the directory lists by fingerprint",
      parseSingleValue,
    )
    .option("--subject-key <hex>", "the key that must have signed the license", parseSingleValue)
    .option("--provider-key <hex>", "the key that must have signed the receipt", parseSingleValue)
    .option(
      "--request <file>",
      "the request that the decision must respond to, with provider_id and licensee_id",
      parseSingleValue,
    )
    .option(
      "--at <time>",
      "when the decision must be current, in RFC 3339 or Unix seconds (default for a standalone decision: now)",
      rejectRepeats(parseInstant),
    )
    .option("--anchored", "require that a trusted log shows when the decision was recorded")
    .option("--self-custody", "require that the allow rests on the subject's own act")
    .action(createLazyAction(async () => (await import("../commands/pregen-verify.ts")).runPregenVerify));
  pregen
    .command("adapter")
    .description("run one case of the standard's Level 1 runner, from standard input")
    .action(createLazyAction(async () => (await import("../commands/pregen-adapter.ts")).runPregenAdapter));
  addOperatorCommands(pregen);
  addHolderCommands(pregen);
}

/** Parses RFC 3339 or Unix seconds, and returns epoch milliseconds. */
function parseInstant(text: string): number {
  if (/^\d{1,12}$/.test(text)) return 1000 * Number(text);
  try {
    return Temporal.Instant.from(text).epochMilliseconds;
  } catch {
    throw new InvalidArgumentError("Expected a valid date and time such as 2027-01-04T10:22:32Z, or Unix seconds.");
  }
}

/** Wraps an option's parser. Commander would keep the last of several values, and so drop a requirement. */
function rejectRepeats<T>(parse: (text: string) => T): (text: string, previous: T | undefined) => T {
  return (text, previous) => {
    if (previous !== undefined) throw new InvalidArgumentError("This option can be given only once.");
    return parse(text);
  };
}
