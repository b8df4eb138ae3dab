import { spawn } from "node:child_process";
import { once } from "node:events";
import { symlinkSync } from "node:fs";
import { delimiter } from "node:path";
import { expect, onTestFinished } from "vitest";
import { CliWorkspace, MANIFEST_FILE } from "./cli-workspace.ts";
import { createCa, createLeafCertificate } from "./pki.ts";
import { CLI_PATH, spawnService } from "./service.ts";
import { startLoopbackWitness } from "./witness.ts";

const ISSUER = "https://evals.example";
const DAEMON_COMMAND = /^beforehand (serve|witness|watch)\b/;

const encodePem = (der) =>
  `-----BEGIN CERTIFICATE-----\n${Buffer.from(der).toString("base64")}\n-----END CERTIFICATE-----\n`;

const INSPECT_LOG = {
  status: "success",
  eval: { task: "questions", model: "mock/a", dataset: { samples: 1 } },
  results: { total_samples: 1, completed_samples: 1, scores: [{ name: "match", metrics: { accuracy: { value: 1 } } }] },
};

/** The preconditions that `<!-- given: … -->` can name. Every example also has a service in `data/` and sample files. */
const PRECONDITIONS = {
  async key(runner) {
    runner.placeholders.ISS = (await runner.runJson(0, "keygen")).iss;
    await runner.runExampleCommand("beforehand trust add https://log.example --fingerprint FINGERPRINT");
  },
  claim: (runner) =>
    runner.runExampleCommand(
      `beforehand init ${MANIFEST_FILE} --metric accuracy --comparator '>=' --threshold 0.85 --dataset LICENSE`,
    ),
  signed: (runner) => runner.runExampleCommand(`beforehand sign ${MANIFEST_FILE}`),
  registered: (runner) => runner.runExampleCommand(`beforehand register ${MANIFEST_FILE}`),
  bundle: (runner) => runner.runExampleCommand(`beforehand bundle ${MANIFEST_FILE}`),
  enrolled: (runner) => runner.runExampleCommand(`beforehand policy enrol ${ISSUER} home/key.jwk`),
  "any type": (runner) => runner.runExampleCommand("beforehand policy admit '*'"),
  "keys apart": (runner) => symlinkSync("data/keys", runner.resolvePath("keys")),
  stopped: (runner) => runner.stopService(),
  async "no log"(runner) {
    await runner.stopService();
    runner.remove("data");
  },
  async certificates(runner) {
    const ca = await createCa();
    const leaf = await createLeafCertificate(ca, { dns: ["evals.example"] });
    runner.write("ca.pem", encodePem(ca.der));
    runner.write("chain.pem", leaf.chain.map(encodePem).join(""));
    for (const name of ["leaf.pem", "evals.pem"]) runner.write(name, JSON.stringify(leaf.jwk));
  },
  async witnesses({ placeholders }) {
    const vkey = (await (await fetch(`${placeholders["https://log.example"]}/checkpoint/key`)).text()).trim();
    const [firstWitness, secondWitness] = [
      await startLoopbackWitness([{ vkey }]),
      await startLoopbackWitness([{ vkey }]),
    ];
    Object.assign(placeholders, {
      LOG_VKEY: vkey,
      WITNESS_VKEY: firstWitness.vkey,
      OTHER_VKEY: secondWitness.vkey,
      "https://witness.example": firstWitness.url,
      "https://other.example": secondWitness.url,
    });
  },
};

/** Runs the manual's commands in a shell, substituting real values for the placeholders. */
export class DocsExampleRunner extends CliWorkspace {
  placeholders = {};

  static async createWithPreconditions(names) {
    const runner = new DocsExampleRunner();
    runner.write("bin/.keep", "");
    symlinkSync(CLI_PATH, runner.resolvePath("bin/beforehand"));
    runner.env.PATH = runner.resolvePath("bin") + delimiter + runner.env.PATH;
    for (const name of ["LICENSE", "questions.jsonl", "data/test.jsonl", "sbom.json", "model.bin"]) {
      runner.write(name, "{}\n");
    }
    runner.write("logs/run.json", JSON.stringify(INSPECT_LOG));
    runner.#useService(await spawnService(runner.resolvePath("data")));
    onTestFinished(() => runner.stopService());
    for (const name of names) await PRECONDITIONS[name](runner);
    return runner;
  }

  /** Runs a command and expects exit code 0, or a first line of output from a daemon. `serve` replaces the service. */
  async runExampleCommand(commandText) {
    const command = commandText.replace(
      /https?:\/\/[\w.:]+|\b[A-Z][A-Z_]*\b/g,
      (word) => this.placeholders[word] ?? word,
    );
    // An example that could contact a host other than this test's servers must be marked `not run`.
    expect(command.replaceAll(ISSUER, "").replace("https://*.example", "")).not.toMatch(/^np[mx] |https:/);
    const [, name, value] = /^export (\w+)=(.*)/.exec(command) ?? [];
    if (name) this.env[name] = value;
    else if (DAEMON_COMMAND.test(command)) await this.#startDaemon(command);
    // Poll, because cosignatures arrive asynchronously after the service starts.
    else if (command.includes("--online"))
      await expect.poll(() => this.#runToCompletion(command), { timeout: 30_000 }).toBe("");
    else expect(await this.#runToCompletion(command), commandText).toBe("");
  }

  #useService({ url, fingerprint, stop }) {
    this.stopService = stop;
    this.env.BEFOREHAND_SERVICE = url;
    Object.assign(this.placeholders, { "https://log.example": url, "http://127.0.0.1:8080": url });
    this.placeholders.FINGERPRINT = fingerprint;
  }

  /** Spawns `command`. `failure` resolves to "" on exit code 0, and otherwise to the exit code and output. */
  #spawnShell(command) {
    const options = { cwd: this.directory, env: this.env, stdio: ["ignore", "pipe", "pipe"] };
    const child = spawn("bash", ["--norc", "-o", "pipefail", "-c", command], options);
    let text = "";
    for (const stream of [child.stdout, child.stderr]) stream.on("data", (chunk) => (text += chunk));
    return { child, failure: once(child, "close").then(([exit]) => (exit === 0 ? "" : `exit ${exit}: ${text}`)) };
  }

  #runToCompletion(command) {
    return this.#spawnShell(command).failure;
  }

  async #startDaemon(command) {
    const isServe = command.startsWith("beforehand serve");
    if (isServe) await this.stopService();
    const { child, failure } = this.#spawnShell(
      `exec ${command.replace(/ &$/, "").replace(/ (serve|witness)/, "$& --port 0")}`,
    );
    const stop = () => child.kill("SIGTERM") && failure;
    onTestFinished(stop);
    const [line] = await Promise.race([once(child.stdout, "data"), failure.then((message) => expect.fail(message))]);
    if (isServe) this.#useService({ ...JSON.parse(`${line}`.split("\n")[0]), stop });
  }
}
