import pg from "pg";
import { BeforehandError } from "../../../../util/errors.ts";
import type { Row, SqlValue, Write } from "../../database.ts";

// Translates the common SQL dialect to PostgreSQL's. Values are inlined as literals, since only the simple query
// protocol sends a whole transaction in one message: the server then runs all of it or none, even if the node fails.

export const UNIQUE_VIOLATION = "23505";

const TOKEN_TRANSLATIONS: Readonly<Record<string, string>> = {
  BLOB: "BYTEA",
  INTEGER: "BIGINT",
  REAL: "DOUBLE PRECISION",
  // SQLite orders text by its bytes.
  TEXT: 'TEXT COLLATE "C"',
  "WITHOUT ROWID": "",
};
/** Quoted text is matched so that it is skipped. The type in a `CAST` takes no collation. */
const TOKEN = /'[^']*'|"[^"]*"|\?|\b(?:BLOB|INTEGER|REAL|WITHOUT ROWID|(?<!AS )TEXT)\b/g;
const PLAIN_INSERT = /^(\s*INSERT INTO [^?]+ VALUES)\s*\(\?(?:,\s*\?)*\)\s*$/;

export function bindParameters(sql: string, row: Row): string {
  return translateSql(sql, (i) => formatLiteral(row[i]));
}

/** Returns one query that runs `sql` for every row of `parameters`. Its first column is the index of that row. */
export function createMultiSelect(sql: string, parameters: readonly Row[]): string {
  const runs = parameters.map((row, run) => formatTuple([run, ...row]));
  const query = translateSql(sql, (i) => `parameters.column${i + 2}`);
  // OFFSET prevents the planner from flattening the subquery into a join, which could scan a whole table.
  return `SELECT parameters.column1, result.* FROM (VALUES ${runs}) parameters, LATERAL (SELECT * FROM (${query}) q OFFSET 0) result`;
}

export function translateWrite({ sql, rows, orFail }: Write): string[] {
  if (rows.length === 0) return [];
  if (orFail) {
    const rowCountCheck = createRaiseIf("NOT FOUND", orFail, UNIQUE_VIOLATION);
    return [createDoBlock(rows.map((row) => `${bindParameters(sql, row)}; ${rowCountCheck}`).join(" "))];
  }
  const insert = PLAIN_INSERT.exec(sql)?.[1];
  return insert ? [`${insert} ${rows.map(formatTuple)}`] : rows.map((row) => bindParameters(sql, row));
}

/** Wraps the PL/pgSQL `body` in one `DO` statement. */
export function createDoBlock(body: string): string {
  return `DO ${formatLiteral(`BEGIN ${body} END`)}`;
}

export function createRaiseIf(condition: string, message: string, code: string): string {
  return `IF ${condition} THEN RAISE USING MESSAGE = ${formatLiteral(message)}, ERRCODE = '${code}'; END IF;`;
}

function translateSql(sql: string, formatParameter: (position: number) => string): string {
  let position = 0;
  return sql.replace(TOKEN, (token) =>
    token === "?" ? formatParameter(position++) : (TOKEN_TRANSLATIONS[token] ?? token),
  );
}

function formatTuple(row: Row): string {
  return `(${row.map(formatLiteral)})`;
}

function formatLiteral(value: SqlValue | undefined): string {
  if (value === null) return "NULL";
  // A negative number is parenthesized, since `a-?` would otherwise start a comment.
  if (typeof value === "number" && Number.isFinite(value)) return value < 0 ? `(${value})` : `${value}`;
  if (value instanceof Uint8Array) {
    // An escape string means the same whatever `standard_conforming_strings` is.
    return `E'\\\\x${Buffer.from(value.buffer, value.byteOffset, value.length).toString("hex")}'::bytea`;
  }
  if (typeof value !== "string") throw new TypeError(`${value} is not an SQL value`);
  if (value.includes("\0")) throw new BeforehandError("usage", "the database cannot store text with a NUL character");
  return pg.escapeLiteral(value);
}
