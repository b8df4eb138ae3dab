import { X509Certificate } from "node:crypto";
import { readFileSync } from "node:fs";
import * as fc from "fast-check";
import { describe, expect, test } from "vitest";
import { describeConformance } from "../../../test/support/conformance.ts";
import { createMutationArbitrary, matchBeforehandError } from "../../../test/support/matchers.ts";
import { createCa, createLeafCertificate, formatDidX509 } from "../../../test/support/pki.ts";
import { encodeUtf8, fromHex, joinBytes } from "../../util/bytes.ts";
import { toBeforehandError } from "../../util/errors.ts";
import { decodeSign1, verifySign1 } from "../cose/sign1.ts";
import { getCertificateChain } from "../cose/x5chain.ts";
import { findDidX509Anchor, getLeafSigningKey, readAnchor, validatePath } from "./index.ts";

const ISS = "https://evals.example";
const NOW = new Date("2030-01-01");
const root = await createCa();
const createExtension = (oid, hex, critical = true) => ({ extensions: [{ oid, critical, value: fromHex(hex) }] });
const unknownExtension = createExtension("1.2.3.4", "0500");
const createDnsNames = (value) => [{ type: "dns", value }];

/** Creates and validates a chain from the options for its root (`top`), intermediate (`middle`) and `leaf`. */
async function validateChain({ top = {}, middle = {}, leaf = {}, iss = ISS }) {
  const anchor = await createCa(top);
  const { chain } = await createLeafCertificate(await createCa(middle, anchor), { dns: ["evals.example"], ...leaf });
  return validatePath(chain, anchor.der, iss, NOW);
}

test.each(["Ed25519", "P-256", "P-384", "P-521", "RSA"])(
  "a chain of %s keys, with or without its root",
  async (keyType) => {
    const anchor = await createCa({ keyType });
    const { chain, signer } = await createLeafCertificate(anchor, { keyType, uris: [ISS] });
    expect(await getLeafSigningKey(chain, ISS)).toEqual(signer.publicKey);
    await validatePath(chain, anchor.der, ISS, NOW);
    await validatePath(chain.slice(0, 1), anchor.der, ISS, NOW);
    const sameNameKey = await createCa({ keyType });
    await expect(validatePath(chain, sameNameKey.der, ISS, NOW)).rejects.toEqual(
      matchBeforehandError("bad-key", "not issued by"),
    );
  },
);

describe("the leaf", async () => {
  const leaf = await createLeafCertificate(root, {
    subject: "CN=A b, O=Org, OU=x, OU=y",
    dns: ["Evals.example", "*.wild.example"],
    uris: ["urn:x:y", "did:key:z6Mk"],
    emails: ["a@evals.example"],
    eku: ["1.2.3"],
    extensions: [{ oid: "1.3.6.1.4.1.57264.1.1", critical: false, value: encodeUtf8("https://id.example") }],
  });
  const formatRootDid = (policies) => formatDidX509(root, policies);

  test.each([
    ISS,
    "evals.example",
    "urn:x:y",
    "mailto:a@evals.example",
    formatDidX509(root, "eku:1.2.3", "sha384"),
    ...["subject:CN:A%20b:2.5.4.10:Org", "san:email:a%40evals.example::eku:1.2.3", "fulcio-issuer:id.example"].map(
      formatRootDid,
    ),
  ])("certifies name %#", async (iss) =>
    expect(await getLeafSigningKey(leaf.chain, iss)).toEqual(leaf.signer.publicKey),
  );

  test.each([
    `${ISS}/path`,
    `${ISS}:8443`,
    "http://evals.example",
    "https://a.wild.example",
    "mailto:b@evals.example",
    "did:key:z6Mk",
    formatDidX509(leaf, "eku:1.2.3"),
    formatRootDid("").slice(0, -2),
    ...[
      "",
      "eku:1.2",
      "eku:1.2.3::eku:1.2.4",
      "subject:OU:x",
      "subject:O:Org:O:Org",
      "subject:O",
      "subject:O:%ff",
      "san:dns:urn%3Ax%3Ay",
      "fulcio-issuer:other.example",
      "other:1",
    ].map(formatRootDid),
  ])("does not certify name %#", (iss) =>
    expect(getLeafSigningKey(leaf.chain, iss)).rejects.toEqual(matchBeforehandError("bad-key")),
  );

  test("needs an iss that is text or a URI", () =>
    expect(getLeafSigningKey(leaf.chain, "a b:c")).rejects.toEqual(matchBeforehandError("malformed", "URI")));

  test.each([
    ["is a CA", { ca: true }],
    ["digitalSignature", { usages: ["keyAgreement"] }],
    ["unknown critical", unknownExtension],
    ["1024 bits", { keyType: "RSA", rsaBits: 1024 }],
  ])("is rejected for: %s", async (expectedMessage, options) => {
    const { chain } = await createLeafCertificate(root, { uris: [ISS], ...options });
    await expect(getLeafSigningKey(chain, ISS)).rejects.toEqual(matchBeforehandError("bad-key", expectedMessage));
  });
});

