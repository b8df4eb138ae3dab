import { decodeSign1 } from "../../src/core/cose/sign1.ts";
import { type Described, describeSign1 } from "../../src/core/scitt/describe.ts";
import { readHistoryPage } from "../../src/core/scitt/history-page.ts";
import {
  describeFailedCheck,
  type Inspection,
  type InspectOptions,
  inspectMessage,
} from "../../src/core/scitt/inspect.ts";
import { restrictToService } from "../../src/core/scitt/trust.ts";
import { BeforehandError, toBeforehandError } from "../../src/util/errors.ts";
import { decodeBundle, openBundle } from "./bundle.ts";

/** Decodes the bundle in `bytes`, and checks its statement and its history independently. It reaches no verdict. */
export async function inspectBundle(bytes: Uint8Array, options: InspectOptions): Promise<Inspection> {
  const bundle = decodeBundle(bytes);
  const opened = await openBundle(bytes, options.trust).catch(toBeforehandError);
  const isValid = !(opened instanceof BeforehandError);
  const trust = isValid ? restrictToService(options.trust, opened.history.service) : options.trust;
  return {
    kind: "bundle",
    statement: await inspectMessage(bundle.statement, { ...options, trust }),
    historyCheck: isValid ? { holds: true } : describeFailedCheck(opened, options),
    history: bundle.history.map(describeHistoryPage),
    issuerHistory: bundle.issuerHistory.map(describeHistoryPage),
    disclosures: bundle.disclosures.map((canonical) => ({ text: new TextDecoder().decode(canonical) })),
  };
}

function describeHistoryPage(page: Uint8Array): Described {
  const { entries, proof } = readHistoryPage(page);
  return { entries: entries.length, ...(proof && { head: describeSign1(decodeSign1(proof.head, "the head")) }) };
}
