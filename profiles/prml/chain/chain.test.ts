import * as fc from "fast-check";
import { v7 } from "uuid";
import { expect, test } from "vitest";
import { Connection } from "../../../src/client/connection.ts";
import { signStatement } from "../../../src/core/scitt/statement.ts";
import { encodeTransparentStatement } from "../../../src/core/scitt/transparent.ts";
import { fromHex } from "../../../src/util/bytes.ts";
import { matchBeforehandError } from "../../../test/support/matchers.ts";
import { openService } from "../../../test/support/service.ts";
import { createTestManifest, createTestSigner } from "../../../test/support/statements.ts";
import { buildChain, registerManifest, signManifest, verifyClaim } from "../index.ts";
import { PRIOR_HASH_LABEL, SEQUENCING_LABEL } from "../statement.ts";

const { client, trust } = await openService();
const connection = await Connection.open(client, { trust });
const issuer = { signer: await createTestSigner() };
const [FULL, SEALED, BARE] = [{ mode: "full" }, { mode: "hash-only" }, { mode: "hash-only", bare: true }];

/** Returns a test claim whose issuer bypasses the issuer-side checks. */
function createClaim() {
  const sub = v7();
  let serial = 0;
  const fetchHistory = () => connection.getHistory({ iss: claim.iss, sub });
  const claim = {
    createRevision: (prior, fields) =>
      createTestManifest({ claim_id: sub, seed: serial++, ...(prior && { prior_hash: prior.digest }), ...fields }),
    async register(manifest, form = FULL) {
      const { statement } = await connection.register(await signManifest(manifest, issuer, form));
      claim.iss = statement.iss;
      return encodeTransparentStatement(statement);
    },
    /** Registers the digest of `manifest` with the protected `header` entries, which are not validated. */
    async registerSealed(manifest, header) {
      const content = { sub, payload: fromHex(manifest.digest), header: new Map(header) };
      return encodeTransparentStatement((await connection.register(await signStatement(issuer, content))).statement);
    },
    fetchChain: async (options) => buildChain((await fetchHistory()).entries, { listed: true, ...options }),
    verify: async (statement, disclosures, options) =>
      verifyClaim({ statement, disclosures, history: await fetchHistory() }, { trust, ...options }),
  };
  return claim;
}

const getFindingCodes = ({ findings }) => findings.map(({ code }) => code);

test("a second root and a fork are reported, and nothing is operative", async () => {
  const claim = createClaim();
  const root = claim.createRevision();
  for (const manifest of [root, claim.createRevision(root), claim.createRevision(root)]) await claim.register(manifest);
  expect(await claim.fetchChain()).toMatchObject({
    findings: [{ code: "fork" }],
    operative: undefined,
    chainHash: undefined,
  });
  const secondRootStatement = await claim.register(claim.createRevision());
  expect(await claim.verify(secondRootStatement)).toMatchObject({
    exit: 11,
    findings: [{ code: "several-roots" }, { code: "fork" }],
  });
});

test("an unlinked sealed revision is not a root, and no revision is operative", async () => {
  const claim = createClaim();
  const root = claim.createRevision();
  const sealedAmendment = claim.createRevision(root);
  const statement = await claim.register(root);
  await claim.register(sealedAmendment, BARE);
  expect(await claim.verify(statement)).toMatchObject({
    exit: 11,
    findings: [{ code: "link-unknown" }],
    claim: { chain: { operative: undefined } },
  });
  expect((await claim.fetchChain({ disclosures: [sealedAmendment] })).operative.digest).toBe(sealedAmendment.digest);
  await expect(registerManifest(claim.createRevision(root), { connection, issuer })).rejects.toEqual(
    matchBeforehandError("usage", "may already amend"),
  );
});

test("log order that contradicts link order is a finding only if sequencing is claimed", async () => {
  const claim = createClaim();
  const root = claim.createRevision();
  const amendment = claim.createRevision(root);
  const statement = await claim.register(amendment, BARE);
  await claim.register(root);
  const verifyAmendment = (options) => claim.verify(statement, [amendment], { mode: "hash-only", ...options });
  expect(await verifyAmendment()).toMatchObject({ exit: 0, steps: { 5: { outcome: "not-checked" } } });
  expect(await verifyAmendment({ assumeSequencing: true })).toMatchObject({
    exit: 11,
    steps: { 5: { outcome: "failed" } },
    findings: [{ code: "reversed-order" }],
  });

  const orphan = claim.createRevision(claim.createRevision(amendment));
  await claim.registerSealed(orphan, [[SEQUENCING_LABEL, true]]);
  expect(getFindingCodes(await claim.fetchChain({ disclosures: [amendment, orphan] }))).toEqual([
    "missing-predecessor",
  ]);
});

