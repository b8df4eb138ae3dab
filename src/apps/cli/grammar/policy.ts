import { Argument, type Command, Option } from "commander";
import { KEY_PURPOSES } from "../../../core/scitt/service-key.ts";
import { createEnvOption, createIntegerParser, parseNonEmpty } from "../flags.ts";
import { createLazyAction } from "./action.ts";
import { addLogCommand, createHeadsOption, createKeysOption } from "./options.ts";

const importHandlers = (): Promise<typeof import("../commands/policy.ts")> => import("../commands/policy.ts");

export function addPolicyCommands(program: Command): void {
  const policy = program.command("policy").description("read or change who may register what");
  const addKeysOption = (command: Command): Command =>
    command.addOption(
      createEnvOption(
        "--keys <dir>",
        "the service's keys directory; --key selects a root key stored elsewhere",
      ).default("data/keys"),
    );
  const addSigningCommand = (usage: string, description: string): Command =>
    policy
      .command(usage)
      .description(description)
      .option("--out <file>", "only sign the change, to submit later", parseNonEmpty)
      .option(
        "--valid-for <hours>",
        "how long the signed change remains valid (default: 1)",
        createIntegerParser(1, 8760),
      );
  const addChangeCommand = (usage: string, description: string): Command =>
    addKeysOption(addSigningCommand(usage, description));

  policy
    .command("show")
    .description("show the policy in force, or with --issuer what concerns one issuer")
    .action(createLazyAction(async () => (await import("../commands/policy-show.ts")).runPolicyShow));
  policy
    .command("history")
    .description("list the policy's changes")
    .action(createLazyAction(async () => (await import("../commands/policy-show.ts")).runPolicyHistory));
  addKeysOption(policy.command("init"))
    .description("create a new service's keys and entry 0, with a root key that is not stored on the server")
    .action(createLazyAction(async () => (await importHandlers()).runPolicyInit));
  addKeysOption(policy.command("export-keys"))
    .description("print the service's private keys and entry 0, without the root key, as a Worker's secret")
    .option("--no-genesis", "omit entry 0, so that the secret cannot reinitialize the log")
    .action(createLazyAction(async () => (await import("../commands/policy-export-keys.ts")).runExportKeys));

  addChangeCommand("admit <kinds...>", "admit content types, '*' for all, or a profile").action(
    createLazyAction(async () => (await importHandlers()).runPolicyAdmit),
  );
  addChangeCommand("refuse <kinds...>", "stop admitting content types or a profile").action(
    createLazyAction(async () => (await importHandlers()).runPolicyReject),
  );
  addChangeCommand("did-key", "allow or disallow registration under any did:key")
    .addArgument(new Argument("<state>").choices(["on", "off"]))
    .action(createLazyAction(async () => (await importHandlers()).runPolicyDidKey));

  addChangeCommand("enrol <iss> <public-key>", "enroll a named issuer, or add a key to one")
    .alias("add-key")
    .option("--kid <text>", "the kid that its statements carry (default: the key's thumbprint)", parseNonEmpty)
    .action(createLazyAction(async () => (await importHandlers()).runPolicyEnrol));
  addChangeCommand(
    "retire-key <iss> [key]",
    "reject new statements under an issuer's key, specified by thumbprint or file",
  )
    .option("--all", "every key of the issuer")
    .action(createLazyAction(async () => (await importHandlers()).runRetireKey));
  addChangeCommand("compromise-key <iss> [key]", "retire an issuer's key, and mark it compromised for verifiers")
    .option("--all", "every key of the issuer")
    .requiredOption("--since <index>", "the first entry that may be forged; 0 if unknown", createIntegerParser(0))
    .action(createLazyAction(async () => (await importHandlers()).runCompromiseKey));
  addSigningCommand("rotate-key <new-private-key>", "as an enrolled issuer, rotate from --key to a new key").action(
    createLazyAction(async () => (await importHandlers()).runRotateKey),
  );

  addChangeCommand("add-anchor <certificate> <names...>", "trust an X.509 CA for these issuers").action(
    createLazyAction(async () => (await importHandlers()).runAddAnchor),
  );
  addChangeCommand("remove-anchor <certificate>", "stop trusting an X.509 CA, specified by SHA-256 or file").action(
    createLazyAction(async () => (await importHandlers()).runRemoveAnchor),
  );

  addChangeCommand("rotate-service-key [public-key]", "rotate to a key in the keys directory (default: generate one)")
    .addOption(new Option("--purpose <name>", "the key to rotate").choices(KEY_PURPOSES).default("receipt"))
    .action(createLazyAction(async () => (await importHandlers()).runRotateServiceKey));
  addChangeCommand(
    "compromise-service-key <key>",
    "invalidate everything that a retired service key has signed",
  ).action(createLazyAction(async () => (await importHandlers()).runCompromiseServiceKey));
  const purposes = [...KEY_PURPOSES, "all"];
  addLogCommand(policy, "replace-service-keys", "replace lost or stolen service keys while the service is stopped")
    .addOption(new Option("--lost <purposes...>", "replace these keys; their signatures stay valid").choices(purposes))
    .addOption(new Option("--stolen <purposes...>", "replace these keys, and mark them compromised").choices(purposes))
    .addOption(createKeysOption())
    .addOption(createHeadsOption())
    .option("--confirm-clock", "sign even if the clock is behind the last commit or far ahead of it")
    .option("--worker", "the log is in the Worker at --service; needs the operator's token and --out")
    .option("--out <file>", "with --worker, where to write the signed changes", parseNonEmpty)
    .action(createLazyAction(async () => (await import("../commands/policy-replace-keys.ts")).runReplaceServiceKeys));
  addChangeCommand(
    "rotate-root-key <new-private-key>",
    "hand over to a new root key; the fingerprint does not change",
  ).action(createLazyAction(async () => (await importHandlers()).runRotateRootKey));
}
