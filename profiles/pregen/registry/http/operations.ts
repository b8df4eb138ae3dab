import { toJsonSchema } from "@valibot/to-json-schema";
import type { Hono } from "hono";
import type * as v from "valibot";
import { normalizeHonoRoute, normalizeOpenApiRoute, type Operation } from "../../../../src/service/http/openapi.ts";

type OperationRow = readonly [route: string, summary: string, options?: Pick<Operation, "query" | "status">];

const JSON_TYPE = "application/json";
const CREATED = { status: 201 };
const PAGED_QUERY = { query: { "after?": "string" } } as const;
const STATUS_FILTER_QUERY = { query: { ...PAGED_QUERY.query, "status?": "string", "licensee_id?": "string" } } as const;
const ACTION_FILTER_QUERY = {
  query: { ...PAGED_QUERY.query, "action?": "string", "actor?": "string", "licensee_id?": "string" },
} as const;
const SUBJECT_PATH = "/v1/subjects/{subject}";

const OPERATION_ROWS: readonly OperationRow[] = [
  ["GET /keys", "The registry's signed key set"],
  ["GET /version", "The versions of PRE-GEN, its decisions and its policy"],
  ["GET /.well-known/pg-registries.json", "The signed directory that lists this registry"],
  ["GET /.well-known/pg-policy", "The registry's manifest"],
  ["GET /v1/pg/{code}", "Resolve a PG code"],
  ["GET /v1/subjects/index", "Every subject's id, aliases and status"],
  [`GET ${SUBJECT_PATH}`, "One subject"],
  [`GET ${SUBJECT_PATH}/epoch`, "A subject's revocation counter"],
  ["GET /v1/license-requests", "How to request a license", { query: { subject_id: "string" } }],

  ["POST /v1/verify", "Request a signed decision before generating"],
  ["POST /v1/receipts", "Report an output made under an allow"],
  ["POST /v1/receipts/{id}/events", "Report a later stage of that output"],
  ["POST /v1/receipts/{id}/release", "Release an unused allow"],
  ["POST /v1/assertions", "A signed statement about a receipted output"],
  ["POST /v1/observations", "Report a use that needs no license"],
  ["GET /v1/observations/{id}", "One of the provider's observations"],
  ["GET /v1/audit/evidence/{id}", "A decision's evidence bundle"],
  ["POST /v1/license-requests", "Request a license", CREATED],
  ["POST /v1/connections", "Redeem a licensee's one-time code", CREATED],
  ["DELETE /v1/identity-links/{id}", "Unlink an end user"],

  ["POST /v1/subjects", "Register a subject", CREATED],
  ["GET /v1/subjects", "The caller's subjects", PAGED_QUERY],
  [`PATCH ${SUBJECT_PATH}`, "Describe a subject"],
  [`PUT ${SUBJECT_PATH}/key`, "Replace a subject's key, and revoke its licenses"],
  [`POST ${SUBJECT_PATH}/confirm`, "After a restore, confirm the licenses that remain valid"],
  [`POST ${SUBJECT_PATH}/pause`, "Pause a subject, so that every request is refused"],
  [`POST ${SUBJECT_PATH}/resume`, "End the owner's pause"],
  [`POST ${SUBJECT_PATH}/withdraw`, "Withdraw a subject"],
  [`POST ${SUBJECT_PATH}/opt-outs`, "Opt out, after the cooling period", CREATED],
  [`DELETE ${SUBJECT_PATH}/opt-outs/{id}`, "Cancel an opt-out"],
  [`PUT ${SUBJECT_PATH}/vetoes/{id}`, "Veto a provider"],
  [`DELETE ${SUBJECT_PATH}/vetoes/{id}`, "Remove a veto"],
  [`POST ${SUBJECT_PATH}/licenses`, "Issue a license", CREATED],
  [`GET ${SUBJECT_PATH}/licenses`, "A subject's licenses", PAGED_QUERY],
  [`GET ${SUBJECT_PATH}/requests`, "The requests for a license", STATUS_FILTER_QUERY],
  [`POST ${SUBJECT_PATH}/requests/{id}/decline`, "Decline a request"],
  [`GET ${SUBJECT_PATH}/reviews`, "The uses held for review", STATUS_FILTER_QUERY],
  [`POST ${SUBJECT_PATH}/reviews/{id}/approve`, "Approve a held use"],
  [`POST ${SUBJECT_PATH}/reviews/{id}/decline`, "Decline a held use"],
  [`GET ${SUBJECT_PATH}/usage`, "A subject's audit events and decisions", ACTION_FILTER_QUERY],
  ["GET /v1/licenses/{id}", "One license"],
  ["POST /v1/licenses/{id}/revoke", "Revoke a license, wholly or in part"],
  ["PUT /v1/licenses/{id}/entitlement", "Set whether a license's entitlement is active"],
  ["GET /v1/credentials", "The calling account's credentials", PAGED_QUERY],
  ["POST /v1/credentials", "Issue another credential to the calling account", CREATED],
  ["DELETE /v1/credentials/{id}", "Revoke one of the calling account's credentials"],
  ["POST /v1/credentials/revoke-others", "Revoke all of the account's credentials but the calling one"],
  ["POST /v1/connection-codes", "A one-time code to redeem at a provider", CREATED],
  ["DELETE /v1/connections/{id}", "Disconnect from a provider"],

  ["POST /v1/admin/providers", "Register a provider", CREATED],
  ["GET /v1/admin/providers", "The providers", PAGED_QUERY],
  ["PATCH /v1/admin/providers/{id}", "Change a provider's name or receipt key"],
  ["POST /v1/admin/accounts", "Create an account", CREATED],
  ["GET /v1/admin/accounts", "The accounts", PAGED_QUERY],
  ["PATCH /v1/admin/accounts/{id}", "Change an account"],
  ["POST /v1/admin/credentials", "Issue a credential", CREATED],
  ["GET /v1/admin/credentials/{id}", "The credentials of the holder with this id", PAGED_QUERY],
  ["DELETE /v1/admin/credentials/{id}", "Revoke the credential with this id"],
  ["PATCH /v1/admin/subjects/{subject}", "Set a subject's standing"],
  ["POST /v1/admin/subjects/{subject}/transfer", "Transfer a subject to another account, and revoke its licenses"],
  ["GET /v1/admin/subject-reviews", "The subjects and aliases that wait for review", PAGED_QUERY],
  ["PATCH /v1/admin/policy", "Change the policy"],
  ["POST /v1/admin/keys", "Announce the next key", CREATED],
  ["POST /v1/admin/keys/{id}/activate", "Activate a key that the directory lists"],
  ["PUT /v1/admin/directory", "Publish a newer directory"],
  ["GET /v1/admin/events", "The audit chain", PAGED_QUERY],
  ["GET /v1/audit/verify-chain", "Verify a range of the audit chain", { query: { "from?": "integer" } }],
];

const bodySchemas = new WeakMap<object, v.GenericSchema>();

/** Records `schema` as the request body of `handler`, for the OpenAPI document. */
export function attachBodySchema<Handler extends object>(schema: v.GenericSchema, handler: Handler): Handler {
  bodySchemas.set(handler, schema);
  return handler;
}

/** Returns the registry's operations for `/openapi.json`. Rules that JSON Schema cannot express are omitted. */
export function listOperations({ routes }: Hono): Operation[] {
  return OPERATION_ROWS.map(([route, summary, options]) => {
    const handler = routes.find((served) => normalizeHonoRoute(served) === normalizeOpenApiRoute(route))?.handler;
    const body = handler && bodySchemas.get(handler);
    const schema = body && toJsonSchema(body, { target: "draft-2020-12", errorMode: "ignore" });
    const requestTypes = /^(POST|PUT|PATCH) /.test(route) ? [JSON_TYPE] : undefined;
    return { route, summary, requestTypes, schema, responseTypes: [JSON_TYPE], errorType: JSON_TYPE, ...options };
  });
}
