import { type Command, InvalidArgumentError } from "commander";
import { collectValues, createEnvOption, createIntegerParser, parseNonEmpty } from "../flags.ts";
import { createLazyAction } from "./action.ts";
import { addLogCommand, createHeadsOption, createKeysOption, createLogLevelOption } from "./options.ts";

export function addServiceCommands(program: Command): void {
  program.commandsGroup("To run a service:");
  addLogCommand(program, "serve", "run a Transparency Service")
    .addOption(createKeysOption())
    .addOption(createHeadsOption())
    .addOption(
      createEnvOption("--port <n>", "the port to listen on; 0 selects a free port")
        .default(8080)
        .argParser(createIntegerParser(0, 65_535)),
    )
    .addOption(
      createEnvOption("--host <address>", "the address to listen on").default("127.0.0.1").argParser(parseNonEmpty),
    )
    .addOption(
      createEnvOption("--url <url>", "the URL at which clients reach it, if it is behind a proxy").argParser(
        parseNonEmpty,
      ),
    )
    .addOption(
      createEnvOption("--rate-limit <n|off>", "requests per second for each client (default: 200)").argParser(
        parseRateLimit,
      ),
    )
    .addOption(
      createEnvOption("--require-token <for>", "reject these requests without a token").choices(["writes", "all"]),
    )
    .addOption(
      createEnvOption(
        "--client-address-header <name>",
        "the header in which a proxy sends the client's address",
      ).argParser(parseHeaderName),
    )
    .addOption(
      createEnvOption("--max-connections <n>", "the limit on open connections (default: 4096)").argParser(
        createIntegerParser(1),
      ),
    )
    .addOption(
      createEnvOption("--tls-cert <file>", "serve HTTPS with this PEM certificate chain").argParser(parseNonEmpty),
    )
    .addOption(createEnvOption("--tls-key <file>", "the PEM private key for --tls-cert").argParser(parseNonEmpty))
    .option("--insecure-http", "allow plain HTTP on a --host that is not loopback")
    .addOption(createLogLevelOption())
    .addOption(
      createEnvOption("--witness <vkey=url>", "collect this witness's cosignatures; repeatable").argParser(
        collectValues,
      ),
    )
    .option("--confirm-clock", "sign even if the clock is behind the last commit or far ahead of it")
    .action(createLazyAction(async () => (await import("../commands/serve.ts")).runServe));
  addTokenCommands(program);
}

function addTokenCommands(program: Command): void {
  const importHandlers = (): Promise<typeof import("../commands/token.ts")> => import("../commands/token.ts");
  const token = program.command("token").description("manage clients' bearer tokens");
  addLogCommand(token, "create <name>", "create a token, and show it once")
    .option("--rate-limit <n|off>", "its requests per second (default: the service's limit)", parseRateLimit)
    .action(createLazyAction(async () => (await importHandlers()).runTokenCreate));
  addLogCommand(token, "list", "show the tokens' names and limits").action(
    createLazyAction(async () => (await importHandlers()).runTokenList),
  );
  addLogCommand(token, "revoke <name>", "revoke a token").action(
    createLazyAction(async () => (await importHandlers()).runTokenRevoke),
  );
}

export function parseHeaderName(text: string): string {
  if (!/^[\w-]+$/.test(text)) throw new InvalidArgumentError("Expected a header name, such as X-Forwarded-For.");
  return text;
}

export function parseRateLimit(text: string): number | "off" {
  return text === "off" ? text : createIntegerParser(1)(text);
}
