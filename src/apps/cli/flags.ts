import { InvalidArgumentError, Option } from "commander";
import { parseDecimalNumber } from "../../util/text.ts";

/** The options that every command accepts. */
export interface CommonFlags {
  readonly service?: string;
  readonly key?: string;
  readonly trust?: string;
  readonly fingerprint?: string;
  readonly issuer?: string;
  readonly x5chain?: string;
  readonly tokenFile?: string;
  /** Defined only for the commands that sign statements. */
  readonly alg?: string;
  readonly json?: boolean;
}

/** Creates an option that an environment variable can also set, such as BEFOREHAND_RATE_LIMIT for `--rate-limit`. */
export function createEnvOption(flags: string, description: string): Option {
  const option = new Option(flags, description);
  return option.env(`BEFOREHAND_${option.name().replaceAll("-", "_").toUpperCase()}`);
}

export function createIntegerParser(min: number, max: number = Number.MAX_SAFE_INTEGER): (text: string) => number {
  return (text) => {
    if (/^\d+$/.test(text) && min <= Number(text) && Number(text) <= max) return Number(text);
    throw new InvalidArgumentError(
      max === Number.MAX_SAFE_INTEGER
        ? `Expected an integer, ${min} or more.`
        : `Expected an integer from ${min} to ${max}.`,
    );
  };
}

/** Rejects an empty `text`: an unset shell variable expands to one, and must not silently disable a check. */
export function parseNonEmpty(text: string): string {
  if (text === "") throw new InvalidArgumentError("The value is empty.");
  return text;
}

export function parseUnsignedBigInt(text: string): bigint {
  if (!/^\d+$/.test(text)) throw new InvalidArgumentError("Expected an integer, 0 or more.");
  return BigInt(text);
}

export function parseFiniteOption(text: string): number {
  const number = parseDecimalNumber(text);
  if (number !== undefined) return number;
  throw new InvalidArgumentError("Expected a finite number, with a decimal point and no unit, such as 0.871.");
}

/** The parser for a repeatable option: appends `text` to the `previous` values. */
export function collectValues(text: string, previous: readonly string[] = []): string[] {
  return [...previous, parseNonEmpty(text)];
}

/** Whether the option `name` was typed. A value from the environment is a default for all commands, so it does not count. */
export function isSetOnCommandLine(flags: CommonFlags, name: "fingerprint" | "trust" | "service"): boolean {
  return flags[name] !== undefined && flags[name] !== process.env[`BEFOREHAND_${name.toUpperCase()}`];
}
