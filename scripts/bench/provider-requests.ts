import type { Sandbox } from "../../profiles/pregen/client/sandbox.ts";
import { sha256Hex } from "../../profiles/pregen/format/canonical.ts";
import type { Decision, Evidence } from "../../profiles/pregen/index.ts";

/** The sandbox provider's credentials and the registry's URL. */
export type ProviderAccess = Pick<Sandbox, "token" | "providerId" | "licenseeId"> & { readonly url: string };

export function createDecisionRequest(subject_id: string, prompt: string): object {
  const intended_use = { use_case: "commercial", channel: "web" };
  return { model: "bench-1", modality: "image", intended_use, subject_id, prompt_hash: sha256Hex(prompt) };
}

export function getProviderHeaders({ token, providerId, licenseeId }: ProviderAccess): Record<string, string> {
  return { authorization: `Bearer ${token}`, "x-provider-id": providerId, "x-licensee-id": licenseeId };
}

export async function requestAllowDecision(provider: ProviderAccess): Promise<Decision> {
  const decision = await callRegistry<Decision>(
    provider,
    "/v1/verify",
    createDecisionRequest("sbx-allowed", `${Math.random()}`),
  );
  if (!decision.allowed) throw new Error(`expected an allow decision, received reason ${decision.reason}`);
  return decision;
}

export async function getEvidence(provider: ProviderAccess, { decision_id }: Decision): Promise<Evidence> {
  const evidence = await callRegistry<Evidence>(provider, `/v1/audit/evidence/${decision_id}`);
  if (!evidence.inclusion_proof) throw new Error(`the evidence of ${decision_id} is not anchored`);
  return evidence;
}

/** Posts the receipt for `allow`, and then `observationCount` observations of its output. */
export async function reportGeneration(
  provider: ProviderAccess,
  allow: Decision,
  observationCount: number,
): Promise<void> {
  const { decision_id, prompt_hash, subject_id } = allow;
  const output = { decision_id, output_hash: sha256Hex(decision_id) };
  await callRegistry(provider, "/v1/receipts", { ...output, prompt_hash });
  const kind = { schema_version: "pg.observation.v1", event_type: "output.created", declared_purpose: "personal" };
  for (let i = 0; i < observationCount; i++) {
    const event = { event_id: `${decision_id}-${i}`, output_id: "output", occurred_at: new Date().toISOString() };
    await callRegistry(provider, "/v1/observations", { ...kind, ...output, ...event, subject_id });
  }
}

async function callRegistry<Body>(provider: ProviderAccess, path: string, body?: object): Promise<Body> {
  const headers = { ...getProviderHeaders(provider), "content-type": "application/json" };
  const response = await fetch(provider.url + path, {
    method: body ? "POST" : "GET",
    headers,
    body: JSON.stringify(body),
  });
  if (!response.ok) throw new Error(`${path} returned ${response.status}: ${await response.text()}`);
  return response.json();
}
