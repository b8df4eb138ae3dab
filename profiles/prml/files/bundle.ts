import { chmod } from "node:fs/promises";
import type { Connection } from "../../../src/client/connection.ts";
import { sha256Hex } from "../../../src/core/crypto/primitives.ts";
import { type PageSource, scanHistory } from "../../../src/core/scitt/history.ts";
import { PRIVATE_FILE_MODE, readFileIfPresent, replaceFile } from "../../../src/platform/files.ts";
import { BeforehandError, type ErrorReason, InconclusiveError, tryOrUndefined } from "../../../src/util/errors.ts";
import { decodeBundle, encodeBundle, MAX_BUNDLE_BYTES } from "../bundle.ts";
import { detectFileKind } from "../file-kind.ts";
import type { Finding } from "../findings.ts";
import { type VerifiedClaim, type VerifyOptions, verifyClaim } from "../verify/verify.ts";
import { assembleEvidence, type EvidenceOptions, readEvidenceFiles, withWitnessProofs } from "./evidence.ts";
import { setFileIgnored } from "./sealed-storage.ts";

export interface BundleOptions extends Omit<VerifyOptions & EvidenceOptions, "trust"> {
  readonly connection: Connection;
  /** By default, `FILE.bundle`. */
  readonly out?: string | undefined;
  /** Includes the claim's sealed manifests, which any recipient of the bundle can then read. */
  readonly reveal?: boolean | undefined;
  /** `false` omits the issuer's whole history, without which its other claims cannot be checked. */
  readonly related?: boolean | undefined;
}

export interface WrittenBundle {
  readonly out: string;
  readonly bytes: number;
  readonly claim: VerifiedClaim;
  /** A bundle is written even if its history has findings. */
  readonly findings: readonly Finding[];
  /** The number of sealed manifests that the bundle discloses; `sealed` is the number that it does not. */
  readonly revealed: number;
  readonly sealed: number;
}

/**
 * Writes a bundle of the claim at `path`, its current history from `options.connection` and the service's keys, and
 * returns a summary. Throws `bad-proof` for invalid evidence, `too-large` over the size limit, and `usage` if replacing
 * `options.out` would lose data.
 * @example await bundleFile("claim.prml.yaml", { connection });
 */
export async function bundleFile(path: string, options: BundleOptions): Promise<WrittenBundle> {
  const { connection, reveal, related = true, out = `${path.replace(/\.(scitt|bundle)$/, "")}.bundle` } = options;
  const { trust } = connection;
  const files = await readEvidenceFiles(path, { ...options, trust });
  const assembled = await assembleEvidence(files, { ...options, trust }, connection);
  const evidence = await withWitnessProofs({ ...assembled, witnessProofs: [] }, connection, "claim");
  const { claim, steps, findings, inconclusive } = await verifyClaim(evidence, { ...options, trust });
  if (inconclusive) throw new InconclusiveError("bad-proof", inconclusive);
  if (!claim) throw new BeforehandError("bad-proof", steps.find(({ outcome }) => outcome === "failed")?.detail ?? "");

  const unpublished = claim.chain.revisions.filter(({ published }) => !published);
  const sealedManifests = unpublished.flatMap(({ manifest }) => manifest?.canonical ?? []);
  const disclosures = reveal ? sealedManifests : [];
  const bundle = encodeBundle({
    statement: evidence.statement,
    history: evidence.history?.pages ?? [],
    issuerHistory: related ? await fetchIssuerPages(connection, claim.iss) : [],
    disclosures,
    witnessProofs: evidence.witnessProofs ?? [],
  });
  checkSize(bundle.length);
  // Only the manifest's own archive is guaranteed to remain after the old bundle is replaced.
  const archived = assembled.manifest && options.evidence === undefined ? sealedManifests : [];
  const existing = await checkReplaceable(out, [...disclosures, ...archived]);
  // A file that is replaced keeps its mode.
  if (existing && disclosures.length > 0) await chmod(out, PRIVATE_FILE_MODE);
  await replaceFile(out, bundle, disclosures.length > 0 ? PRIVATE_FILE_MODE : undefined);
  await setFileIgnored(out, disclosures.length > 0);
  const revealed = disclosures.length;
  return { out, bytes: bundle.length, claim, findings, revealed, sealed: unpublished.length - revealed };
}

/** Checks completeness by hashes only; the bundle's verifier checks the signatures. Throws at the size limit. */
async function fetchIssuerPages({ client, trust }: Connection, iss: string): Promise<readonly Uint8Array[]> {
  const fetchPage = client.createHistoryPageSource({ iss });
  const pages: Uint8Array[] = [];
  let byteCount = 0;
  const storePage: PageSource = async (cursor) => {
    const page = (await fetchPage(cursor)) as Uint8Array;
    pages.push(page);
    byteCount += page.length;
    checkSize(byteCount, { kind: "related-claims-too-large" });
    return page;
  };
  await scanHistory({ iss }, storePage, trust, { shouldKeep: () => false });
  return pages;
}

function checkSize(byteCount: number, reason?: ErrorReason): void {
  if (byteCount <= MAX_BUNDLE_BYTES) return;
  throw new BeforehandError("too-large", `the bundle would be over the limit of ${MAX_BUNDLE_BYTES} bytes`, { reason });
}

/** Returns whether `out` exists. Throws if it is not a bundle, or may be the only copy of a sealed manifest. */
async function checkReplaceable(out: string, preserved: readonly Uint8Array[]): Promise<boolean> {
  const existing = await readFileIfPresent(out, MAX_BUNDLE_BYTES);
  if (!existing?.length) return existing !== undefined;
  if (detectFileKind(out, existing) !== "bundle") {
    throw new BeforehandError("usage", `${out} exists and is not a bundle, so it is left as it is`);
  }
  const digests = new Set(preserved.map((canonical) => sha256Hex(canonical)));
  const { disclosures = [] } = tryOrUndefined(() => decodeBundle(existing)) ?? {};
  if (disclosures.every((canonical) => digests.has(sha256Hex(canonical)))) return true;
  throw new BeforehandError("usage", `${out} reveals a sealed manifest that would be lost`, {
    reason: { kind: "bundle-has-disclosure" },
  });
}
