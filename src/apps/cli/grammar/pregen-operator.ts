import type { Command } from "commander";
import { createIntegerParser, parseNonEmpty } from "../flags.ts";
import { createLazyAction } from "./action.ts";
import { createDatabaseUrlOption, createDataOption, createKeysOption } from "./options.ts";
import { addApiCommand, addListCommand, parseCommaList, parseYesOrNo } from "./pregen-api-commands.ts";

const importHandlers = (): Promise<typeof import("../commands/pregen-setup.ts")> =>
  import("../commands/pregen-setup.ts");

export function addOperatorCommands(pregen: Command): void {
  pregen.commandsGroup("To operate a registry:");
  addSetupCommands(pregen);
  addPartyCommands(pregen);
  addAdminCommands(pregen);
}

function addSetupCommands(pregen: Command): void {
  const addKeysCommand = (usage: string, description: string, defaultDataDirectory?: string): Command =>
    pregen
      .command(usage)
      .description(description)
      .addOption(createDataOption(defaultDataDirectory))
      .addOption(createKeysOption());
  const stewardKeyOption = [
    "--steward-key-file <file>",
    "signs the directory (default: pregen/steward.jwk in --keys)",
    parseNonEmpty,
  ] as const;
  const addDatabaseCommand = (usage: string, description: string, defaultDataDirectory?: string): Command =>
    addKeysCommand(usage, description, defaultDataDirectory)
      .addOption(createDatabaseUrlOption())
      .option("--worker", "act on the Worker at --service, with that Worker's operator token");
  const addInitCommand = (usage: string, description: string, defaultDataDirectory?: string): Command =>
    addDatabaseCommand(usage, description, defaultDataDirectory).option(...stewardKeyOption);

  addInitCommand("init", "set up a registry on a log")
    .requiredOption("--prefix <letters>", "the four letters in its PG codes")
    .requiredOption("--url <url>", "the https URL at which providers reach it")
    .option("--name <name>", "its name in the directory (default: the prefix)", parseNonEmpty)
    .action(createLazyAction(async () => (await importHandlers()).initRegistry));
  // A log is bound to one registry permanently, so the sandbox must not default to the production data directory.
  addInitCommand("sandbox", "set up a registry with five test subjects", "sandbox").action(
    createLazyAction(async () => (await importHandlers()).initSandbox),
  );
  addKeysCommand("rotate-key", "list a new operator key in the directory, then sign with it")
    .option(...stewardKeyOption)
    .action(createLazyAction(async () => (await importHandlers()).rotateKey));
  addKeysCommand("rotate-master-key", "add a new master key, which the registry uses from its next start").action(
    createLazyAction(async () => (await importHandlers()).rotateMasterKey),
  );
  addDatabaseCommand("replace-keys", "recover from a lost master key, or a lost or stolen steward key")
    .option("--master", "create a new master key and operator key; managed subject keys stay lost")
    .option("--steward", "sign the directory with a new steward key")
    .option(...stewardKeyOption)
    .action(createLazyAction(async () => (await importHandlers()).replaceKeys));
  addDatabaseCommand("operator-token", "create another token for the operator, directly in the database")
    .option("--revoke-others", "revoke every other token of the operator")
    .action(createLazyAction(async () => (await importHandlers()).createOperatorToken));
}

function addPartyCommands(pregen: Command): void {
  const signingKeyOption = ["--signing-public-key-hex <hex|none>", "the key that must sign its receipts"] as const;
  const sandboxOption = ["--sandbox", "the credential reaches test subjects only"] as const;

  const provider = pregen.command("provider").description("manage providers");
  addApiCommand(provider, "add <provider_id>", "POST /v1/admin/providers", "admit a provider, and show its token once")
    .option("--name <name>")
    .option(...signingKeyOption)
    .option(...sandboxOption);
  addApiCommand(provider, "set <id>", "PATCH /v1/admin/providers/:id", "change a provider")
    .option("--name <name>")
    .option(...signingKeyOption);
  addListCommand(provider, "list", "/v1/admin/providers", "show the providers");

  const account = pregen.command("account").description("manage rights-holders and licensees");
  addApiCommand(account, "add <account_id>", "POST /v1/admin/accounts", "open an account, and show its token once")
    .option("--name <name>")
    .option("--verified", "its identity has been checked");
  addApiCommand(account, "set <id>", "PATCH /v1/admin/accounts/:id", "change an account")
    .option("--name <name>")
    .option("--verified <yes|no>", "whether its identity has been checked", parseYesOrNo)
    .option("--members <id:role,...>", "an organization's members, each an owner, admin or creator", parseMembers);
  addListCommand(account, "list", "/v1/admin/accounts", "show the accounts");

  const credential = pregen
    .command("credential")
    .description("manage the tokens of provider:ID, account:ID or operator");
  addApiCommand(credential, "issue <holder>", "POST /v1/admin/credentials", "create a token, and show it once").option(
    ...sandboxOption,
  );
  addListCommand(credential, "list <holder>", "/v1/admin/credentials/:holder", "show a holder's credentials");
  addApiCommand(credential, "revoke <id>", "DELETE /v1/admin/credentials/:id", "revoke a credential");
}

