import type { Hono } from "hono";
import { parseIntegerParameter } from "../../../../src/service/http/request.ts";
import { emptyBodySchema } from "../../format/fields.ts";
import { jsonObjectSchema } from "../../format/schema.ts";
import { transferSchema, transferSubject } from "../manage/custody.ts";
import { activateKey, announceKey, publishDirectory } from "../manage/keys.ts";
import {
  accountChangeSchema,
  addAccount,
  addCredential,
  addProvider,
  changeParty,
  holderSchema,
  newAccountSchema,
  newCredentialSchema,
  newProviderSchema,
  providerChangeSchema,
  revokeCredential,
} from "../manage/parties.ts";
import { changePolicy, policySchema } from "../manage/policy.ts";
import { getSubjectReview, setStanding, standingSchema } from "../manage/subjects.ts";
import type { Registry } from "../registry.ts";
import { getChainStatus } from "../report/chain.ts";
import { formatActor, OPEN_REVIEWS } from "../state/records.ts";
import { requireSubject } from "../subjects.ts";
import { parseRequest } from "./json.ts";
import { PAGE_SIZE } from "./pages.ts";
import type { RouteGuard } from "./route-guard.ts";

const OPERATOR_ROLE = ["operator"] as const;
const CREATED = { status: 201 } as const;

export function addOperatorRoutes(root: Hono, guard: RouteGuard, { store }: Registry): void {
  const app = root.basePath("/v1/admin");

  app.post(
    "/providers",
    guard.handleWrite(OPERATOR_ROLE, newProviderSchema, (tx, { body }) => addProvider(tx, body), CREATED),
  );
  app.get(
    "/providers",
    guard.handleRead(OPERATOR_ROLE, (_, c) => guard.listRecords(c, "provider", null)),
  );
  app.patch(
    "/providers/:id",
    guard.handleWrite(OPERATOR_ROLE, providerChangeSchema, (tx, { param, body }) =>
      changeParty(tx, "provider", param("id"), body),
    ),
  );

  app.post(
    "/accounts",
    guard.handleWrite(OPERATOR_ROLE, newAccountSchema, (tx, { body }) => addAccount(tx, body), CREATED),
  );
  app.get(
    "/accounts",
    guard.handleRead(OPERATOR_ROLE, (_, c) => guard.listRecords(c, "account", null)),
  );
  app.patch(
    "/accounts/:id",
    guard.handleWrite(OPERATOR_ROLE, accountChangeSchema, (tx, { param, body }) =>
      changeParty(tx, "account", param("id"), body),
    ),
  );

  app.post(
    "/credentials",
    guard.handleWrite(OPERATOR_ROLE, newCredentialSchema, (tx, { body }) => addCredential(tx, body), CREATED),
  );
  app.get(
    "/credentials/:holder",
    guard.handleRead(OPERATOR_ROLE, ({ param }, c) =>
      guard.listRecords(c, "credential", formatActor(parseRequest(param("holder"), holderSchema))),
    ),
  );
  app.delete(
    "/credentials/:id",
    guard.handleWrite(OPERATOR_ROLE, emptyBodySchema, (tx, { caller, param }) =>
      revokeCredential(tx, caller, param("id")),
    ),
  );

  app.patch(
    "/subjects/:subject",
    guard.handleWrite(OPERATOR_ROLE, standingSchema, async (tx, { caller, param, body }) =>
      setStanding(tx, { caller, subject: await requireSubject(tx, param("subject")) }, body),
    ),
  );
  app.post(
    "/subjects/:subject/transfer",
    guard.handleWrite(OPERATOR_ROLE, transferSchema, async (tx, { caller, param, body }) =>
      transferSubject(tx, { caller, subject: await requireSubject(tx, param("subject")) }, body.owner),
    ),
  );
  app.get(
    "/subject-reviews",
    guard.handleRead(OPERATOR_ROLE, async (_, c) => {
      const rows = await store.list("subject-review", OPEN_REVIEWS, c.req.query("after") ?? "", PAGE_SIZE);
      const items = await Promise.all(rows.map(([subjectId]) => getSubjectReview(store, subjectId)));
      return { items, next: rows[PAGE_SIZE - 1]?.[0] ?? null };
    }),
  );

  app.patch(
    "/policy",
    guard.handleWrite(OPERATOR_ROLE, policySchema, (tx, { body }) => changePolicy(tx, body)),
  );
  app.post("/keys", guard.handleWrite(OPERATOR_ROLE, emptyBodySchema, announceKey, CREATED));
  app.post(
    "/keys/:id/activate",
    guard.handleWrite(OPERATOR_ROLE, emptyBodySchema, (tx, { param }) => activateKey(tx, param("id"))),
  );
  app.put(
    "/directory",
    guard.handleWrite(OPERATOR_ROLE, jsonObjectSchema, (tx, { body }) => publishDirectory(tx, body)),
  );

  app.get(
    "/events",
    guard.handleRead(OPERATOR_ROLE, async (_, c) => {
      const rows = await store.listEvents((parseIntegerParameter(c, "after") ?? -1) + 1, PAGE_SIZE);
      return { items: rows.map(({ event }) => event), next: rows[PAGE_SIZE - 1]?.index ?? null };
    }),
  );
  root.get(
    "/v1/audit/verify-chain",
    guard.handleRead(OPERATOR_ROLE, (_, c) => getChainStatus(store, parseIntegerParameter(c, "from") ?? 0)),
  );
}
