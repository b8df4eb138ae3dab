// Options that several commands share.

import type { Command, Option } from "commander";
import { createEnvOption, parseNonEmpty } from "../flags.ts";

export function createDataOption(defaultDirectory = "data"): Option {
  return createEnvOption("--data <dir>", "the log's data directory").default(defaultDirectory).argParser(parseNonEmpty);
}

export function createDatabaseUrlOption(): Option {
  return createEnvOption(
    "--database-url <url>",
    "store the log in this PostgreSQL database instead of SQLite",
  ).argParser(parseNonEmpty);
}

export function createKeysOption(): Option {
  return createEnvOption("--keys <dir>", "the service's keys directory (default: keys in --data)").argParser(
    parseNonEmpty,
  );
}

export function createHeadsOption(): Option {
  return createEnvOption(
    "--heads <dir>",
    "where the log's newest head is recorded, outside --data (default: heads in BEFOREHAND_HOME)",
  ).argParser(parseNonEmpty);
}

export function createLogLevelOption(): Option {
  return createEnvOption("--log-level <level>", "the minimum level to log")
    .choices(["debug", "info", "error", "silent"])
    .default("info");
}

/** Adds to `parent` a command that opens a log's database. */
export function addLogCommand(parent: Command, usage: string, description: string): Command {
  return parent
    .command(usage)
    .description(description)
    .addOption(createDataOption())
    .addOption(createDatabaseUrlOption());
}
