import { v7 } from "uuid";
import { signManifest } from "../../profiles/prml/statement.ts";
import { getClaimPath } from "../../src/apps/web/paths.ts";
import { createTestManifest } from "./statements.ts";

/** Registers a manifest with no client-side history checks. `after` is the result of registering its predecessor. */
export async function registerClaim(service, signer, { after, mode = "full", bare, ...fields } = {}) {
  const link = after ? { claim_id: after.manifest.claimId, prior_hash: after.manifest.digest } : { claim_id: v7() };
  const manifest = createTestManifest({ ...link, ...fields });
  const statement = await signManifest(manifest, signer.signer ? signer : { signer }, { mode, bare });
  const response = await fetch(`${service.url}/entries`, {
    method: "POST",
    headers: { "content-type": "application/cose" },
    body: statement.bytes,
  });
  if (!response.ok) throw new Error(await response.text());
  const index = Number(response.headers.get("location").split("/").at(-1));
  return { manifest, statement, index, url: `${service.url}/${getClaimPath(statement)}` };
}