test("a disclosed manifest's link must match its header's", async () => {
  const claim = createClaim();
  const [root, secondRoot] = [claim.createRevision(), claim.createRevision()];
  await claim.register(root, SEALED);
  const statement = await claim.registerSealed(secondRoot, [[PRIOR_HASH_LABEL, fromHex(root.digest)]]);
  expect((await claim.fetchChain()).operative.digest).toBe(secondRoot.digest);
  const result = await claim.verify(statement, [secondRoot], { mode: "hash-only" });
  expect([result.exit, result.steps[5].outcome, getFindingCodes(result)]).toEqual([
    11,
    "failed",
    ["link-unknown", "link-mismatch"],
  ]);
});

test("headers whose links form a cycle are reported", async () => {
  const claim = createClaim();
  const root = claim.createRevision();
  const amendment = claim.createRevision(root);
  for (const manifest of [root, amendment]) await claim.register(manifest, SEALED);
  const statement = await claim.registerSealed(root, [[PRIOR_HASH_LABEL, fromHex(amendment.digest)]]);
  expect(getFindingCodes(await claim.verify(statement, [], { mode: "hash-only" }))).toEqual([
    "superseded",
    "cycle",
    "reversed-order",
  ]);
});

test("a created_at after the registration is a finding, and one that contradicts link order is a note", async () => {
  const claim = createClaim();
  const root = claim.createRevision(undefined, { created_at: "2999-01-01T00:00:00Z" });
  for (const manifest of [root, claim.createRevision(root)]) await claim.register(manifest);
  const chain = await claim.fetchChain();
  expect([getFindingCodes(chain), chain.notes.length]).toEqual([["created-after-registration"], 1]);
});

test("another signature over revision 1 does not reorder it after revision 2", async () => {
  const [claim, ecdsaIssuer] = [createClaim(), { signer: await createTestSigner("P-256") }];
  const root = claim.createRevision();
  const amendment = claim.createRevision(root);
  for (const manifest of [root, amendment, root]) {
    claim.iss = (await connection.register(await signManifest(manifest, ecdsaIssuer, FULL))).statement.iss;
  }
  const { revisions, operative, findings } = await claim.fetchChain();
  expect([revisions.map(({ entries }) => entries.length), operative.digest, findings]).toEqual([
    [2, 1],
    amendment.digest,
    [],
  ]);
});

test("for any link graph, a revision is operative exactly when the links form a linear chain", async () => {
  const registrationLists = fc.array(fc.tuple(fc.oneof(fc.constant(-1), fc.nat(5)), fc.constantFrom(FULL, SEALED)), {
    minLength: 1,
    maxLength: 5,
  });
  await fc.assert(
    fc.asyncProperty(registrationLists, async (registrations) => {
      const claim = createClaim();
      const manifests = [];
      for (const [prior, form] of registrations) {
        manifests.push(claim.createRevision(manifests.at(prior)));
        await claim.register(manifests.at(-1), form);
      }
      const isLinear = manifests.every(({ priorHash }, i) => priorHash === manifests[i - 1]?.digest);
      const { operative, findings } = await claim.fetchChain({ disclosures: manifests });
      expect([operative?.digest, findings.length === 0]).toEqual([
        isLinear ? manifests.at(-1).digest : undefined,
        isLinear,
      ]);
    }),
    { numRuns: 40 },
  );
});

test("registerManifest keeps a claim sealed, and rejects a second root", async () => {
  const claim = createClaim();
  const root = claim.createRevision();
  await registerManifest(root, { connection, issuer, hashOnly: true, salt: false });
  await expect(registerManifest(claim.createRevision(), { connection, issuer })).rejects.toMatchObject({
    code: "usage",
    reason: { kind: "amendment-required" },
  });
  const amendment = claim.createRevision(root);
  const { criteria, transparent } = await registerManifest(amendment, { connection, issuer, salt: false });
  expect(criteria).toMatchObject({ mode: "hash-only", priorHash: root.digest });
  expect((await verifyClaim({ statement: transparent, manifest: amendment }, { trust })).exit).toBe(0);
});

test("registerManifest requires PRML's created_at format in a new manifest", async () => {
  const manifest = createClaim().createRevision(undefined, { created_at: "2026-03-04T05:06:07+01:00" });
  await expect(registerManifest(manifest, { connection, issuer })).rejects.toThrow("write '2026-03-04T04:06:07Z'");
});