test.each([
  ["no key usage", { middle: { usages: null } }],
  ["the maximum path length", { top: { pathLength: 1 }, middle: { pathLength: 0 } }],
  [
    "permitted names",
    {
      top: { permitted: createDnsNames("example") },
      middle: { permitted: createDnsNames("evals.example"), excluded: createDnsNames("x.evals.example") },
    },
  ],
  [
    "a permitted subject",
    { middle: { permitted: [{ type: "dn", value: "O=Org" }] }, leaf: { subject: "O=org, CN=A" } },
  ],
  ["an unknown extension that is not critical", { middle: createExtension("1.2.3.4", "0500", false) }],
])("a path may have %s", (_, options) => expect(validateChain(options)).resolves.toBeUndefined());

test.each([
  ["is not a CA", { middle: { ca: false } }],
  ["keyCertSign", { middle: { usages: ["digitalSignature"] } }],
  ["path length", { top: { pathLength: 0 } }],
  ["SHA-1", { leaf: { hash: "SHA-1" } }],
  ["SHA-1", { top: { keyType: "RSA" }, middle: { hash: "SHA-1" } }],
  ["1024 bits", { middle: { keyType: "RSA", rsaBits: 1024 } }],
  ...["top", "middle", "leaf"].flatMap((level) => [
    ["unknown critical", { [level]: unknownExtension }],
    ["expired", { [level]: { notAfter: new Date("2029-01-01") } }],
    ["not valid until", { [level]: { notBefore: new Date("2031-01-01") } }],
  ]),
  ["outside the name", { top: { permitted: createDnsNames("other.example") } }],
  ["outside the name", { top: { excluded: createDnsNames("example") } }],
  [
    "outside the name",
    { top: { permitted: createDnsNames("other.example") }, middle: { permitted: createDnsNames("evals.example") } },
  ],
  [
    "outside the name",
    { middle: { permitted: createDnsNames("evals.example") }, leaf: { dns: ["evals.example", "xevals.example"] } },
  ],
  ["outside the name", { middle: { permitted: createDnsNames("other.example") }, leaf: { dns: [], uris: [ISS] } }],
  [
    "outside the name",
    { top: { excluded: [{ type: "url", value: ".example" }] }, leaf: { uris: ["urn:x:y"] }, iss: "urn:x:y" },
  ],
  [
    "outside the name",
    { top: { permitted: [{ type: "email", value: "a.example" }] }, leaf: { emails: ["a@b.a.example"] } },
  ],
  ["outside the name", { top: { permitted: [{ type: "dn", value: "O=Org" }] } }],
  ["policy", { middle: createExtension("2.5.29.36", "3003800100") }], // requireExplicitPolicy: 0
])("a path is rejected for: %s (%#)", (expectedMessage, options) =>
  expect(validateChain(options)).rejects.toEqual(matchBeforehandError("bad-key", expectedMessage)),
);

