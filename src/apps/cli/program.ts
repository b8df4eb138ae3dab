import { Command } from "commander";
import { addAuditCommands } from "./grammar/audit.ts";
import { addBackupCommands } from "./grammar/backup.ts";
import { addCommonOptions } from "./grammar/common-options.ts";
import { addIssuingCommands } from "./grammar/issuing.ts";
import { addPolicyCommands } from "./grammar/policy.ts";
import { addPregenCommands } from "./grammar/pregen.ts";
import { addServiceCommands } from "./grammar/service.ts";
import { addSetupCommands } from "./grammar/setup.ts";
import { addVerifyingCommands } from "./grammar/verifying.ts";
import { addWitnessCommands } from "./grammar/witness.ts";

/** Substituted at build time. */
declare const VERSION: string;

const EXIT_CODES_HELP = `
Exit codes:
  0   verified, and passed if there is an observation
  10  verified, and the observation does not meet the threshold
  3   the evidence is invalid, or cannot be checked
  11  the evidence is valid, but there is a finding
  2   invalid usage, or an invalid manifest
  1   any other error, including an outage`;

export const program: Command = new Command("beforehand")
  .description("Prove that evaluation criteria were settled beforehand.")
  .version(VERSION)
  .exitOverride()
  .configureOutput({ outputError: () => undefined })
  .configureHelp({ showGlobalOptions: true })
  .addHelpText("after", EXIT_CODES_HELP);

addCommonOptions(program);
addIssuingCommands(program);
addVerifyingCommands(program);
addSetupCommands(program);
addServiceCommands(program);
addPolicyCommands(program);
addAuditCommands(program);
addBackupCommands(program);
addWitnessCommands(program);
addPregenCommands(program);
