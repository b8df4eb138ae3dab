import * as v from "valibot";
import { quote } from "../../../../src/util/text.ts";
import { createTextSchema, shortTextSchema } from "../../format/fields.ts";
import { integerSchema } from "../../format/schema.ts";
import { createConflictError, createInvalidRequestError, createNotFoundError, RegistryHttpError } from "../errors.ts";
import { generateId, toCompositeKey } from "../ids.ts";
import { type Credential, formatActor, type LicenseRequest, type RecordSource, type Review } from "../state/records.ts";
import type { Transaction } from "../state/transaction.ts";
import { requireSubject } from "../subjects.ts";
import type { ManagedSubject } from "./subjects.ts";

// Items that await a rights-holder's approval: license requests, and uses held for review.

/** The limit for each pair of licensee and subject. */
const MAX_PENDING_REQUESTS = 5;
const REQUEST_DETAILS = ["use_case", "purpose", "duration_days", "message"] as const;

export const licenseRequestSchema = v.object({
  subject_id: shortTextSchema,
  use_case: v.nullish(createTextSchema(200), ""),
  purpose: v.nullish(createTextSchema(2000), ""),
  duration_days: v.nullish(v.pipe(integerSchema, v.minValue(1), v.maxValue(36_500)), 365),
  message: v.nullish(createTextSchema(4000), ""),
});

/** Returns the licensee: an account acts for itself, and a provider for a licensee that is connected to it. */
export async function identifyLicensee(
  records: RecordSource,
  caller: Credential,
  namedLicensee: string,
): Promise<string> {
  if (caller.role === "account") return caller.id;
  if ((await records.get("connection", toCompositeKey(caller.id, namedLicensee)))?.active) return namedLicensee;
  throw new RegistryHttpError(
    403,
    "forbidden",
    `X-Licensee-ID must name a licensee that is connected to this provider, but is ${quote(namedLicensee)}`,
  );
}

/** A repeat of a pending request returns that request, since the standard's SDKs retry without an idempotency key. */
export async function requestLicense(
  tx: Transaction,
  caller: Credential,
  namedLicensee: string,
  input: v.InferOutput<typeof licenseRequestSchema>,
): Promise<LicenseRequest> {
  const licensee_id = await identifyLicensee(tx, caller, namedLicensee);
  const { subject_id } = await requireSubject(tx, input.subject_id);
  const pairKey = toCompositeKey(subject_id, licensee_id);
  const pending = await listPendingRequests(tx, pairKey);
  const repeated = pending.find((request) => REQUEST_DETAILS.every((member) => request[member] === input[member]));
  if (repeated) return repeated;
  if (pending.length >= MAX_PENDING_REQUESTS) {
    throw createConflictError(
      `licensee ${quote(licensee_id)} already has ${MAX_PENDING_REQUESTS} pending requests for subject ${quote(subject_id)}`,
    );
  }

  const request_id = generateId("req");
  tx.put("pending-requests", pairKey, {
    request_ids: [...pending.map((pendingRequest) => pendingRequest.request_id), request_id],
  });
  const metadata = { licensee_id, use_case: input.use_case };
  tx.addAuditEvent({
    action: "license_requested",
    actor: formatActor(caller),
    entity: ["license_request", request_id],
    metadata,
    subjectId: subject_id,
  });
  return tx.put("license-request", request_id, {
    request_id,
    ...input,
    subject_id,
    licensee_id,
    status: "pending",
    license_id: null,
  });
}

/** Approves a request if `approval` is set, and declines it otherwise. */
export async function resolveLicenseRequest(
  tx: Transaction,
  managed: ManagedSubject,
  requestId: string,
  approval?: { readonly license_id: string; readonly licensee_id: string },
): Promise<LicenseRequest> {
  const request = await tx.get("license-request", requestId);
  if (request?.subject_id !== managed.subject.subject_id)
    throw createNotFoundError(`there is no request ${quote(requestId)} for this subject`);
  if (request.status !== "pending")
    throw createConflictError(`request ${quote(requestId)} has been ${request.status} already`);
  if (approval && approval.licensee_id !== request.licensee_id)
    throw createInvalidRequestError(
      `request ${quote(requestId)} is from another licensee: ${quote(request.licensee_id)}, expected ${quote(approval.licensee_id)}`,
    );
  const status = approval ? "approved" : "declined";
  auditResolution(tx, managed, "license_request", requestId, status);
  return tx.put("license-request", requestId, { ...request, status, license_id: approval?.license_id ?? null });
}

export async function resolveReview(
  tx: Transaction,
  managed: ManagedSubject,
  reviewId: string,
  status: "approved" | "declined",
): Promise<Review> {
  const review = await tx.get("review", reviewId);
  if (review?.subject_id !== managed.subject.subject_id)
    throw createNotFoundError(`there is no review ${quote(reviewId)} for this subject`);
  auditResolution(tx, managed, "review", reviewId, status);
  return tx.put("review", reviewId, { ...review, status });
}

async function listPendingRequests(records: RecordSource, pairKey: string): Promise<LicenseRequest[]> {
  const ids = (await records.get("pending-requests", pairKey))?.request_ids ?? [];
  const requests = await Promise.all(ids.map((id) => records.get("license-request", id)));
  return requests.filter((request): request is LicenseRequest => request?.status === "pending");
}

function auditResolution(
  tx: Transaction,
  { caller, subject }: ManagedSubject,
  type: string,
  id: string,
  status: string,
): void {
  tx.addAuditEvent({
    action: `${type}_${status}`,
    actor: formatActor(caller),
    entity: [type, id],
    subjectId: subject.subject_id,
  });
}
