import { type ChildProcess, execFile, execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { chownSync, existsSync, mkdtempSync, readdirSync, rmSync } from "node:fs";
import { type AddressInfo, createServer } from "node:net";
import { tmpdir } from "node:os";
import { delimiter, join } from "node:path";
import { createInterface } from "node:readline";
import { setTimeout } from "node:timers/promises";
import { promisify } from "node:util";
import pg from "pg";

const DEBIAN_DIRECTORY = "/usr/lib/postgresql";
const versions = existsSync(DEBIAN_DIRECTORY)
  ? readdirSync(DEBIAN_DIRECTORY).sort((a, b) => Number(b) - Number(a))
  : [];

/** The directory that contains PostgreSQL's server binaries, or `undefined` if they are not installed. */
export const POSTGRES_BIN: string | undefined = [
  ...(process.env.PATH ?? "").split(delimiter),
  ...versions.map((version) => join(DEBIAN_DIRECTORY, version, "bin")),
].find((directory) => ["initdb", "postgres", "pg_basebackup"].every((name) => existsSync(join(directory, name))));

export const POSTGRES_MISSING_MESSAGE =
  "PostgreSQL's initdb, postgres and pg_basebackup are not installed (Debian: apt-get install postgresql)";

/** A temporary PostgreSQL server on loopback, for tests and the benchmark. `fsync` stays on. */
export class PostgresServer implements AsyncDisposable {
  readonly directory: string = mkdtempSync(join(tmpdir(), "beforehand-postgres-"));
  readonly port: number;
  // PostgreSQL will not run as root.
  readonly #user = process.getuid?.() === 0 ? { uid: getNobodyId("-u"), gid: getNobodyId("-g") } : undefined;
  #child: ChildProcess | undefined;
  #databaseCount = 0;

  static async create(): Promise<PostgresServer> {
    const server = new PostgresServer(await findFreePort());
    const flags = ["--no-sync", "--auth=trust", "--username=postgres", "--encoding=UTF8", "--locale=C"];
    await promisify(execFile)(getProgramPath("initdb"), [...flags, server.directory], {
      ...server.#user,
      cwd: server.directory,
    });
    await server.start();
    return server;
  }

  /** Starts a streaming standby of this server. Its application_name is "walreceiver". */
  async createStandby(): Promise<PostgresServer> {
    const standby = new PostgresServer(await findFreePort());
    const flags = [
      "--no-sync",
      "--checkpoint=fast",
      "--write-recovery-conf",
      `--dbname=${this.getDatabaseUrl("postgres")}`,
    ];
    await promisify(execFile)(getProgramPath("pg_basebackup"), [...flags, `--pgdata=${standby.directory}`], {
      ...standby.#user,
      cwd: standby.directory,
    });
    await standby.start();
    return standby;
  }

  /** Changes a setting for this and later starts, and waits until new sessions have it. */
  async setSetting(name: string, value: string): Promise<void> {
    await this.query(`ALTER SYSTEM SET ${name} = ${pg.escapeLiteral(value)}`);
    await this.query("SELECT pg_reload_conf()");
    while ((await this.query(`SHOW ${name}`))[0]?.[0] !== value) await setTimeout(10);
  }

  private constructor(port: number) {
    this.port = port;
    if (this.#user) chownSync(this.directory, this.#user.uid, this.#user.gid);
    process.on("exit", this.#cleanUp);
  }

  /** Starts the server and waits until it accepts connections. Each of `settings` has the form `name=value`. */
  async start(...settings: string[]): Promise<void> {
    const allSettings = [`port=${this.port}`, "listen_addresses=127.0.0.1", "unix_socket_directories=", ...settings];
    const child = spawn(
      getProgramPath("postgres"),
      ["-D", this.directory, ...allSettings.flatMap((setting) => ["-c", setting])],
      {
        ...this.#user,
        cwd: this.directory,
        stdio: ["ignore", "ignore", "pipe"],
      },
    );
    this.#child = child;
    const logLines: string[] = [];
    await new Promise((resolve, reject) => {
      child.once("close", () => reject(new Error(`PostgreSQL did not start: ${logLines.join("\n")}`)));
      createInterface(child.stderr).on("line", (line) => {
        logLines.push(line.slice(0, 200));
        if (line.includes("ready to accept")) resolve(undefined);
      });
    });
  }

  /** Stops immediately, without a checkpoint, so that the next start performs crash recovery. */
  async crash(): Promise<void> {
    const child = this.#child;
    this.#child = undefined;
    if (child?.kill("SIGQUIT")) await once(child, "close");
  }

  async remove(): Promise<void> {
    await this.crash();
    process.off("exit", this.#cleanUp);
    this.#cleanUp();
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.remove();
  }

  /** Creates an empty database and returns its URL. */
  async createDatabase(): Promise<string> {
    const name = `log${this.#databaseCount++}`;
    await this.query(`CREATE DATABASE ${name}`);
    return this.getDatabaseUrl(name);
  }

  getDatabaseUrl(database: string): string {
    return `postgres://postgres@127.0.0.1:${this.port}/${database}`;
  }

  async query(text: string, url: string = this.getDatabaseUrl("postgres")): Promise<unknown[][]> {
    const client = new pg.Client(url);
    await client.connect();
    return (await client.query({ text, rowMode: "array" }).finally(() => client.end())).rows;
  }

  readonly #cleanUp = (): void => {
    this.#child?.kill("SIGQUIT");
    rmSync(this.directory, { recursive: true, force: true, maxRetries: 5 });
  };
}

function getProgramPath(name: string): string {
  if (!POSTGRES_BIN) throw new Error(POSTGRES_MISSING_MESSAGE);
  return join(POSTGRES_BIN, name);
}

function getNobodyId(flag: "-u" | "-g"): number {
  return Number(execFileSync("id", [flag, "nobody"], { encoding: "utf8" }));
}

async function findFreePort(): Promise<number> {
  const probe = createServer().listen(0, "127.0.0.1");
  await once(probe, "listening");
  const { port } = probe.address() as AddressInfo;
  await once(probe.close(), "close");
  return port;
}
