import { POLICY_TOPIC } from "../../../core/scitt/policy/change.ts";
import type { PolicyChain } from "../../../core/scitt/policy-chain.ts";
import { formatDisplayTime, formatRfc3339 } from "../../../util/text.ts";
import type { CommonFlags } from "../flags.ts";
import type { Report } from "../output.ts";
import { createPolicyReport, formatPolicyChange, toPolicyChangeObject } from "../reports/policy.ts";
import { connectToService } from "../session.ts";

export async function runPolicyShow(flags: CommonFlags): Promise<Report> {
  return createPolicyReport((await fetchPolicyChain(flags)).policyState);
}

export async function runPolicyHistory(flags: CommonFlags): Promise<Report> {
  const { changes } = await fetchPolicyChain(flags);
  return {
    json: {
      changes: changes.map(({ index, time, change }) => ({
        index,
        registeredNoLaterThan: formatRfc3339(time),
        ...toPolicyChangeObject(change),
      })),
    },
    lines: changes.map(
      ({ index, time, change }) =>
        `${`entry ${index}`.padEnd(14)} ${formatDisplayTime(time)}  ${formatPolicyChange(change)}`,
    ),
  };
}

/** With `--issuer`, fetches only the policy statements that concern that issuer. */
async function fetchPolicyChain(flags: CommonFlags): Promise<PolicyChain> {
  const connection = await connectToService(flags);
  if (flags.issuer !== undefined) return connection.getPolicyChain({ iss: flags.issuer, topic: POLICY_TOPIC });
  return connection.applyPolicyStatements(await connection.client.getPolicyChanges());
}
