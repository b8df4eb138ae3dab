import type { Hono } from "hono";
import * as v from "valibot";
import { quote } from "../../../../src/util/text.ts";
import type { JsonObject } from "../../format/canonical.ts";
import { DECISION_V1 } from "../../format/decision.ts";
import { emptyBodySchema } from "../../format/fields.ts";
import { observationSchema } from "../../format/observation.ts";
import { lifecycleRequestSchema, receiptRequestSchema } from "../../format/receipt.ts";
import { REQUEST_MEMBERS, verifyRequestSchema } from "../../format/request.ts";
import { loadDecisionContext } from "../decide/context.ts";
import { issueDecision } from "../decide/decide.ts";
import { RegistryHttpError } from "../errors.ts";
import { redeemCode, redemptionSchema, revokeLink } from "../manage/connections.ts";
import { identifyLicensee, licenseRequestSchema, requestLicense } from "../manage/requests.ts";
import type { Registry } from "../registry.ts";
import { createEvidence } from "../report/evidence.ts";
import { readObservation, recordObservation } from "../report/observations.ts";
import { type DecisionReport, fileReceipt, issueAssertion, recordStage, releaseAllow } from "../report/receipts.ts";
import type { Transaction } from "../state/transaction.ts";
import { createJsonResponse, parseRequest } from "./json.ts";
import { attachBodySchema } from "./operations.ts";
import { ANY_ROLE, type AuthenticatedRequest, type Handler, type RouteGuard } from "./route-guard.ts";

/** Small, because the registry signs and stores the request even for an anonymous caller. */
const MAX_VERIFY_BODY_BYTES = 8 * 1024;
const PROVIDER_ROLE = ["provider"] as const;

/** Adds the provider operations of §5. */
export function addProviderRoutes(app: Hono, guard: RouteGuard, registry: Registry): void {
  const { store, sequencer } = registry;

  const handleVerify = guard.handlePublic(
    (c, presented) => {
      const expected = c.req.header("x-prampta-expected-schema-version");
      if (expected && expected !== DECISION_V1) {
        throw new RegistryHttpError(
          409,
          "schema_version_mismatch",
          `this registry signs ${DECISION_V1}, but X-Prampta-Expected-Schema-Version is ${quote(expected)}`,
        );
      }
      return guard.withBody(c, MAX_VERIFY_BODY_BYTES, undefined, async (value) => {
        const request = parseRequest(value, verifyRequestSchema);
        const echoedUse = mergeUnknownMembers(request.intended_use, (value as JsonObject).intended_use ?? {});
        const decision = await sequencer.runWithPrefetch(
          (records) => loadDecisionContext(records, presented, request),
          (tx, context) => issueDecision(tx, { presented, request, echoedUse }, context),
        );
        return createJsonResponse(await decision.json);
      });
    },
    { isDecision: true },
  );
  app.post("/v1/verify", attachBodySchema(v.object(REQUEST_MEMBERS), handleVerify));

  const handleDecisionReport = <Body>(
    schema: v.GenericSchema<unknown, Body>,
    getDecisionId: (request: AuthenticatedRequest<Body>) => string,
    applyChange: (tx: Transaction, report: DecisionReport, body: Body) => Promise<object>,
  ): Handler =>
    guard.handleWrite(PROVIDER_ROLE, schema, (tx, { body }, report: DecisionReport) => applyChange(tx, report, body), {
      prepare: async (request) => ({
        ...request,
        recorded: (await store.listDecisionEvents(getDecisionId(request), 1))[0],
      }),
    });
  const getIdFromBody = ({ body }: AuthenticatedRequest<{ decision_id: string }>): string => body.decision_id;
  const getIdFromPath = ({ param }: AuthenticatedRequest): string => param("id");

  app.post("/v1/receipts", handleDecisionReport(receiptRequestSchema, getIdFromBody, fileReceipt));
  app.post("/v1/receipts/:id/events", handleDecisionReport(lifecycleRequestSchema, getIdFromPath, recordStage));
  app.post("/v1/receipts/:id/release", handleDecisionReport(v.unknown(), getIdFromPath, releaseAllow));
  app.post(
    "/v1/assertions",
    handleDecisionReport(v.object({ decision_id: v.string() }), getIdFromBody, issueAssertion),
  );

  app.post(
    "/v1/observations",
    guard.handleWrite(PROVIDER_ROLE, observationSchema, (tx, { caller, body }) => recordObservation(tx, caller, body), {
      rules: { allowFractions: true },
    }),
  );
  app.get(
    "/v1/observations/:id",
    guard.handleRead(PROVIDER_ROLE, ({ caller, param }) => readObservation(store, caller, param("id"))),
  );

  app.get(
    "/v1/audit/evidence/:id",
    guard.handleRead(ANY_ROLE, ({ caller, param }) => createEvidence(registry, caller, param("id"))),
  );

  app.post(
    "/v1/license-requests",
    guard.handleWrite(
      ["provider", "account"],
      licenseRequestSchema,
      (tx, { caller, licenseeId, body }) => requestLicense(tx, caller, licenseeId, body),
      {
        status: 201,
        prepare: async ({ caller, licenseeId }) =>
          guard.throttle.admitLicenseRequest(await identifyLicensee(store, caller, licenseeId)),
      },
    ),
  );
  app.post(
    "/v1/connections",
    guard.handleWrite(PROVIDER_ROLE, redemptionSchema, (tx, { caller, body }) => redeemCode(tx, caller, body), {
      status: 201,
    }),
  );
  app.delete(
    "/v1/identity-links/:id",
    guard.handleWrite(PROVIDER_ROLE, emptyBodySchema, (tx, { caller, param }) => revokeLink(tx, caller, param("id"))),
  );
}

/** R-8 requires echoing unknown members too. They are rare and merging is slow, so the common case skips it. */
function mergeUnknownMembers(known: JsonObject, received: object): JsonObject {
  return Object.keys(received).every((name) => Object.hasOwn(known, name)) ? known : { ...received, ...known };
}
