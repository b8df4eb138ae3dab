import * as v from "valibot";
import { decodeCbor } from "../../src/core/cose/cbor.ts";
import { byteStringsSchema, bytesSchema, createRecordSchema, encodeRecord } from "../../src/core/cose/schema.ts";
import { type History, verifyHistory } from "../../src/core/scitt/history.ts";
import type { HistoryScope } from "../../src/core/scitt/history-page.ts";
import { parseStatement } from "../../src/core/scitt/statement.ts";
import { restrictToService, type Trust } from "../../src/core/scitt/trust.ts";
import { BeforehandError, tryOrUndefined } from "../../src/util/errors.ts";
import { parseWithSchema } from "../../src/util/schemas.ts";
import { quote } from "../../src/util/text.ts";
import { collectRevisions } from "./chain/revision.ts";
import { readCanonical } from "./manifest/canonical-reader.ts";
import type { Manifest } from "./manifest/manifest.ts";
import type { Evidence } from "./verify/verify.ts";

const FORMAT = "beforehand.bundle";
const VERSION = 1;
export const MAX_BUNDLE_BYTES: number = 256 * 1024 * 1024;

/**
 * All the evidence that an auditor needs, apart from a trust file. The container is unsigned; each part is verified.
 */
export interface Bundle {
  /** The claim's Transparent Statement. */
  readonly statement: Uint8Array;
  /**
   * The signed pages of the claim's history, as the service returned them. The first contains the service's and the
   * issuer's keys.
   */
  readonly history: readonly Uint8Array[];
  /** The signed pages of the issuer's whole history; may be empty. */
  readonly issuerHistory: readonly Uint8Array[];
  /** The canonical bytes of the sealed revisions that the bundle discloses. */
  readonly disclosures: readonly Uint8Array[];
  /** For each revision's first entry, each witness's earliest checkpoint that covers it. */
  readonly witnessProofs: readonly Uint8Array[];
}

const bundleSchema = createRecordSchema({
  format: v.literal(FORMAT),
  version: v.literal(VERSION),
  statement: bytesSchema,
  history: byteStringsSchema,
  issuerHistory: byteStringsSchema,
  disclosures: byteStringsSchema,
  witnessProofs: byteStringsSchema,
});

/** Returns the CBOR encoding of a bundle. */
export function encodeBundle({ statement, history, issuerHistory, disclosures, witnessProofs }: Bundle): Uint8Array {
  const members = { format: FORMAT, version: VERSION, statement, history, issuerHistory, disclosures, witnessProofs };
  return encodeRecord(members);
}

/** Decodes the bundle `bytes` without verifying it. Throws `malformed`, or `usage` for an unsupported version. */
export function decodeBundle(bytes: Uint8Array): Bundle {
  const item = decodeCbor(bytes, "the bundle");
  const version = item instanceof Map && item.get("format") === FORMAT ? item.get("version") : VERSION;
  if (version !== VERSION) {
    throw new BeforehandError("usage", `this bundle is of version ${quote(version)}; this release reads ${VERSION}`);
  }
  return parseWithSchema(item, bundleSchema, "the bundle", "malformed");
}

/**
 * Verifies the histories and disclosures in the bundle `bytes`, and returns the evidence for `verifyClaim`. A key in
 * the bundle is used only if it chains to `trust`. Throws `malformed`, `bad-proof` or `untrusted` for invalid evidence,
 * and `usage` for an unsupported version.
 * @example const { exit } = await verifyClaim(await openBundle(bytes, trust), { trust });
 */
export async function openBundle(bytes: Uint8Array, trust: Trust): Promise<Evidence & { history: History }> {
  const bundle = decodeBundle(bytes);
  const { iss, sub } = parseStatement(bundle.statement);
  const history = await verifyPages({ iss, sub }, bundle.history, trust);
  const issuerHistory =
    bundle.issuerHistory.length > 0
      ? await verifyPages({ iss }, bundle.issuerHistory, restrictToService(trust, history.service))
      : undefined;
  if (issuerHistory && issuerHistory.asOf.size < history.asOf.size) {
    throw new BeforehandError("bad-proof", "the bundle's history of the issuer is older than that of the claim");
  }
  const { statement, witnessProofs } = bundle;
  return { statement, witnessProofs, history, issuerHistory, disclosures: readDisclosures(bundle, history) };
}

async function verifyPages(scope: HistoryScope, pages: readonly Uint8Array[], trust: Trust): Promise<History> {
  let next = 0;
  const history = await verifyHistory(scope, async () => pages[next++], trust);
  if (next < pages.length) throw new BeforehandError("bad-proof", "the bundle has pages past the end of its history");
  return history;
}

function readDisclosures({ disclosures }: Bundle, history: History): Manifest[] {
  if (disclosures.length === 0) return [];
  const { revisions } = collectRevisions(history.entries, []);
  return disclosures.map((canonical) => {
    const manifest = tryOrUndefined(() => readCanonical(canonical));
    if (manifest && revisions.has(manifest.digest)) return manifest;
    throw new BeforehandError(
      "bad-proof",
      "the bundle discloses a manifest whose digest is not registered in its history",
    );
  });
}
