import * as v from "valibot";
import { normalizeServiceUrl } from "../../client/transport.ts";
import type { Rate } from "../../service/http/rate-limit.ts";
import type { WitnessAddress } from "../../service/log/cosignature-collector.ts";
import type { LogKeys } from "../../service/log/keyring.ts";
import { parseWithSchema } from "../../util/schemas.ts";
import { DEFAULT_RATE_LIMIT, parseWitnessAddress } from "../shared/service.ts";
import { KEYS_SECRET, readKeysSecret } from "./keys-secret.ts";

export interface Settings {
  readonly keys: LogKeys;
  readonly operatorToken: string | undefined;
  /** The master key, which enables the PRE-GEN registry. */
  readonly pregenKey: string | undefined;
  readonly url: string | undefined;
  readonly rateLimit: Rate;
  readonly requireToken: "writes" | "all" | undefined;
  readonly witnesses: readonly WitnessAddress[];
  readonly confirmClock: boolean;
  /** The root of a recorded head whose loss the operator has accepted. */
  readonly acceptedLoss: string | undefined;
}

/** A value in wrangler.toml may be a number or a boolean; secrets and dashboard values are strings. */
const scalarSchema = v.pipe(v.union([v.string(), v.number(), v.boolean()], "expected text"), v.transform(String));
const textSchema = v.string("expected text");

export const rateSchema: v.GenericSchema<unknown, Rate> = v.pipe(
  scalarSchema,
  v.regex(/^(off|[1-9]\d{0,8})$/, "expected off, or a positive integer"),
  v.transform((rate) => (rate === "off" ? rate : Number(rate))),
);

// No message quotes a value, since startup errors are returned to clients.
const envSchema = v.object(
  {
    [KEYS_SECRET]: textSchema,
    BEFOREHAND_OPERATOR_TOKEN: v.optional(v.pipe(textSchema, v.regex(/^\S{32,}$/, "expected 32 or more characters"))),
    BEFOREHAND_PREGEN_KEY: v.optional(textSchema),
    BEFOREHAND_URL: v.optional(textSchema),
    BEFOREHAND_RATE_LIMIT: v.optional(rateSchema),
    BEFOREHAND_REQUIRE_TOKEN: v.optional(v.picklist(["writes", "all"], "expected writes or all")),
    BEFOREHAND_WITNESS: v.optional(textSchema, ""),
    BEFOREHAND_CONFIRM_CLOCK: v.optional(v.pipe(scalarSchema, v.picklist(["true", "false"], "expected true or false"))),
    BEFOREHAND_ACCEPT_LOSS: v.optional(textSchema),
  },
  "it is not set",
);

export async function readSettings(env: unknown): Promise<Settings> {
  const variables = parseWithSchema(env, envSchema, "the Worker's configuration", "usage");
  return {
    keys: await readKeysSecret(variables[KEYS_SECRET]),
    operatorToken: variables.BEFOREHAND_OPERATOR_TOKEN,
    pregenKey: variables.BEFOREHAND_PREGEN_KEY,
    url: variables.BEFOREHAND_URL ? normalizeServiceUrl(variables.BEFOREHAND_URL) : undefined,
    rateLimit: variables.BEFOREHAND_RATE_LIMIT ?? DEFAULT_RATE_LIMIT,
    requireToken: variables.BEFOREHAND_REQUIRE_TOKEN,
    witnesses: (variables.BEFOREHAND_WITNESS.match(/\S+/g) ?? []).map(parseWitnessAddress),
    confirmClock: variables.BEFOREHAND_CONFIRM_CLOCK === "true",
    acceptedLoss: variables.BEFOREHAND_ACCEPT_LOSS,
  };
}
