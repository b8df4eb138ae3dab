import * as v from "valibot";
import { toBeforehandError } from "../../../src/util/errors.ts";
import { parseJson, parseWithSchema } from "../../../src/util/schemas.ts";
import { sha256Hex, toCanonicalBytes, toCanonicalJson } from "../format/canonical.ts";
import { computeCheckCharacter, createLicenseId, formatSubjectCode } from "../format/code.ts";
import { parseStrictJson } from "../format/json.ts";
import { isSignatureValid, parseVerifyingKey } from "../format/keys.ts";
import { verifyLicenseSignatures } from "../format/license.ts";
import { jsonObjectSchema, nonEmptyStringSchema } from "../format/schema.ts";
import { acceptDirectory, checkNamespace } from "./directory.ts";

// The standard's Level 1 conformance protocol: one JSON request, one JSON response.

type Operation = (input: Uint8Array) => Promise<object>;

/** @param errorResponse The response to a rejected request, since the conformance runner always expects one. */
function defineOperation<const Members extends v.ObjectEntries>(
  members: Members,
  handleRequest: (request: v.InferOutput<v.ObjectSchema<Members, undefined>>) => object | Promise<object>,
  errorResponse: object = {},
): Operation {
  return async (input) => {
    try {
      return await handleRequest(
        parseWithSchema(parseStrictJson(input, "the request"), v.object(members), "the request", "usage"),
      );
    } catch (error) {
      return { ...errorResponse, error: toBeforehandError(error).message };
    }
  };
}

const [stringSchema, numberSchema] = [v.string(), v.number()];
const INVALID_RESPONSE = { valid: false };

function defineSubjectCodeOperation(issuer: v.GenericSchema<unknown, string>): Operation {
  return defineOperation({ issuer, serial: numberSchema }, (request) => ({
    code: formatSubjectCode(request.issuer, request.serial),
  }));
}

function defineLicenseIdOperation(issuer: v.GenericSchema<unknown, string>): Operation {
  return defineOperation(
    { issuer, license_class: stringSchema, subject_serial: numberSchema, tail: stringSchema },
    (request) => ({
      license_id: createLicenseId(request.issuer, request.license_class, request.subject_serial, request.tail),
    }),
  );
}

const OPERATIONS: Readonly<Record<string, Operation>> = {
  canonical_json: defineOperation({ input: v.unknown() }, ({ input }) => {
    const canonical = toCanonicalJson(input);
    return { canonical_utf8: canonical, sha256_hex: sha256Hex(canonical) };
  }),

  verify_signature: defineOperation(
    { message: v.unknown(), public_key_hex: stringSchema, signature_hex: stringSchema },
    async (request) => ({
      valid: await isSignatureValid(
        parseVerifyingKey(request.public_key_hex),
        toCanonicalBytes(request.message),
        request.signature_hex,
      ),
    }),
    INVALID_RESPONSE,
  ),

  verify_license: defineOperation(
    {
      body: jsonObjectSchema,
      license_id: stringSchema,
      subject_public_key_hex: stringSchema,
      subject_signature_hex: stringSchema,
      operator_public_key_hex: stringSchema,
      operator_signature_hex: stringSchema,
    },
    async (request) => {
      const license = {
        license_id: request.license_id,
        signed_body: request.body,
        subject_signature: request.subject_signature_hex,
        operator_signature: request.operator_signature_hex,
      };
      const keys = {
        subject: parseVerifyingKey(request.subject_public_key_hex),
        operator: parseVerifyingKey(request.operator_public_key_hex),
      };
      const { subject, operator } = await verifyLicenseSignatures(license, keys);
      return { subject_valid: subject, operator_valid: operator };
    },
    { subject_valid: false, operator_valid: false },
  ),

  verify_directory: defineOperation(
    { directory: v.unknown(), steward_public_key_hex: stringSchema, min_sequence: v.optional(numberSchema) },
    async (request) => {
      await acceptDirectory(request.directory, {
        stewardKeys: [request.steward_public_key_hex],
        minSequence: request.min_sequence,
      });
      return { valid: true };
    },
    INVALID_RESPONSE,
  ),

  check_namespace: defineOperation(
    { directory: v.unknown(), steward_public_key_hex: stringSchema, code: stringSchema, signer_key_id: stringSchema },
    async (request) => {
      const directory = await acceptDirectory(request.directory, { stewardKeys: [request.steward_public_key_hex] });
      return { result: checkNamespace(directory, request.code, request.signer_key_id) };
    },
    { result: "unknown_issuer" },
  ),

  pg_check_char: defineOperation({ body: stringSchema }, ({ body }) => ({
    check_char: computeCheckCharacter(body) ?? null,
  })),
  pg_verify_check_char: defineOperation(
    { body: stringSchema, check_char: stringSchema },
    (request) => ({ valid: computeCheckCharacter(request.body) === request.check_char }),
    INVALID_RESPONSE,
  ),
  pg_subject_code: defineSubjectCodeOperation(v.optional(v.literal(""), "")),
  pg_license_id: defineLicenseIdOperation(v.optional(v.literal(""), "")),
  pg_issuer_subject_code: defineSubjectCodeOperation(nonEmptyStringSchema),
  pg_issuer_license_id: defineLicenseIdOperation(nonEmptyStringSchema),
};

/**
 * Runs the operation in `input`. Throws only if it has no `op`; JSON that §2 forbids gets the operation's error
 * response.
 */
export async function handleLevel1Request(input: Uint8Array): Promise<object> {
  const { op } = parseJson(input, v.object({ op: stringSchema }), "the request", "usage");
  return Object.hasOwn(OPERATIONS, op) ? (OPERATIONS[op] as Operation)(input) : { unsupported: true };
}
