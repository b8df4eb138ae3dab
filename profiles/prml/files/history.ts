import type { Connection } from "../../../src/client/connection.ts";
import type { History } from "../../../src/core/scitt/history.ts";
import { parseStatement } from "../../../src/core/scitt/statement.ts";
import type { Trust } from "../../../src/core/scitt/trust.ts";
import { checkIssuer } from "../../../src/core/scitt/verification-result.ts";
import { readFile } from "../../../src/platform/files.ts";
import { MAX_BUNDLE_BYTES, openBundle } from "../bundle.ts";
import { detectFileKind } from "../file-kind.ts";
import type { Manifest } from "../manifest/manifest.ts";
import { LocalClaim } from "./local-claim.ts";

export interface FileHistory {
  readonly history: History;
  readonly issuerHistory?: History | undefined;
  /** The sealed manifests that are stored with the file. */
  readonly disclosures?: readonly Manifest[] | undefined;
}

interface HistoryOptions {
  readonly trust: Trust;
  /** Not called for a bundle, which contains its own history. */
  connect(): Promise<Connection>;
  /**
   * The issuer. By default, that of the statement beside the manifest, or else the result of `resolveOwnIssuer`. A
   * bundle of another issuer is rejected.
   */
  readonly iss?: string | undefined;
  resolveOwnIssuer(connection: Connection, claimId: string): Promise<string>;
}

/**
 * Returns the verified history of the claim in the manifest, Transparent Statement or bundle at `path`. Throws if the
 * file is invalid, or if the history cannot be fetched or verified with `options.trust`.
 */
export async function fetchFileHistory(path: string, options: HistoryOptions): Promise<FileHistory> {
  const bytes = await readFile(path, MAX_BUNDLE_BYTES);
  const kind = detectFileKind(path, bytes);
  if (kind === "bundle") {
    const bundle = await openBundle(bytes, options.trust);
    checkIssuer(parseStatement(bundle.statement), options.iss);
    return bundle;
  }
  if (kind === "statement") {
    const { iss, sub } = parseStatement(bytes);
    return { history: await (await options.connect()).getHistory({ iss: options.iss ?? iss, sub }) };
  }
  const claim = await LocalClaim.open(path);
  const connection = await options.connect();
  const iss =
    options.iss ?? claim.statements[0]?.iss ?? (await options.resolveOwnIssuer(connection, claim.manifest.claimId));
  const history = await claim.fetchHistory(connection, iss);
  return { history, disclosures: [...claim.disclosures, claim.manifest] };
}
