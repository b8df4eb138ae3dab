import { type Command, Option } from "commander";
import { parseNonEmpty } from "../flags.ts";
import { createLazyAction } from "./action.ts";
import { addTrustWitnessCommands } from "./witness.ts";

export function addSetupCommands(program: Command): void {
  program.commandsGroup("To set up:");
  program
    .command("demo")
    .description("run an end-to-end example on a temporary log")
    .action(createLazyAction(async () => (await import("../commands/demo.ts")).runDemo));

  program
    .command("keygen")
    .description("generate a signing key")
    .addOption(
      new Option("--alg <name>", "the algorithm")
        .choices(["EdDSA", "ES256", "ES384", "ES512", "PS256", "Ed448"])
        .default("EdDSA"),
    )
    .option("--out <file>", "where to write it (default: the default key)", parseNonEmpty)
    .hook("preAction", (keygen) => {
      if (program.getOptionValueSource("key") === "cli")
        keygen.error("keygen reads no key; specify the new key's path with --out");
    })
    .action(createLazyAction(async () => (await import("../commands/keygen.ts")).runKeygen));

  const trust = program.command("trust").description("manage the services whose receipts you trust");
  // BEFOREHAND_ISSUER identifies the user. If it applied here, a service's key would be trusted as that issuer's key.
  trust.hook("preAction", () => {
    if (program.getOptionValueSource("issuer") === "env") program.setOptionValue("issuer", undefined);
  });
  trust
    .command("add [url-or-file]")
    .description(
      "trust a service, by its URL, a file of its keys, or --fingerprint alone; with --issuer, an issuer's key",
    )
    .addOption(new Option("--leaf <kind>", "its log's leaves are statements, not their hashes").choices(["statement"]))
    .action(createLazyAction(async () => (await import("../commands/trust.ts")).runTrustAdd));
  trust
    .command("list")
    .description("show the trusted services and issuers")
    .action(createLazyAction(async () => (await import("../commands/trust.ts")).runTrustList));
  trust
    .command("remove [url-or-fingerprint]")
    .description("stop trusting a service, or with --issuer an issuer's keys")
    .action(createLazyAction(async () => (await import("../commands/trust.ts")).runTrustRemove));
  addTrustWitnessCommands(trust);
}
