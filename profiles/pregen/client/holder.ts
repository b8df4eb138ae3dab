import type * as v from "valibot";
import { BeforehandError, getErrorMessage } from "../../../src/util/errors.ts";
import { parseWithSchema } from "../../../src/util/schemas.ts";
import { quote } from "../../../src/util/text.ts";
import type { JsonObject } from "../format/canonical.ts";
import type { SigningKey } from "../format/keys.ts";
import { signLicenseBody } from "../format/license.ts";
import { createLicenseBody, termsSchema } from "../format/license-terms.ts";
import type { RegistryHttpClient } from "./http-client.ts";

// The rights-holder's operations that take more than one request. `client` has an account's token.

export type LicenseTerms = v.InferInput<typeof termsSchema>;

export interface IssueLicenseOptions {
  /** The license request that this license approves. */
  readonly requestId?: string | undefined;
  /** Returns the subject's private key. It is called only under self custody, where it is required. */
  readonly loadSubjectKey?: (() => SigningKey | Promise<SigningKey>) | undefined;
}

/**
 * Issues a license with `terms`. Under self custody the body is completed and signed locally, so the registry cannot
 * influence what the subject's key signs.
 * @param subject The subject's id or, under managed custody only, its PG code.
 * @returns The registry's record of the license.
 * @throws BeforehandError `usage` if `terms`, `subject` or the key is invalid, or as `sendRequest` does.
 */
export async function issueLicense(
  client: RegistryHttpClient,
  subject: string,
  terms: LicenseTerms,
  { requestId, loadSubjectKey }: IssueLicenseOptions = {},
): Promise<JsonObject> {
  const parsedTerms = parseWithSchema(terms, termsSchema, "the license", "usage");
  const subjectPath = `/v1/subjects/${encodeURIComponent(subject)}`;
  const submitLicense = (members: object): Promise<JsonObject> =>
    client.sendRequest("POST", `${subjectPath}/licenses`, { body: { ...members, request_id: requestId } });
  const { subject_id, key_custody, public_key_hex } = await client.sendRequest("GET", subjectPath);
  if (key_custody !== "self") return submitLicense({ terms: parsedTerms });

  // One key may sign for several subjects, and only the registry attests which of them a PG code denotes.
  if (subject_id !== subject) {
    throw new BeforehandError(
      "usage",
      `a license under self custody needs the subject's id, not ${quote(subject)}; the registry reports ${quote(subject_id)}`,
    );
  }
  const key = await loadSubjectKey?.();
  if (!key)
    throw new BeforehandError("usage", `${quote(subject)} is under self custody, so loadSubjectKey is required`);
  if (key.hex !== public_key_hex) {
    const reason = { kind: "subject-key-mismatch" };
    throw new BeforehandError("usage", `the signing key ${key.id} is not the subject's key`, { reason });
  }
  const body = createLicenseBody(parsedTerms, subject, Math.floor(Date.now() / 1000));
  return submitLicense({ terms: body, subject_signature: await signLicenseBody(body, key) });
}

/**
 * Issues a new token for the account, and uses it to revoke all others, so that one valid token always exists.
 * @param storeToken Awaited before the revocation, which may be committed even if this function then throws.
 * @returns The new `credential_id` and `token`, and the ids of the `revoked` credentials.
 * @throws BeforehandError `unavailable` if the revocation fails, or as `sendRequest` does.
 */
export async function rotateAccountToken(
  client: RegistryHttpClient,
  storeToken: (token: string) => unknown,
): Promise<JsonObject> {
  const issued = await client.sendRequest("POST", "/v1/credentials");
  const token = issued.token as string;
  await storeToken(token);
  try {
    const { revoked } = await client.withToken(token).sendRequest("POST", "/v1/credentials/revoke-others");
    return { ...issued, revoked };
  } catch (cause) {
    throw new BeforehandError("unavailable", `cannot revoke the other tokens: ${getErrorMessage(cause)}`, { cause });
  }
}
