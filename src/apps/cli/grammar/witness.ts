import type { Command } from "commander";
import { collectValues, createIntegerParser, parseNonEmpty } from "../flags.ts";
import { createLazyAction } from "./action.ts";
import { createLogLevelOption } from "./options.ts";
import { parseHeaderName, parseRateLimit } from "./service.ts";

export function addWitnessCommands(program: Command): void {
  program.commandsGroup("To witness a log:");
  program
    .command("checkpoint")
    .description("show a service's checkpoint, and the verifier key that a witness needs")
    .option("--vkey", "print the verifier key alone")
    .action(createLazyAction(async () => (await import("../commands/checkpoint.ts")).runCheckpoint));

  program
    .command("witness")
    .description("cosign the checkpoints of logs, provided that they stay append-only")
    .requiredOption("--data <dir>", "the directory for its key and cosigned checkpoints", parseNonEmpty)
    .requiredOption("--log <vkey...>", "the verifier key of each log to follow", collectValues)
    .option("--port <n>", "the port to listen on; 0 selects a free port", createIntegerParser(0, 65_535), 8081)
    .option("--host <address>", "the address to listen on", parseNonEmpty, "127.0.0.1")
    .option("--rate-limit <n|off>", "requests per second for each client (default: 50)", parseRateLimit)
    .option("--client-address-header <name>", "the header in which a proxy sends the client's address", parseHeaderName)
    .option("--tls-cert <file>", "serve HTTPS with this PEM certificate chain", parseNonEmpty)
    .option("--tls-key <file>", "the PEM private key for --tls-cert", parseNonEmpty)
    .option("--insecure-http", "allow plain HTTP on a --host that is not loopback")
    .addOption(createLogLevelOption())
    .action(createLazyAction(async () => (await import("../commands/witness.ts")).runWitness));
}

export function addTrustWitnessCommands(trust: Command): void {
  const witness = trust.command("witness").description("manage the witnesses whose cosignatures you trust");
  witness
    .command("add <vkey>")
    .description("trust a witness")
    .action(createLazyAction(async () => (await import("../commands/trust-witness.ts")).runWitnessAdd));
  witness
    .command("require")
    .argument("<k>", "the number of cosignatures required", createIntegerParser(0))
    .description("set the witness quorum for all services, or for the service with --fingerprint")
    .action(createLazyAction(async () => (await import("../commands/trust-witness.ts")).runWitnessRequire));
  witness
    .command("list")
    .description("show the trusted witnesses, and how many are required")
    .action(createLazyAction(async () => (await import("../commands/trust-witness.ts")).runWitnessList));
  witness
    .command("remove <vkey-or-name>")
    .description("stop trusting a witness")
    .action(createLazyAction(async () => (await import("../commands/trust-witness.ts")).runWitnessRemove));
}
