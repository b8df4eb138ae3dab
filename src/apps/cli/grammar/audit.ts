import { type Command, Option } from "commander";
import { createIntegerParser, parseNonEmpty } from "../flags.ts";
import { createLazyAction } from "./action.ts";

export function addAuditCommands(program: Command): void {
  program.commandsGroup("To check a log:");
  program
    .command("audit")
    .argument("[url|dir]", "a service, its data directory, or a mirror", parseNonEmpty)
    .description("replay a log from entry 0, and verify every entry")
    .option(
      "--database-url <url>",
      "audit this PostgreSQL database (default, with no argument: BEFOREHAND_DATABASE_URL)",
      parseNonEmpty,
    )
    .option("--state <dir>", "save progress in this directory, and resume from it", parseNonEmpty)
    .addOption(
      new Option("--mirror <dir>", "like --state, and also save a copy of the log for offline audits")
        .argParser(parseNonEmpty)
        .conflicts("state"),
    )
    .option(
      "--excuse-time <entry>",
      "accept that the epoch at this entry is dated too late; repeatable",
      (text, previous: number[] = []) => [...previous, createIntegerParser(0)(text)],
    )
    .option(
      "--excuse-roots <entry>",
      "accept that a restore lost the registry's events up to this entry",
      createIntegerParser(1),
    )
    .action(createLazyAction(async () => (await import("../commands/audit.ts")).runAudit));

  program
    .command("watch")
    .argument("<url>", "a service", parseNonEmpty)
    .description("monitor a log, and save evidence if it forks or rolls back")
    .option("--start", "begin a new watch, from the log's current head")
    .option("--iss <iss>", "report this issuer's new entries", parseNonEmpty)
    .option("--once", "poll once, and exit")
    .option("--interval <seconds>", "the polling interval", createIntegerParser(1, 86_400), 10)
    .option("--state <dir>", "where the last head is saved (default: in your configuration directory)", parseNonEmpty)
    .action(createLazyAction(async () => (await import("../commands/watch.ts")).runWatch));

  program
    .command("check-fork <file>")
    .description("check the evidence that a watch saved, offline")
    .action(createLazyAction(async () => (await import("../commands/watch.ts")).runCheckFork));
}
