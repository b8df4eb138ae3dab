import type { Context, Hono } from "hono";
import type * as v from "valibot";
import { emptyBodySchema } from "../../format/fields.ts";
import { disconnectProvider, issueCode, newCodeSchema } from "../manage/connections.ts";
import { confirmationSchema, confirmSubject, keyReplacementSchema, replaceSubjectKey } from "../manage/custody.ts";
import {
  entitlementSchema,
  issueLicense,
  newLicenseSchema,
  requireManagedLicense,
  revocationSchema,
  revokeLicense,
  setEntitlement,
  toLicenseView,
} from "../manage/licenses.ts";
import { addOwnCredential, revokeCredential, revokeOtherCredentials } from "../manage/parties.ts";
import { resolveLicenseRequest, resolveReview } from "../manage/requests.ts";
import {
  cancelOptOut,
  changeSubject,
  descriptionSchema,
  fileOptOut,
  type ManagedSubject,
  newSubjectSchema,
  optOutSchema,
  registerSubject,
  setPaused,
  setVeto,
  updateSubjectDescription,
} from "../manage/subjects.ts";
import type { Registry } from "../registry.ts";
import { formatActor } from "../state/records.ts";
import type { Transaction } from "../state/transaction.ts";
import { requireManagedSubject, toOwnerView } from "../subjects.ts";
import type { AuthenticatedRequest, Handler, RouteGuard } from "./route-guard.ts";

const ACCOUNT_ROLE = ["account"] as const;
/** The operator may read and restrict a subject, but only its owner may grant rights. */
const ACCOUNT_OR_OPERATOR = ["account", "operator"] as const;
const SUBJECT_PATH = "/v1/subjects/:subject";

