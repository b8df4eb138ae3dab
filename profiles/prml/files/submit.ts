import { join } from "node:path";
import pMap from "p-map";
import type { Registrar } from "../../../src/client/connection.ts";
import { ForeignService } from "../../../src/client/foreign.ts";
import { parseStatement, type Statement } from "../../../src/core/scitt/statement.ts";
import type { Inclusion } from "../../../src/core/scitt/verify-receipt.ts";
import { findTrustedInclusion, verifyStatement } from "../../../src/core/scitt/verify-statement.ts";
import { isDirectory, listDirectory, readFile, readFileIfPresent } from "../../../src/platform/files.ts";
import { getEvidencePath, MAX_EVIDENCE_BYTES, tryParseStatement } from "../../../src/platform/statement-file.ts";
import { equalBytes } from "../../../src/util/bytes.ts";
import { BeforehandError, toBeforehandError } from "../../../src/util/errors.ts";
import { detectFileKind } from "../file-kind.ts";
import type { SubmitOptions } from "../issue/preflight.ts";
import { submitStatements } from "../issue/submit.ts";
import { Archive } from "./archive.ts";

const SIGNED_EXTENSION = /\.cose$/;
/** A statement that already has a receipt may be submitted to a second service. */
const STATEMENT_EXTENSION = /\.(cose|scitt)$/;
/** High enough to saturate the disk, and far below the limit on open files. */
const FILE_CONCURRENCY = 32;

export interface SignedFile {
  readonly path: string;
  readonly statement: Statement | BeforehandError;
}

export type Submission = { readonly path: string } & (
  | { readonly status: "registered" | "already-registered"; readonly inclusion: Inclusion; readonly evidence: string }
  | { readonly status: "refused"; readonly error: BeforehandError }
);

/**
 * Reads the statements at `paths`, and every `.cose` file in each directory among them. An invalid file is returned
 * with its error. Throws `usage` if a directory contains no `.cose` file.
 */
export async function readSignedFiles(paths: readonly string[]): Promise<SignedFile[]> {
  const files = new Set<string>();
  for (const path of paths) {
    const names = (await isDirectory(path))
      ? (await listDirectory(path)).filter((name) => SIGNED_EXTENSION.test(name))
      : undefined;
    if (names?.length === 0) throw new BeforehandError("usage", `${path} contains no .cose files`);
    for (const file of names?.map((name) => join(path, name)) ?? [path]) files.add(file);
  }
  return mapFiles([...files], async (path) => ({
    path,
    statement: await readSignedStatement(path).catch(toBeforehandError),
  }));
}

async function readSignedStatement(path: string): Promise<Statement> {
  const bytes = await readFile(path, MAX_EVIDENCE_BYTES);
  if (detectFileKind(path, bytes) === "statement") return parseStatement(bytes);
  throw new BeforehandError("usage", "it is not a signed statement", { reason: { kind: "unsigned-file" } });
}

/**
 * Submits `files` through `connection`, writes `X.scitt` for each `X.cose` as its receipt arrives, and yields each
 * file's status. Files with a valid receipt are skipped, so an interrupted run can be resumed. Throws as
 * `submitStatements` does.
 * @example for await (const { path, status } of submitFiles(await readSignedFiles(["inbox"]), connection)) …
 */
export async function* submitFiles(
  files: readonly SignedFile[],
  connection: Registrar,
  options: SubmitOptions = {},
): AsyncGenerator<Submission> {
  const pending = new Map<Statement, string>();
  const existingOutcomes = await mapFiles(files, (file) => findExistingOutcome(file, connection));
  for (const [i, { path, statement }] of files.entries()) {
    if (existingOutcomes[i]) yield existingOutcomes[i];
    else pending.set(statement as Statement, path);
  }

  for await (const batch of submitStatements(connection, [...pending.keys()], options)) {
    yield* await mapFiles(batch, async ({ statement, outcome }): Promise<Submission> => {
      const path = pending.get(statement) as string;
      if (outcome instanceof BeforehandError) return { path, status: "refused", error: outcome };
      const evidence = getReceiptPath(path);
      await new Archive(path.replace(STATEMENT_EXTENSION, "")).installStatement(evidence, outcome.statement);
      return { path, status: "registered", inclusion: outcome.inclusion, evidence };
    });
  }
}

async function findExistingOutcome(
  { path, statement }: SignedFile,
  registrar: Registrar,
): Promise<Submission | undefined> {
  if (statement instanceof BeforehandError) return { path, status: "refused", error: statement };
  const evidence = getReceiptPath(path);
  const stored = tryParseStatement(await readFileIfPresent(evidence, MAX_EVIDENCE_BYTES));
  if (!stored || !equalBytes(stored.entry, statement.entry)) return undefined;
  // A third-party service's receipt proves inclusion only, not the ownership of the issuer's key.
  const verifyReceipt = registrar instanceof ForeignService ? findTrustedInclusion : verifyStatement;
  const inclusion = await verifyReceipt(stored, registrar.trust).catch(toBeforehandError);
  return inclusion instanceof BeforehandError ? undefined : { path, status: "already-registered", inclusion, evidence };
}

function getReceiptPath(signedPath: string): string {
  return getEvidencePath(signedPath.replace(STATEMENT_EXTENSION, ""));
}

function mapFiles<Item, Result>(items: readonly Item[], mapItem: (item: Item) => Promise<Result>): Promise<Result[]> {
  return pMap(items, mapItem, { concurrency: FILE_CONCURRENCY });
}
