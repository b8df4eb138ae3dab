import { type Command, InvalidArgumentError, Option } from "commander";
import { HASHES } from "../../../core/cose/labels.ts";
import { ALGORITHMS } from "../../../core/crypto/algorithms.ts";
import { collectValues, createIntegerParser, parseNonEmpty, parseUnsignedBigInt } from "../flags.ts";
import { createLazyAction } from "./action.ts";

export function addIssuingCommands(program: Command): void {
  program
    .commandsGroup("To register criteria:")
    .command("init <file>")
    .description("write a new claim's manifest")
    .showHelpAfterError(
      "Usage: beforehand init FILE --metric accuracy --comparator '>=' --threshold 0.85 --dataset PATH",
    )
    .requiredOption("--metric <name>", "such as accuracy")
    .requiredOption("--comparator <op>", "'>=', '>', '==', '<=' or '<', in quotes", parseComparator)
    .requiredOption("--threshold <number>", "the value that the metric is compared with")
    .requiredOption("--dataset <path>", "the file or directory to hash", parseNonEmpty)
    .option("--dataset-id <name>", "the dataset's name (default: its file name)")
    .option("--seed <n>", "the seed that the run must use (default: none)", parseUnsignedBigInt)
    .option("--model <id>", "the model that the run must evaluate, such as openai/gpt-5", parseNonEmpty)
    .option(
      "--samples <n>",
      "how many dataset items the run must evaluate (default: the rows of a .jsonl or .csv)",
      createIntegerParser(1),
    )
    .option("--no-samples", "do not fix the number of items")
    .option(
      "--metric-arg <key=value>",
      "a selector or other metric_args entry, such as inspect_task=gsm8k; repeatable",
      collectValues,
    )
    .option("--notes <text>", "one line of free text", parseNonEmpty)
    .option("--producer <name>", "the producer's name, which is not verified (default: your issuer name)")
    .action(createLazyAction(async () => (await import("../commands/init.ts")).runInit));

  program
    .command("hash <file>")
    .description("check a manifest, and print its digest")
    .option("--canonical", "print the canonical bytes instead")
    .action(createLazyAction(async () => (await import("../commands/hash.ts")).runHash));

  program
    .command("seal <file>")
    .description("add a random salt to a manifest, so that only its digest is ever registered")
    .addOption(createTrackOption())
    .action(createLazyAction(async () => (await import("../commands/seal.ts")).runSeal));

  addArtifactOptions(addFormOptions(program.command("register <file>")))
    .addOption(createRevealAllOption())
    .description("sign and register a manifest or another file, and write FILE.scitt")
    .action(createLazyAction(async () => (await import("../commands/register.ts")).runRegister));

  addFormOptions(program.command("amend <file>"))
    .description("link, date and register an edited manifest")
    .addOption(createRevealAllOption())
    .addOption(
      new Option("--prepare", "only write the link, date and salt into the file, for CI to register").conflicts([
        "alg",
        "bare",
        "revealAll",
      ]),
    )
    .action(createLazyAction(async () => (await import("../commands/register.ts")).runAmend));

  addArtifactOptions(addFormOptions(program.command("sign <file>")))
    .description("sign a manifest or another file offline, for a platform to submit")
    .option("--out <file>", "where to write the statement (default: FILE.cose)", parseNonEmpty)
    .action(createLazyAction(async () => (await import("../commands/register.ts")).runSign));

  program
    .command("submit <files...>")
    .description("register signed statements, or directories of them, and write X.scitt for each X.cose")
    .option("--reveal", "also submit statements that would publish a sealed claim")
    .addOption(
      new Option("--allow-did-key", "also submit statements that an enrolled key signed as its did:key").conflicts(
        "dryRun",
      ),
    )
    .option("--dry-run", "show what would become public, and send nothing")
    .action(createLazyAction(async () => (await import("../commands/submit.ts")).runSubmit));
}

/** Rejects an option name as `text`: a shell treats an unquoted `>=` as a redirection, leaving the next option. */
function parseComparator(text: string): string {
  if (text.startsWith("--"))
    throw new InvalidArgumentError("Put the comparator in quotes, or the shell treats it as a redirection.");
  return text;
}

function createTrackOption(): Option {
  return new Option("--track", "let Git track the sealed manifest, because the repository is private");
}

function createRevealAllOption(): Option {
  return new Option("--reveal-all", "publish the manifest and every other sealed revision").conflicts("hashOnly");
}

function addFormOptions(command: Command): Command {
  return command
    .option("--hash-only", "seal the file, and register only its digest")
    .option("--no-salt", "with --hash-only, add no salt, because the digest is already published")
    .addOption(createTrackOption())
    .option("--reveal", "publish the manifest, even if the claim is sealed")
    .option("--bare", "write exactly the draft's form, without this project's extensions")
    .addOption(
      new Option("--alg <name>", "the algorithm (default: determined by the key type)").choices(
        ALGORITHMS.map(({ name }) => name),
      ),
    )
    .option("--dry-run", "show what would become public; sign, send and write nothing");
}

function addArtifactOptions(command: Command): Command {
  return command
    .optionsGroup("For a file that is not a manifest:")
    .option("--content-type <type>", "its media type", parseNonEmpty)
    .option("--sub <subject>", "the subject of its statement", parseNonEmpty)
    .addOption(
      new Option("--hash-envelope [hash]", "sign only its digest (default: sha256)").choices(
        HASHES.map(({ name }) => name),
      ),
    )
    .option("--location <url>", "with --hash-envelope, where the file can be retrieved", parseNonEmpty)
    .optionsGroup("Options:");
}