/** Adds the routes of an account: its subjects as a rights-holder, and its connections as a licensee. */
export function addHolderRoutes(app: Hono, guard: RouteGuard, { store }: Registry): void {
  const handleSubjectWrite = <Body>(
    roles: typeof ACCOUNT_ROLE | typeof ACCOUNT_OR_OPERATOR,
    schema: v.GenericSchema<unknown, Body>,
    applyChange: (tx: Transaction, managed: ManagedSubject, request: AuthenticatedRequest<Body>) => Promise<object>,
    options?: { status: 201 },
  ): Handler =>
    guard.handleWrite(
      roles,
      schema,
      async (tx, request) =>
        applyChange(
          tx,
          { ...request, subject: await requireManagedSubject(tx, request.caller, request.param("subject")) },
          request,
        ),
      options,
    );
  const handleSubjectRead = (readResponse: (subjectId: string, c: Context) => Promise<object>): Handler =>
    guard.handleRead(ACCOUNT_OR_OPERATOR, async ({ caller, param }, c) =>
      readResponse((await requireManagedSubject(store, caller, param("subject"))).subject_id, c),
    );
  const getUnixTime = async (): Promise<number> => (await store.getTime()) / 1000;

  app.post(
    "/v1/subjects",
    guard.handleWrite(ACCOUNT_ROLE, newSubjectSchema, (tx, { caller, body }) => registerSubject(tx, caller, body), {
      status: 201,
    }),
  );
  app.get(
    "/v1/subjects",
    guard.handleRead(ACCOUNT_OR_OPERATOR, ({ caller }, c) =>
      guard.listRecords(c, "subject", caller.role === "operator" ? null : caller.id, toOwnerView),
    ),
  );
  app.patch(
    SUBJECT_PATH,
    handleSubjectWrite(ACCOUNT_ROLE, descriptionSchema, (tx, managed, { body }) =>
      updateSubjectDescription(tx, managed, body),
    ),
  );
  app.put(
    `${SUBJECT_PATH}/key`,
    handleSubjectWrite(ACCOUNT_ROLE, keyReplacementSchema, (tx, managed, { body }) =>
      replaceSubjectKey(tx, managed, body),
    ),
  );
  app.post(
    `${SUBJECT_PATH}/confirm`,
    handleSubjectWrite(ACCOUNT_ROLE, confirmationSchema, (tx, managed, { body }) => confirmSubject(tx, managed, body)),
  );
  app.post(
    `${SUBJECT_PATH}/pause`,
    handleSubjectWrite(ACCOUNT_ROLE, emptyBodySchema, (tx, managed) => setPaused(tx, managed, true)),
  );
  app.post(
    `${SUBJECT_PATH}/resume`,
    handleSubjectWrite(ACCOUNT_ROLE, emptyBodySchema, (tx, managed) => setPaused(tx, managed, false)),
  );
  app.post(
    `${SUBJECT_PATH}/withdraw`,
    handleSubjectWrite(ACCOUNT_OR_OPERATOR, emptyBodySchema, (tx, managed) =>
      changeSubject(tx, managed, "subject_withdrawn", { status: "withdrawn" }),
    ),
  );
  app.post(
    `${SUBJECT_PATH}/opt-outs`,
    handleSubjectWrite(ACCOUNT_OR_OPERATOR, optOutSchema, (tx, managed, { body }) => fileOptOut(tx, managed, body), {
      status: 201,
    }),
  );
  app.delete(
    `${SUBJECT_PATH}/opt-outs/:id`,
    handleSubjectWrite(ACCOUNT_OR_OPERATOR, emptyBodySchema, (tx, managed, { param }) =>
      cancelOptOut(tx, managed, param("id")),
    ),
  );
  app.put(
    `${SUBJECT_PATH}/vetoes/:id`,
    handleSubjectWrite(ACCOUNT_ROLE, emptyBodySchema, (tx, managed, { param }) =>
      setVeto(tx, managed, param("id"), true),
    ),
  );
  app.delete(
    `${SUBJECT_PATH}/vetoes/:id`,
    handleSubjectWrite(ACCOUNT_ROLE, emptyBodySchema, (tx, managed, { param }) =>
      setVeto(tx, managed, param("id"), false),
    ),
  );

  app.post(
    `${SUBJECT_PATH}/licenses`,
    handleSubjectWrite(ACCOUNT_ROLE, newLicenseSchema, (tx, managed, { body }) => issueLicense(tx, managed, body), {
      status: 201,
    }),
  );
  app.get(
    `${SUBJECT_PATH}/licenses`,
    handleSubjectRead(async (id, c) => {
      const time = await getUnixTime();
      return guard.listRecords(c, "license", id, (license) => toLicenseView(license, time));
    }),
  );
  app.get(
    "/v1/licenses/:id",
    guard.handleRead(ACCOUNT_OR_OPERATOR, async ({ caller, param }) =>
      toLicenseView((await requireManagedLicense(store, caller, param("id"), true)).license, await getUnixTime()),
    ),
  );
  app.post(
    "/v1/licenses/:id/revoke",
    guard.handleWrite(ACCOUNT_OR_OPERATOR, revocationSchema, async (tx, { caller, param, body }) =>
      revokeLicense(tx, await requireManagedLicense(tx, caller, param("id")), body),
    ),
  );
  app.put(
    "/v1/licenses/:id/entitlement",
    guard.handleWrite(ACCOUNT_ROLE, entitlementSchema, async (tx, { caller, param, body }) =>
      setEntitlement(tx, await requireManagedLicense(tx, caller, param("id")), body.active),
    ),
  );

  app.get(
    `${SUBJECT_PATH}/requests`,
    handleSubjectRead((id, c) => guard.listRecords(c, "license-request", id)),
  );
  app.post(
    `${SUBJECT_PATH}/requests/:id/decline`,
    handleSubjectWrite(ACCOUNT_ROLE, emptyBodySchema, (tx, managed, { param }) =>
      resolveLicenseRequest(tx, managed, param("id")),
    ),
  );
  app.get(
    `${SUBJECT_PATH}/reviews`,
    handleSubjectRead((id, c) => guard.listRecords(c, "review", id)),
  );
  app.post(
    `${SUBJECT_PATH}/reviews/:id/approve`,
    handleSubjectWrite(ACCOUNT_ROLE, emptyBodySchema, (tx, managed, { param }) =>
      resolveReview(tx, managed, param("id"), "approved"),
    ),
  );
  app.post(
    `${SUBJECT_PATH}/reviews/:id/decline`,
    handleSubjectWrite(ACCOUNT_OR_OPERATOR, emptyBodySchema, (tx, managed, { param }) =>
      resolveReview(tx, managed, param("id"), "declined"),
    ),
  );

  app.get(
    `${SUBJECT_PATH}/usage`,
    handleSubjectRead((id, c) => guard.listUsage(c, id)),
  );

  app.get(
    "/v1/credentials",
    guard.handleRead(ACCOUNT_ROLE, ({ caller }, c) => guard.listRecords(c, "credential", formatActor(caller))),
  );
  app.post(
    "/v1/credentials",
    guard.handleWrite(ACCOUNT_ROLE, emptyBodySchema, (tx, { caller }) => addOwnCredential(tx, caller), { status: 201 }),
  );
  app.delete(
    "/v1/credentials/:id",
    guard.handleWrite(ACCOUNT_ROLE, emptyBodySchema, (tx, { caller, param }) =>
      revokeCredential(tx, caller, param("id")),
    ),
  );
  app.post(
    "/v1/credentials/revoke-others",
    guard.handleWrite(ACCOUNT_ROLE, emptyBodySchema, async (tx, { caller }) => ({
      revoked: await revokeOtherCredentials(tx, caller, caller.credential_id),
    })),
  );

  app.post(
    "/v1/connection-codes",
    guard.handleWrite(ACCOUNT_ROLE, newCodeSchema, (tx, { caller, body }) => issueCode(tx, caller, body.provider_id), {
      status: 201,
    }),
  );
  app.delete(
    "/v1/connections/:id",
    guard.handleWrite(ACCOUNT_ROLE, emptyBodySchema, (tx, { caller, param }) =>
      disconnectProvider(tx, caller, param("id")),
    ),
  );
}
