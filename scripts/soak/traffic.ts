import { connect } from "node:net";
import type { Decision } from "../../profiles/pregen/index.ts";
import { signNextChange } from "../../src/client/policy.ts";
import { sha256 } from "../../src/core/crypto/primitives.ts";
import { BeforehandError, type Connection, getIssuerName, type Signer, type Statement } from "../../src/index.ts";
import { joinBytes, toHex } from "../../src/util/bytes.ts";
import {
  createDecisionRequest,
  getEvidence,
  type ProviderAccess,
  reportGeneration,
  requestAllowDecision,
} from "../bench/provider-requests.ts";
import { createClaimSource, createIssuer, createManifest, createRevisionSource } from "../bench/statements.ts";
import { mutateBytes, SeededRandom } from "../fuzz/mutate.ts";

/** A simulated client, which repeats `run` with a delay of `delayMs` between runs. */
export interface Workload {
  readonly name: string;
  readonly delayMs: number;
  run(): Promise<unknown>;
}

/** An acknowledged statement and the digest of its receipt. */
export interface AcknowledgedStatement {
  readonly bytes: Uint8Array;
  readonly receipt: string;
}

export const computeReceiptDigest = (receipt: Uint8Array): string => toHex(sha256(receipt));

const MIB = 2 ** 20;
const CONTENT_TYPES: Record<string, string> = {
  "/entries": "application/cose",
  "/entries/batch": "application/cbor-seq",
  "/v1/verify": "application/json",
};

/** Returns workloads of valid requests. They append each acknowledged statement to `acknowledged`. */
export function createValidWorkloads(
  connection: Connection,
  root: Signer,
  acknowledged: AcknowledgedStatement[],
): Workload[] {
  const { client } = connection;
  const rng = new SeededRandom(1);
  const signNextClaim = createClaimSource(Array.from({ length: 50 }, createIssuer));
  const registerStatement = async ({ bytes }: Statement): Promise<void> => {
    acknowledged.push({ bytes, receipt: computeReceiptDigest(await client.register(bytes)) });
  };
  const pickIndex = async (): Promise<number> => rng.nextInt((await client.getHealth()).size);

  async function registerClaimBatch(): Promise<void> {
    const statements = (await Promise.all(Array.from({ length: 100 }, signNextClaim))).map(({ bytes }) => bytes);
    for (const [i, outcome] of (await client.registerBatch(statements)).entries()) {
      if (outcome instanceof BeforehandError) throw outcome;
      acknowledged.push({ bytes: statements[i] as Uint8Array, receipt: computeReceiptDigest(outcome) });
    }
  }

  async function amendAndListHistory(): Promise<void> {
    const [first, issuer] = [createManifest(), createIssuer()];
    const [signNextRevision, revisionCount] = [createRevisionSource(first, issuer), 2 + rng.nextInt(6)];
    for (let i = 0; i < revisionCount; i++) await registerStatement(await signNextRevision());
    const scope = { iss: getIssuerName(issuer), sub: rng.pick([first.claimId, undefined]) };
    const { entries } = await client.getHistory(scope, connection.trust);
    if (entries.length !== revisionCount)
      throw new Error(`a history lists ${entries.length} of ${revisionCount} revisions`);
  }

  async function enrollThenRegister(): Promise<void> {
    const { signer } = createIssuer();
    const iss = `https://${createManifest().claimId}.example`;
    await registerStatement(await signNextChange(connection, { action: "add-key", iss, key: signer.publicKey }, root));
    await registerStatement(await createClaimSource([{ signer, iss }])());
  }

  async function readRandomPath(): Promise<void> {
    const index = await pickIndex();
    const paths = [
      "/checkpoint",
      "/head",
      "/metrics",
      `/tile/0/000.p/${1 + (index % 255)}`,
      `/tile/entries/000.p/${1 + (index % 255)}`,
      `/entries/${index}`,
      `/entries/${index}/statement`,
      `/consistency?from=${Math.max(index, 1)}`,
      `/bulk/statements/${index}/1`,
    ];
    await client.get(rng.pick(paths), "*/*");
  }

  return [
    ...[0, 1, 2].map(() => ({
      name: "registrations",
      delayMs: 50,
      run: async () => registerStatement(await signNextClaim()),
    })),
    { name: "batches", delayMs: 1500, run: registerClaimBatch },
    { name: "amended claims and histories", delayMs: 300, run: amendAndListHistory },
    { name: "policy changes", delayMs: 3000, run: enrollThenRegister },
    { name: "tiles and other reads", delayMs: 50, run: readRandomPath },
  ];
}

