// The options that every command accepts, and which commands read them.

import type { Command } from "commander";
import { createEnvOption, parseNonEmpty } from "../flags.ts";
import { printDiagnostic } from "../output.ts";

const OPTION_DESCRIPTIONS = {
  "--service <url>": "the Transparency Service (default: http://127.0.0.1:8080)",
  "--key <file>": "your private key, as a JWK or PEM; the variable may contain the key itself",
  "--trust <file>": "the file that lists the services that you trust",
  "--fingerprint <hex>": "the fingerprint that the service must have",
  "--issuer <iss>": "the name to sign as, or that must have signed",
  "--x5chain <file>": "your X.509 certificates as PEM, leaf first",
  "--token-file <file>": "the file with your token for --service; or set BEFOREHAND_TOKEN",
};

const HTTP_OPTIONS = ["service", "tokenFile"];
const TRUST_OPTIONS = ["trust", "fingerprint"];
const SIGNING_OPTIONS = ["key", "issuer", "x5chain"];
const ALL_OPTIONS = [...HTTP_OPTIONS, ...TRUST_OPTIONS, ...SIGNING_OPTIONS];

/** The options that each command reads. An unlisted subcommand inherits its parent's; other unlisted commands read none. */
const OPTIONS_READ: Readonly<Record<string, readonly string[]>> = {
  init: ["key", "issuer"],
  register: ALL_OPTIONS,
  amend: ALL_OPTIONS,
  sign: [...TRUST_OPTIONS, ...SIGNING_OPTIONS],
  submit: [...HTTP_OPTIONS, ...TRUST_OPTIONS],
  verify: [...HTTP_OPTIONS, ...TRUST_OPTIONS, "issuer"],
  history: [...HTTP_OPTIONS, ...TRUST_OPTIONS, "issuer", "key"],
  bundle: [...HTTP_OPTIONS, ...TRUST_OPTIONS, "issuer"],
  inspect: TRUST_OPTIONS,
  audit: [...HTTP_OPTIONS, ...TRUST_OPTIONS],
  watch: [...HTTP_OPTIONS, ...TRUST_OPTIONS],
  "check-fork": TRUST_OPTIONS,
  checkpoint: [...HTTP_OPTIONS, ...TRUST_OPTIONS],
  trust: ["trust"],
  "trust add": [...HTTP_OPTIONS, ...TRUST_OPTIONS, "issuer"],
  "trust remove": ["trust", "issuer"],
  "trust witness require": TRUST_OPTIONS,
  policy: [...HTTP_OPTIONS, ...TRUST_OPTIONS, "key"],
  "policy show": [...HTTP_OPTIONS, ...TRUST_OPTIONS, "issuer"],
  "policy history": [...HTTP_OPTIONS, ...TRUST_OPTIONS, "issuer"],
  "policy init": ["key"],
  "policy export-keys": [],
  "policy rotate-key": ALL_OPTIONS,
  pregen: [...HTTP_OPTIONS, "key"],
  "pregen verify": TRUST_OPTIONS,
  "pregen adapter": [],
};

/** Options that state a requirement. Ignoring one is an error, since proceeding would imply that it was met. */
const REQUIREMENT_OPTIONS = ["fingerprint", "issuer"];

export function addCommonOptions(program: Command): void {
  for (const [flags, description] of Object.entries(OPTION_DESCRIPTIONS)) {
    program.addOption(createEnvOption(flags, description).argParser(parseNonEmpty));
  }
  program.option("--json", "print the result as JSON").hook("preAction", reportUnreadOptions);
}

/** Reports each common option that was typed but that `command` does not read. Environment variables are exempt. */
function reportUnreadOptions(program: Command, command: Command): void {
  const names = getCommandPath(command);
  const optionsRead = names.map((_, i) => OPTIONS_READ[names.slice(0, i + 1).join(" ")]).findLast(Boolean) ?? [];
  const usesService = optionsRead.includes("service") || optionsRead.includes("trust");
  for (const option of program.options) {
    const name = option.attributeName();
    if (!ALL_OPTIONS.includes(name) || optionsRead.includes(name) || program.getOptionValueSource(name) !== "cli")
      continue;
    const message = `${option.long} has no effect on \`beforehand ${names.join(" ")}\``;
    if (usesService && REQUIREMENT_OPTIONS.includes(name)) command.error(`${message}; omit it`);
    printDiagnostic(`warning: ${message}`);
  }
}

function getCommandPath(command: Command): string[] {
  return command.parent ? [...getCommandPath(command.parent), command.name()] : [];
}
