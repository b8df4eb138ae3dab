import { type Command, Option } from "commander";
import { parseNonEmpty } from "../flags.ts";
import { createLazyAction } from "./action.ts";
import { addLogCommand, createHeadsOption, createKeysOption } from "./options.ts";

const importHandlers = (): Promise<typeof import("../commands/backup.ts")> => import("../commands/backup.ts");

export function addBackupCommands(program: Command): void {
  program.commandsGroup("To run a service:");
  addLogCommand(
    program,
    "backup <directory>",
    "copy a log and its encrypted keys, while it is served, into a new directory",
  )
    .addOption(createKeysOption())
    .option("--new-recovery-secret", "encrypt the keys of this and later backups with a new secret")
    .action(createLazyAction(async () => (await importHandlers()).runBackup));
  addLogCommand(
    program,
    "restore [backup]",
    "copy a backup into an empty store, or use the store itself as the backup, and prepare it for serving",
  )
    .option("--mirror <dir>", "catch up from this mirror", parseNonEmpty)
    .option("--accept-loss", "discard the entries acknowledged after the backup, which forks the log")
    .option(
      "--recovery-secret-file <file>",
      "the file with the secret that decrypts the backup's keys; or set BEFOREHAND_RECOVERY_SECRET",
      parseNonEmpty,
    )
    .addOption(createKeysOption())
    .addOption(createHeadsOption())
    .action(createLazyAction(async () => (await importHandlers()).runRestore));
  addLogCommand(program, "move", "move a stopped log between --data and --database-url")
    .addOption(new Option("--to <store>", "the destination").choices(["postgres", "sqlite"]).makeOptionMandatory())
    .action(createLazyAction(async () => (await importHandlers()).runMove));
}
