import { sha256Hex } from "../../core/crypto/primitives.ts";
import { toBase64Url } from "../../util/bytes.ts";
import { BeforehandError } from "../../util/errors.ts";
import { sleep } from "../../util/time.ts";
import { appendChecksum } from "./checksum.ts";
import { type Database, type Row, selectRows } from "./database.ts";

export interface Token {
  readonly name: string;
  /** Requests per second. By default, the service's limit. */
  readonly rateLimit: number | "off" | undefined;
  readonly createdAt: Date;
}

const SECRET_PREFIX = "bfh_";
const NAME_PATTERN = /^[A-Za-z0-9][\w.@-]{0,63}$/;
const MAX_TOKENS = 10_000;
/** How long a node caches the table. */
const CACHE_TTL_MS = 1000;
/** Allows for a timer that fires early, and for another machine's slower clock. */
const MARGIN_MS = 50;
const UNLIMITED = 0;

/** Clients' bearer tokens. Only the hash of each secret is stored. */
export class TokenStore {
  readonly #database: Database;
  #cache: { readonly readTime: number; readonly byHash: Promise<Map<string, Token>> } | undefined;

  constructor(database: Database) {
    this.#database = database;
  }

  /** Creates a token. Resolves to its secret, which is not stored, once every node on this database accepts it. */
  async create(name: string, rateLimit?: Token["rateLimit"]): Promise<string> {
    checkName(name);
    const tokens = await this.list();
    if (tokens.some((token) => token.name === name)) {
      throw new BeforehandError("usage", `there is already a token named ${name}`);
    }
    if (tokens.length >= MAX_TOKENS) throw new BeforehandError("usage", `a log may have ${MAX_TOKENS} tokens at most`);
    const secret = generateSecret(SECRET_PREFIX);
    const row = [name, sha256Hex(secret), rateLimit === "off" ? UNLIMITED : (rateLimit ?? null), Date.now()];
    await this.#writeAndAwaitExpiry("INSERT INTO tokens VALUES (?, ?, ?, ?, ?)", appendChecksum(row));
    return secret;
  }

  /** Deletes a token. Resolves once every node on this database rejects it. */
  async revoke(name: string): Promise<void> {
    checkName(name);
    if (!(await this.list()).some((token) => token.name === name)) {
      throw new BeforehandError("not-found", `there is no token named ${name}`);
    }
    await this.#writeAndAwaitExpiry("DELETE FROM tokens WHERE name = ?", [name]);
  }

  async list(): Promise<Token[]> {
    return [...(await this.#readTokens()).values()];
  }

  /** Looks up `secret` in a cached copy of the whole table, so that invalid tokens cost neither queries nor memory. */
  async find(secret: string): Promise<Token | undefined> {
    const now = performance.now();
    if (!this.#cache || now - this.#cache.readTime >= CACHE_TTL_MS)
      this.#cache = { readTime: now, byHash: this.#readTokens() };
    return (await this.#cache.byHash).get(sha256Hex(secret));
  }

  async #readTokens(): Promise<Map<string, Token>> {
    const sql = "SELECT hash, name, rate_limit, created_ms FROM tokens ORDER BY name";
    const rows = await selectRows(this.#database, sql);
    return new Map(
      (rows as [string, string, number | null, number][]).map(([hash, name, rate, createdMs]) => [
        hash,
        { name, rateLimit: rate === UNLIMITED ? "off" : (rate ?? undefined), createdAt: new Date(createdMs) },
      ]),
    );
  }

  /** Runs `sql`, then sleeps `CACHE_TTL_MS + MARGIN_MS` so that every node's token cache has expired. */
  async #writeAndAwaitExpiry(sql: string, row: Row): Promise<void> {
    await this.#database.write([{ sql, rows: [row] }]);
    await sleep(CACHE_TTL_MS + MARGIN_MS);
  }
}

/** Throws `usage` for an invalid name. The message omits `name`, which may be a secret passed by mistake. */
function checkName(name: string): void {
  if (name.startsWith(SECRET_PREFIX)) throw new BeforehandError("usage", "expected the token's name, not its secret");
  if (!NAME_PATTERN.test(name)) {
    throw new BeforehandError(
      "usage",
      "a token's name must be a letter or digit, followed by up to 63 letters, digits or . _ @ -",
    );
  }
}

/** Returns `prefix` followed by 256 random bits, which are enough to be stored as an unsalted SHA-256 hash. */
export function generateSecret(prefix: string): string {
  return prefix + toBase64Url(crypto.getRandomValues(new Uint8Array(32)));
}

/** Revokes every token of a log that is not being served. */
export function deleteAllTokens(database: Database): Promise<void> {
  return database.write([{ sql: "DELETE FROM tokens", rows: [[]] }]);
}
