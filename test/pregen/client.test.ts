import { beforeAll, expect, test } from "vitest";
import {
  issueLicense,
  RegistryHttpClient,
  requestChainCheck,
  rotateAccountToken,
  toSigningKey,
  verifyLicense,
} from "../../profiles/pregen/index.ts";
import { generateKey, importSigner } from "../../src/index.ts";
import { spawnRegistry } from "../support/registry.ts";

let operator = null;
beforeAll(async () => {
  const { service, operatorToken } = await spawnRegistry();
  operator = new RegistryHttpClient({ url: service.url, token: operatorToken });
});

const generateSigningKey = async () => toSigningKey(await importSigner(await generateKey()));

async function createAccount(account_id) {
  const { token } = await operator.sendRequest("POST", "/v1/admin/accounts", { body: { account_id } });
  return operator.withToken(token);
}

test("a library user issues a license under self custody, only with the subject's key", async () => {
  const [holder, key] = await Promise.all([createAccount("holder"), generateSigningKey()]);
  await holder.sendRequest("POST", "/v1/subjects", { body: { subject_id: "ada", public_key_hex: key.hex } });
  const terms = { licensee_id: "holder", scope: ["image"] };

  await expect(issueLicense(holder, "ada", terms)).rejects.toThrow("loadSubjectKey is required");
  await expect(issueLicense(holder, "ada", terms, { loadSubjectKey: generateSigningKey })).rejects.toMatchObject({
    reason: { kind: "subject-key-mismatch" },
  });
  const license = await issueLicense(holder, "ada", terms, { loadSubjectKey: () => key });
  const { keys } = await operator.sendRequest("GET", "/keys");
  const trust = { operatorKeys: [keys[0].public_key_hex], subjectKey: key.hex };
  expect((await verifyLicense(license, trust)).body).toMatchObject({ subject_id: "ada", ...terms });
  expect(await requestChainCheck(operator)).toBeGreaterThan(3);
});

test("token rotation revokes the old token only after the new one is stored", async () => {
  const account = await createAccount("rotating");
  const listSubjects = (client) => client.sendRequest("GET", "/v1/subjects");
  await expect(rotateAccountToken(account, () => Promise.reject(new Error("disk full")))).rejects.toThrow("disk full");
  expect(await listSubjects(account)).toMatchObject({ items: [] });

  let storedToken = null;
  await rotateAccountToken(account, (token) => (storedToken = token));
  await expect(listSubjects(account)).rejects.toMatchObject({ status: 401, code: "unauthorized" });
  expect(await listSubjects(account.withToken(storedToken))).toMatchObject({ items: [] });
});
