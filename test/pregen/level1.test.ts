import { execFileSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { expect, test } from "vitest";
import { encodeDirectory } from "../../profiles/pregen/format/directory.ts";
import { isSignatureValid } from "../../profiles/pregen/format/keys.ts";
import {
  acceptDirectory,
  parseVerifyingKey,
  STEWARD_KEYS,
  verifyAuditChain,
  verifyPastDecision,
} from "../../profiles/pregen/index.ts";
import { describeConformance } from "../support/conformance.ts";
import { matchBeforehandError } from "../support/matchers.ts";
import { CLI_PATH } from "../support/service.ts";

/** Runs one adapter process per case, which must exit 0, as the standard's runner does. */
function callAdapter(request) {
  const input = typeof request === "string" ? request : JSON.stringify(request);
  return JSON.parse(execFileSync(process.execPath, [CLI_PATH, "pregen", "adapter"], { input }).toString());
}

/** Returns every case in the vectors, and those that the runner derives, as [request, response]. */
function buildCases(
  { operator_key, canonical_json, signing, license_countersignature: license, namespace, pg_code },
  addendum,
) {
  const { directory, steward_public_key_hex } = namespace;
  const buildCanonicalCase = (input, { canonical_utf8, sha256_hex }) => [
    { op: "canonical_json", input },
    { canonical_utf8, sha256_hex },
  ];
  const buildSignatureCase = (message, { signature_hex }, valid) => [
    { op: "verify_signature", message, public_key_hex: operator_key.public_hex, signature_hex },
    { valid },
  ];
  const buildCountersignatureCase = (license_id, operator_valid) => [
    { ...license, op: "verify_license", license_id, operator_public_key_hex: operator_key.public_hex },
    { subject_valid: true, operator_valid },
  ];
  const buildCasesForOperation = (op, cases, response) =>
    cases.map(({ [response]: expected, ...request }) => [{ op, ...request }, { [response]: expected }]);
  const buildCheckCharCases = (cases, valid) =>
    buildCasesForOperation(
      "pg_verify_check_char",
      cases.map((vector) => ({ ...vector, valid })),
      "valid",
    );
  const addStewardKey = (cases) => cases.map((vector) => ({ directory, steward_public_key_hex, ...vector }));
  return [
    ...canonical_json.map((vector) => buildCanonicalCase(vector.input, vector)),
    ...signing.flatMap((vector) => [
      buildCanonicalCase(vector.body, vector),
      buildSignatureCase(vector.body, vector, true),
      buildSignatureCase({ ...vector.body, conformance_tampered: true }, vector, false),
    ]),
    buildCountersignatureCase(license.license_id, true),
    buildCountersignatureCase(`${license.license_id.slice(0, -1)}A`, false),
    ...buildCasesForOperation("verify_directory", addStewardKey(namespace.directory_cases), "valid"),
    ...buildCasesForOperation(
      "check_namespace",
      addStewardKey([...namespace.namespace_cases, ...addendum.namespace.namespace_cases]),
      "result",
    ),
    ...buildCasesForOperation("pg_check_char", pg_code.check_char, "check_char"),
    ...buildCheckCharCases([...pg_code.rejects, ...pg_code.issuer_rejects, ...addendum.pg_code.length_rejects], false),
    ...buildCheckCharCases(addendum.pg_code.length_accepts, true),
    ...buildCasesForOperation("pg_subject_code", pg_code.subject_code, "code"),
    ...buildCasesForOperation("pg_license_id", pg_code.license_id, "license_id"),
    ...buildCasesForOperation("pg_issuer_subject_code", pg_code.issuer_subject_code, "code"),
    ...buildCasesForOperation("pg_issuer_license_id", pg_code.issuer_license_id, "license_id"),
  ];
}

describeConformance("PRE-GEN Level 1", (resolvePath) => {
  const readVector = (name) => JSON.parse(readFileSync(resolvePath("vectors/pregen", name), "utf8"));
  const vectors = readVector("vectors.json");
  const cases = buildCases(vectors, readVector("vectors-addendum.json"));

  test("no case is omitted", () => expect(cases).toHaveLength(101));

  test.each(cases.map(([request, response]) => [request.op, request, response]))(
    "case %#: %s",
    (_, request, response) => {
      expect(callAdapter(request)).toMatchObject(response);
    },
  );

  test("the signed vectors also pass the full verifier", async () => {
    const { public_hex, fingerprint } = vectors.operator_key;
    const trust = { operatorKeys: [public_hex] };
    const [decision, , ...events] = vectors.signing;
    const verified = await verifyPastDecision({ ...decision.body, operator_signature: decision.signature_hex }, trust);
    expect(verified).toMatchObject({ disposition: "allow", hash: decision.sha256_hex });
    const chain = events.map((vector) => ({
      ...vector.body,
      event_hash: vector.sha256_hex,
      signature: vector.signature_hex,
      signing_key_id: fingerprint,
    }));
    expect((await verifyAuditChain(chain, trust)).last).toEqual(chain[1]);
  });

  test("the real steward's v3 directory has a valid signature, and is rejected for its schema", async () => {
    const directory = readVector("published-directory-v3.json");
    expect(
      await isSignatureValid(parseVerifyingKey(STEWARD_KEYS[0]), encodeDirectory(directory), directory.signature),
    ).toBe(true);
    await expect(acceptDirectory(directory)).rejects.toEqual(matchBeforehandError("malformed", "schema"));
  });
});

test("the adapter responds to requests that it cannot process, and exits 0", () => {
  expect(callAdapter({ op: "constructor" })).toEqual({ unsupported: true });
  expect(callAdapter({ op: "pg_verify_check_char", body: "00004²", check_char: "*" })).toEqual({ valid: false });
  expect(callAdapter({ op: "verify_signature", message: {}, public_key_hex: "zz", signature_hex: "" }).valid).toBe(
    false,
  );
  for (const number of ["1.5", "1.0", "9007199254740992"]) {
    expect(callAdapter(`{"op":"canonical_json","input":${number}}`)).toEqual({
      error: expect.stringContaining("not an integer"),
    });
  }
});
