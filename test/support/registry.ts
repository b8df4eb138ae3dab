import { expect } from "vitest";
import { sha256Hex } from "../../profiles/pregen/format/canonical.ts";
import { verifyDecision } from "../../profiles/pregen/verify/decision.ts";
import { CliWorkspace } from "./cli-workspace.ts";
import { createTempDirectory, spawnService } from "./service.ts";

export const PROMPT_HASH = sha256Hex("a portrait");
export const OUTPUT_HASH = sha256Hex("the picture");

let idCounter = 0;
const createUniqueId = (name) => `${name}-${++idCounter}`;

/** Creates a registry with the `pregen` subcommand `setUp` (by default `init`), and starts a service for it. */
export async function spawnRegistry({
  setUp = ["init", "--prefix", "NWRD", "--url", "https://registry.example"],
  store = [],
  serve = ["--rate-limit", "off"],
} = {}) {
  const data = createTempDirectory();
  const credentials = await new CliWorkspace().runJson(0, "pregen", ...setUp, "--data", data, ...store);
  const spawnNode = () => spawnService(data, ...store, ...serve);
  return Object.assign(new TestRegistry(await spawnNode(), credentials), {
    spawnNode,
    auditArgs: store.length > 0 ? store : [data],
  });
}

/** An HTTP client for a running registry, with the operator's credentials. */
export class TestRegistry {
  constructor(service, credentials) {
    Object.assign(this, { service, ...credentials });
  }

  async send(token, route, body, headers = {}, node = this.service) {
    const [method, path] = route.split(" ");
    const response = await fetch(node.url + path, {
      method,
      headers: {
        ...(token && { authorization: `Bearer ${token}` }),
        ...(body && { "content-type": "application/json" }),
        ...headers,
      },
      body: typeof body === "string" ? body : JSON.stringify(body),
    });
    return { status: response.status, headers: response.headers, body: await response.json() };
  }

  /** Calls `send`, expects a 2xx status, and returns the response body. */
  async callApi(...request) {
    const { status, body } = await this.send(...request);
    expect(status, JSON.stringify(body)).toBeLessThan(300);
    return body;
  }

  callAdminApi = (method, path, body) => this.callApi(this.operatorToken, `${method} /v1/admin/${path}`, body);

  /** Creates a provider, a rights-holder, a connected licensee, a subject and, unless `terms` is null, an image license. */
  async createFixture({ terms = {}, subject = {}, provider = {}, holder = {} } = {}) {
    const fixture = new RegistryFixture(this);
    fixture.provider = await this.callAdminApi("POST", "providers", {
      provider_id: createUniqueId("provider"),
      ...provider,
    });
    fixture.holder = await this.callAdminApi("POST", "accounts", {
      account_id: createUniqueId("holder"),
      verified: true,
      ...holder,
    });
    fixture.licensee = await this.callAdminApi("POST", "accounts", { account_id: createUniqueId("licensee") });
    fixture.link = await fixture.connectAccount(fixture.licensee, "user");
    fixture.subject = await this.callApi(fixture.holder.token, "POST /v1/subjects", {
      subject_id: createUniqueId("subject"),
      ...subject,
    });
    if (terms) fixture.license = await fixture.issueLicense(terms);
    return fixture;
  }
}

class RegistryFixture {
  constructor(registry) {
    this.registry = registry;
  }

  get headers() {
    return { "x-provider-id": this.provider.provider_id, "x-licensee-id": this.licensee.account_id };
  }

  async connectAccount(account, provider_user_id) {
    const { code } = await this.registry.callApi(account.token, "POST /v1/connection-codes", {
      provider_id: this.provider.provider_id,
    });
    return this.registry.callApi(this.provider.token, "POST /v1/connections", { code, provider_user_id }, this.headers);
  }

  callSubjectApi = (method, path, body) =>
    this.registry.callApi(this.holder.token, `${method} /v1/subjects/${this.subject.subject_id}/${path}`, body);
  callLicenseApi = (method, path, body) =>
    this.registry.callApi(this.holder.token, `${method} /v1/licenses/${this.license.license_id}/${path}`, body);
  updateSubjectStatus = (changes) =>
    this.registry.callAdminApi("PATCH", `subjects/${this.subject.subject_id}`, changes);
  sendAsProvider = (route, body, node) => this.registry.send(this.provider.token, route, body, this.headers, node);

  issueLicense(terms) {
    const base = { licensee_id: this.licensee.account_id, scope: ["image"], immutable_denials: ["adult"] };
    return this.callSubjectApi("POST", "licenses", { terms: { ...base, ...terms } });
  }

  /** Requests a decision for a commercial image, verifies its signature and echoed fields, and returns it. */
  async requestDecision({ use = {}, token = this.provider.token, headers = {}, node, ...members } = {}) {
    const request = {
      subject_id: this.subject.subject_id,
      prompt_hash: PROMPT_HASH,
      modality: "image",
      intended_use: { use_case: "commercial", ...use },
      ...members,
    };
    const requestHeaders = { ...this.headers, ...headers };
    const decision = await this.registry.callApi(token, "POST /v1/verify", request, requestHeaders, node);
    const expectedRequest = {
      ...request,
      provider_id: requestHeaders["x-provider-id"],
      licensee_id: requestHeaders["x-licensee-id"],
    };
    await verifyDecision(decision, expectedRequest, { operatorKeys: [this.registry.operatorPublicKeyHex] });
    return decision;
  }

  async requestReason(options) {
    return (await this.requestDecision(options)).reason;
  }

  postReceipt({ decision_id }, members = {}) {
    return this.sendAsProvider("POST /v1/receipts", {
      decision_id,
      prompt_hash: PROMPT_HASH,
      output_hash: OUTPUT_HASH,
      ...members,
    });
  }
}