/** Returns a provider's workloads: decisions, reports and evidence. They append each allow decision to `allows`. */
export function createProviderWorkloads(provider: ProviderAccess, allows: Decision[]): Workload[] {
  const requestAllow = async (): Promise<Decision> => {
    const allow = await requestAllowDecision(provider);
    allows.push(allow);
    return allow;
  };
  async function simulateGeneration(): Promise<void> {
    const allow = await requestAllow();
    await reportGeneration(provider, allow, 2);
    await getEvidence(provider, allow);
  }
  return [
    ...[0, 1].map(() => ({ name: "decisions", delayMs: 40, run: requestAllow })),
    { name: "receipts, observations and evidence", delayMs: 500, run: simulateGeneration },
  ];
}

/** Returns workloads of malformed, oversized and stalled requests. They pass each response status to `onStatus`. */
export function createInvalidWorkloads(url: string, onStatus: (status: number) => void): Workload[] {
  const rng = new SeededRandom(2);
  const signNextClaim = createClaimSource();
  const createMutatedStatement = async (): Promise<Uint8Array> => mutateBytes((await signNextClaim()).bytes, rng);

  async function postBody(path: string, body: Uint8Array): Promise<void> {
    const headers = { "content-type": CONTENT_TYPES[path] as string };
    const response = await fetch(url + path, { method: "POST", headers, body: body as BodyInit });
    onStatus(response.status);
    await response.arrayBuffer();
  }

  /** Writes `parts` to a TCP socket, and waits until the service responds or closes the connection. */
  async function sendRawRequest(parts: readonly (string | Uint8Array)[], { halfClose = false } = {}): Promise<void> {
    const { hostname, port } = new URL(url);
    const socket = connect(Number(port), hostname);
    for (const part of parts) socket.write(part);
    if (halfClose) socket.end();
    const response = await new Promise((resolve) =>
      socket.on("data", resolve).on("error", resolve).on("close", resolve),
    );
    socket.destroy();
    const [, status] = /^HTTP\/1\.1 (\d+)/.exec(`${response}`) ?? [];
    if (status) onStatus(Number(status));
  }

  const formatPostHead = (length: number, path = "/entries"): string =>
    `POST ${path} HTTP/1.1\r\nhost: soak\r\ncontent-type: application/cose\r\ncontent-length: ${length}\r\n\r\n`;
  const chunkedHead = formatPostHead(0).replace("content-length: 0", "transfer-encoding: chunked");
  const targets = [
    "/history?iss=a&sub=b&from=1&size=2",
    "/consistency?from=1&to=2",
    "/tile/0/x001/000.p/7",
    "/policy?iss=a",
  ];
  const createGetRequest = (target: Uint8Array) => ["GET ", target, " HTTP/1.1\r\nhost: soak\r\n\r\n"];

  const malformedRequests = [
    async () => postBody("/entries", await createMutatedStatement()),
    async () => postBody("/entries/batch", joinBytes([await createMutatedStatement(), await createMutatedStatement()])),
    () =>
      postBody("/v1/verify", mutateBytes(Buffer.from(JSON.stringify(createDecisionRequest("sbx-allowed", ""))), rng)),
    () => sendRawRequest(createGetRequest(mutateBytes(Buffer.from(rng.pick(targets)), rng))),
    () => sendRawRequest([mutateBytes(Buffer.from(formatPostHead(0)), rng)], { halfClose: true }),
    () => sendRawRequest([formatPostHead(500_000), new Uint8Array(100_000)], { halfClose: true }),
  ];
  const oversizedRequests = [
    () => sendRawRequest([formatPostHead(2 ** 40)]),
    () => sendRawRequest([chunkedHead, `${(2 * MIB).toString(16)}\r\n`, new Uint8Array(2 * MIB)]),
    () => sendRawRequest(createGetRequest(Buffer.alloc(200_000, "/"))),
    () => postBody("/entries", new Uint8Array(MIB)),
    () => postBody("/entries/batch", new Uint8Array(8 * MIB)),
  ];
  const stalledRequests = [
    () => sendRawRequest(["GET /hea"]),
    () => sendRawRequest([formatPostHead(MIB), new Uint8Array(MIB / 2)]),
    () => sendRawRequest([formatPostHead(100)]),
  ];

  return [
    { name: "malformed", delayMs: 30, run: () => rng.pick(malformedRequests)() },
    { name: "oversized", delayMs: 700, run: () => rng.pick(oversizedRequests)() },
    ...Array.from({ length: 30 }, () => ({ name: "stalled", delayMs: 500, run: () => rng.pick(stalledRequests)() })),
  ];
}
