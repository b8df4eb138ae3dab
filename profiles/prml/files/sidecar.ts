import { dirname, extname, join } from "node:path";
import { readFileIfPresent, replaceFile } from "../../../src/platform/files.ts";
import { encodeUtf8 } from "../../../src/util/bytes.ts";
import { BeforehandError } from "../../../src/util/errors.ts";
import type { Manifest } from "../manifest/manifest.ts";
import type { PublishedDigest } from "../verify/steps.ts";

const SUFFIX = ".prml.sha256";
const MAX_SIDECAR_BYTES = 8192;
/** The digest alone, or followed by a file name as `sha256sum` writes it. */
const DIGEST_FIRST = /^\s*([0-9a-f]{64})(\s|$)/i;

/** Returns the digests that other PRML tools store beside a manifest, named by claim id (PRML §5) or by file name. */
export async function readSidecars(path: string, { claimId }: Manifest): Promise<PublishedDigest[]> {
  const stem = path.slice(0, path.length - extname(path).length);
  const names = [join(dirname(path), claimId), stem, stem.replace(/\.prml$/, "")];
  const sidecars: PublishedDigest[] = [];
  for (const source of new Set(names.map((name) => name + SUFFIX))) {
    const bytes = await readFileIfPresent(source, MAX_SIDECAR_BYTES);
    if (!bytes) continue;
    const digest = DIGEST_FIRST.exec(new TextDecoder().decode(bytes))?.[1];
    if (!digest) throw new BeforehandError("usage", `${source} does not begin with a SHA-256 in hex, as UTF-8 text`);
    sidecars.push({ source, digest: digest.toLowerCase() });
  }
  return sidecars;
}

/** Updates each sidecar that contains the predecessor's digest, which would fail the amendment's verification. */
export async function updateSidecars(path: string, amendment: Manifest): Promise<void> {
  for (const { source, digest } of await readSidecars(path, amendment)) {
    if (digest === amendment.priorHash) await replaceFile(source, encodeUtf8(`${amendment.digest}\n`));
  }
}