function addAdminCommands(pregen: Command): void {
  addApiCommand(
    pregen,
    "standing <subject>",
    "PATCH /v1/admin/subjects/:subject",
    "set a subject's status and authority",
  )
    .option("--status <status>", "active, pending, paused, disputed or withdrawn")
    .option("--authority <level>", "self, agency_asserted, consented or verified")
    .option("--restriction <state|none>", "suspended, disputed, revoked or archived")
    .option("--minor <yes|no>", "apply the protections for minors", parseYesOrNo)
    .option("--high-risk <yes|no>", "require proven authority for commercial use", parseYesOrNo)
    .option("--reference-only <yes|no>", "keep it on record, with no licenses", parseYesOrNo)
    .option("--approve-aliases <name,...>", "publish these held aliases, and decline the others", parseCommaList);
  addListCommand(pregen, "pending", "/v1/admin/subject-reviews", "show the subjects and aliases that wait for review");
  addApiCommand(
    pregen,
    "transfer <subject> <owner>",
    "POST /v1/admin/subjects/:subject/transfer",
    "transfer a subject to another account, and revoke its licenses",
  );
  addApiCommand(pregen, "policy", "PATCH /v1/admin/policy", "show or change the registry's policy")
    .option("--opt-out-cooling-seconds <n>", "the delay before an opt-out takes effect", createIntegerParser(0))
    .option("--review-registrations <yes|no>", "new subjects are pending", parseYesOrNo)
    .option("--review-high-risk <yes|no>", "hold commercial use of high-risk subjects", parseYesOrNo)
    .option("--require-user-binding <yes|no>", "a bound license needs the end user named", parseYesOrNo)
    .option(
      "--provider-rate-limit <n>",
      "decisions and reports per second for each provider; 0 is no limit",
      createIntegerParser(0),
    )
    .option(
      "--extra-categories <term,...>",
      "categories that licenses may deny, beyond the built-in ones",
      parseCommaList,
    )
    .option("--extra-channels <term,...>", "additional channels", parseCommaList)
    .option("--extra-obligations <term,...>", "additional obligations", parseCommaList)
    .option("--extra-rights <term,...>", "additional rights", parseCommaList)
    .option("--extra-territories <term,...>", "territories beyond the ISO 3166-1 country codes", parseCommaList);

  const directory = pregen.command("directory").description("the signed directory that lists this registry");
  addApiCommand(directory, "show", "GET /.well-known/pg-registries.json", "print the directory", "signed");
  addApiCommand(
    directory,
    "publish <file>",
    "PUT /v1/admin/directory",
    "replace the directory with a newer one",
    "uploadFile",
  );
  addApiCommand(
    directory,
    "announce-key",
    "POST /v1/admin/keys",
    "create the next operator key, for a steward to list",
  );
  addApiCommand(
    directory,
    "activate-key <id>",
    "POST /v1/admin/keys/:id/activate",
    "sign with an announced key, once it is listed",
  );

  addListCommand(pregen, "events", "/v1/admin/events", "show the audit events", "listEvents");
  addApiCommand(
    pregen,
    "check-chain",
    "GET /v1/audit/verify-chain",
    "have the registry check its audit chain",
    "checkChain",
  );
}

function parseMembers(text: string): object[] {
  return parseCommaList(text).map((member) => {
    const [account_id, role] = member.split(":");
    return { account_id, role };
  });
}
