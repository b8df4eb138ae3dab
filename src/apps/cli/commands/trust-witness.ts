import {
  NO_WITNESSES,
  parseFingerprint,
  serializeWitnesses,
  type TrustedWitnesses,
} from "../../../core/scitt/trust.ts";
import { editTrustedWitnesses } from "../../../core/scitt/trust-edit.ts";
import { parseVkey } from "../../../core/tlog/note.ts";
import { readTrustIfPresent, updateTrustFile } from "../../../platform/trust-file.ts";
import { BeforehandError } from "../../../util/errors.ts";
import { quote } from "../../../util/text.ts";
import type { CommonFlags } from "../flags.ts";
import { formatRow, type Report } from "../output.ts";
import { getTrustPath } from "../session.ts";

export function runWitnessAdd(vkey: string, flags: CommonFlags): Promise<Report> {
  const key = parseVkey(vkey, "witness");
  return updateWitnesses(flags, (current) => ({
    ...current,
    keys: [...current.keys.filter((other) => other.vkey !== key.vkey), key],
  }));
}

export function runWitnessRemove(name: string, flags: CommonFlags): Promise<Report> {
  return updateWitnesses(flags, (current) => {
    const keys = current.keys.filter((key) => key.vkey !== name && key.name !== name);
    if (keys.length < current.keys.length) return { ...current, keys };
    throw new BeforehandError("usage", `${getTrustPath(flags)} does not contain the witness ${quote(name)}`);
  });
}

export async function runWitnessRequire(required: number, flags: CommonFlags): Promise<Report> {
  if (flags.fingerprint === undefined) return updateWitnesses(flags, (current) => ({ ...current, required }));
  const fingerprint = parseFingerprint(flags.fingerprint);
  const { services } = await readTrustIfPresent(getTrustPath(flags));
  if (required > 0 && !services.some((service) => service.fingerprint === fingerprint)) {
    throw new BeforehandError("usage", `${getTrustPath(flags)} contains no service of fingerprint ${fingerprint}`);
  }
  return updateWitnesses(flags, (current) => ({
    ...current,
    requiredOf: { ...current.requiredOf, [fingerprint]: required },
  }));
}

export async function runWitnessList(flags: CommonFlags): Promise<Report> {
  const { witnesses = NO_WITNESSES } = await readTrustIfPresent(getTrustPath(flags));
  return {
    json: { file: getTrustPath(flags), ...serializeWitnesses(witnesses) },
    lines: [
      `WITNESSES  in ${getTrustPath(flags)}`,
      ...witnesses.keys.map(({ vkey }) => formatRow("witness", vkey)),
      formatRow("required", `${witnesses.required} for every service`),
      ...Object.entries(witnesses.requiredOf).map(([service, quorum]) =>
        formatRow("required", `${quorum} for ${service}`),
      ),
    ],
  };
}

async function updateWitnesses(
  flags: CommonFlags,
  edit: (current: TrustedWitnesses) => TrustedWitnesses,
): Promise<Report> {
  await updateTrustFile(getTrustPath(flags), (trust) => editTrustedWitnesses(trust, edit));
  return runWitnessList(flags);
}