test("time is checked on every call, to the second", async () => {
  const { chain } = await createLeafCertificate(root, { notAfter: NOW });
  const validateAfter = (ms) => validatePath(chain, root.der, ISS, new Date(NOW.getTime() + ms));
  await expect(validateAfter(1000)).rejects.toEqual(matchBeforehandError("bad-key", "expired"));
  await validateAfter(999);
  await expect(validateAfter(1000)).rejects.toEqual(matchBeforehandError("bad-key", "expired"));
  await expect(validateAfter(Number.NaN)).rejects.toEqual(matchBeforehandError("usage"));
});

test("a leaf cannot be its own anchor", async () => {
  await expect(validatePath(root.chain, root.der, ISS, NOW)).rejects.toEqual(
    matchBeforehandError("bad-key", "anchor itself"),
  );
});

test("the CA of a did:x509 must be on the path, not merely in the chain", async () => {
  const named = await createCa({ subject: "CN=Named" });
  const chain = [...(await createLeafCertificate(root)).chain, named.der];
  const iss = formatDidX509(named, "subject:CN:Leaf");
  expect([await findDidX509Anchor(chain, iss), await findDidX509Anchor(chain, ISS)]).toEqual([named.der, undefined]);
  await expect(validatePath(chain, root.der, iss, NOW)).rejects.toEqual(
    matchBeforehandError("bad-key", "not on the path"),
  );
  await expect(validatePath(chain, named.der, iss, NOW)).rejects.toEqual(matchBeforehandError("bad-key"));
});

test("an anchor is one well-formed CA certificate", async () => {
  expect(await readAnchor(root.der)).toEqual({ subject: "CN=CA 0", notAfter: new Date("2045-01-01") });
  await expect(readAnchor((await createLeafCertificate(root)).der)).rejects.toEqual(
    matchBeforehandError("bad-key", "not a CA"),
  );
  const malformedCas = await Promise.all(
    [createExtension("2.5.29.30", "0500"), createExtension("2.5.29.19", "3000")].map((options) => createCa(options)),
  );
  for (const der of [
    new Uint8Array(0),
    joinBytes([root.der, Uint8Array.of(0)]),
    ...malformedCas.map(({ der }) => der),
  ]) {
    await expect(readAnchor(der)).rejects.toEqual(matchBeforehandError("malformed"));
  }
});

test("a corrupted certificate is rejected with a BeforehandError", async () => {
  const { der } = await createLeafCertificate(root, { uris: [ISS] });
  const property = fc.asyncProperty(createMutationArbitrary(der), async (mutant) => {
    fc.pre(!Buffer.from(der).equals(mutant));
    const rejection = await validatePath([mutant], root.der, ISS, NOW).catch(toBeforehandError);
    expect(["bad-key", "malformed"]).toContain(rejection?.code);
  });
  await fc.assert(property, { numRuns: 300 });
});

describeConformance("real did:x509 statements", (resolvePath) => {
  test.each([
    "ccf/uvm_0.2.10",
    "ccf/cosesign1tool-scitt-a3be7e5",
    "ccf/cts-hashv-cwtclaims-b64url",
    "scitt-cose/valid-ccf-vds2/statement",
  ])("%s", async (name) => {
    const message = decodeSign1(readFileSync(resolvePath("vectors/scitt", `${name}.cose`)), "it");
    const [chain, iss] = [getCertificateChain(message), message.protected.get(15).get(1)];
    expect(await verifySign1(message, message.payload, await getLeafSigningKey(chain, iss))).toBe(true);
    await validatePath(
      chain,
      await findDidX509Anchor(chain, iss),
      iss,
      new Date(new X509Certificate(chain[0]).validFrom),
    );
  });
});
