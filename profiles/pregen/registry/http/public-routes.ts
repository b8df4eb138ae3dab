import type { Hono } from "hono";
import { parseCode, TEST_SERIAL_FLOOR } from "../../format/code.ts";
import { DECISION_V1 } from "../../format/decision.ts";
import { DIRECTORY_PATH, POLICY_PATH } from "../../format/directory.ts";
import { POLICY_VERSION } from "../../format/reasons.ts";
import { requireCredential } from "../callers.ts";
import { RegistryHttpError } from "../errors.ts";
import { createKeySet, isPubliclyListed } from "../manage/keys.ts";
import { getLicenseStatus } from "../manage/licenses.ts";
import { PUBLISHED_VOCABULARY } from "../manage/vocabulary.ts";
import type { Registry } from "../registry.ts";
import { type Counters, getConfig, SINGLETON_ID } from "../state/records.ts";
import type { RegistryStore } from "../state/store.ts";
import {
  canManage,
  findSubject,
  getEffectiveStatus,
  requireOwnNamespace,
  requireSubject,
  toOwnerView,
  toPublicView,
} from "../subjects.ts";
import { createJsonResponse } from "./json.ts";
import type { RouteGuard } from "./route-guard.ts";
import { getPublicAliases, mayReadAllAliases, SubjectIndex } from "./subject-index.ts";

/** The date of the draft that this registry implements. */
const PREGEN_DRAFT = "2026-10-03";
/** Cyrillic uppercase homoglyphs, and the Latin letters that they map to. */
const HOMOGLYPHS = ["АВЕКМНОРСТУХЅЈ", "ABEKMHOPCTYXSJ"] as const;
const FULLWIDTH_OFFSET = 0xfee0;

/** Adds the routes that need no credential. */
export function addPublicRoutes(app: Hono, guard: RouteGuard, { store, vault }: Registry): void {
  app.get(
    "/keys",
    guard.handlePublic(async () => {
      const config = await getConfig(store);
      return createJsonResponse(await createKeySet(config, await vault.getSigner(config.current_key)));
    }),
  );

  app.get(
    "/version",
    guard.handlePublic(async () =>
      createJsonResponse({
        pregen_version: "5",
        pregen_draft: PREGEN_DRAFT,
        schema_version: DECISION_V1,
        policy_version: POLICY_VERSION,
      }),
    ),
  );
  app.get(
    DIRECTORY_PATH,
    guard.handlePublic(async () => createJsonResponse((await getConfig(store)).directory)),
  );
  app.get(
    POLICY_PATH,
    guard.handlePublic(async () => createJsonResponse(await createManifest(store))),
  );
  app.get(
    "/v1/pg/:code",
    guard.handlePublic(async (c) => createJsonResponse(await resolveCode(store, c.req.param("code") as string))),
  );

  const subjectIndex = new SubjectIndex(store);
  app.get(
    "/v1/subjects/index",
    guard.handlePublic(async (c, presented) => {
      // A provider with a revoked credential gets a 401, or it would treat the redacted index as complete.
      if (presented.secretHash) await requireCredential(store, presented);
      const caller = await guard.identifyCaller(presented);
      const isComplete = await mayReadAllAliases(store, caller);
      const { index_version: version } = (await store.get("counters", SINGLETON_ID)) as Counters;
      const headers = {
        etag: isComplete ? `"${version}"` : `"${version}-public"`,
        "cache-control": isComplete ? "private, no-cache" : "no-cache",
        vary: "authorization",
      };
      if (c.req.header("if-none-match")?.includes(headers.etag)) return new Response(null, { status: 304, headers });
      return createJsonResponse(await subjectIndex.getJson(version, isComplete), 200, headers);
    }),
  );

  app.get(
    "/v1/subjects/:subject",
    guard.handlePublic(async (c, presented) => {
      const subject = await requireSubject(store, c.req.param("subject") as string);
      const caller = await guard.identifyCaller(presented);
      if (caller && canManage(caller, subject)) return createJsonResponse(toOwnerView(subject));
      const aliases = (await mayReadAllAliases(store, caller)) ? subject.aliases : getPublicAliases(subject);
      return createJsonResponse({ ...toPublicView(subject, caller !== undefined), aliases });
    }),
  );

  app.get(
    "/v1/subjects/:subject/epoch",
    guard.handlePublic(async (c) => {
      const { subject_id, revocation_epoch } = await requireSubject(store, c.req.param("subject") as string);
      return createJsonResponse({ subject_id, revocation_epoch });
    }),
  );

  // The target of the `remediation` URL in a PG_NO_LICENSE decision.
  app.get(
    "/v1/license-requests",
    guard.handlePublic(async (c) => {
      const { subject_id } = await requireSubject(store, c.req.query("subject_id") ?? "");
      const url = `${(await getConfig(store)).api}/v1/license-requests`;
      return createJsonResponse({
        action: "request_license",
        method: "POST",
        url,
        body: { subject_id, use_case: "", message: "" },
      });
    }),
  );
}

async function createManifest(store: RegistryStore): Promise<object> {
  const config = await getConfig(store);
  return {
    issuer: config.name,
    pregen_version: "5",
    prefix: config.prefix,
    format_version: "2026-08-19",
    resolver_url_template: `${config.api}/v1/pg/{code}`,
    reserved_subject_serial_floor: TEST_SERIAL_FLOOR,
    spec: "https://doi.org/10.5281/zenodo.20129901",
    registries_url: config.api + DIRECTORY_PATH,
    listing: isPubliclyListed(config)
      ? "public"
      : "private: R-14 is satisfied only against this registry's own directory",
    sandbox: config.sandbox,
    policy: config.policy,
    vocabulary: PUBLISHED_VOCABULARY,
  };
}

async function resolveCode(store: RegistryStore, input: string): Promise<object> {
  const parsed = parseCode(toAsciiCode(input));
  if (!parsed.valid) {
    const cause = parsed.error === "mistyped" ? "its check character does not match" : "its format is invalid";
    throw new RegistryHttpError(400, parsed.error, `this is not a PG code: ${cause}`, {});
  }
  const { code, kind, namespace } = parsed;
  requireOwnNamespace(await getConfig(store), namespace);
  const subject = kind === "subject" && (await findSubject(store, code));
  if (subject) return { kind, found: true, status: getEffectiveStatus(subject) };
  const license = await store.get("license", code);
  if (license) return { kind, found: true, status: getLicenseStatus(license, (await store.getTime()) / 1000) };
  throw new RegistryHttpError(404, "not_found", `this registry has not issued the code ${code}`, {});
}

/** Converts a code's display form and homoglyphs to ASCII. NFKC is too broad: it would map "²" to "2". */
function toAsciiCode(input: string): string {
  return input
    .replace(/[！-～]/g, (fullwidthChar) => String.fromCharCode(fullwidthChar.charCodeAt(0) - FULLWIDTH_OFFSET))
    .replace(/\p{Script=Cyrillic}/gu, (letter) => HOMOGLYPHS[1][HOMOGLYPHS[0].indexOf(letter.toUpperCase())] ?? letter)
    .trim()
    .replace(/^PG\s+([A-Z]{4}(?=\s))?/i, (_, prefix) => (prefix ? `PG-${prefix}-` : "PG-"))
    .replace(/\s/g, "");
}
