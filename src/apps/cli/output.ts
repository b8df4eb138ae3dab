import { BeforehandError, ERRORS, EXIT } from "../../util/errors.ts";
import { escapeControlCharacters } from "../../util/text.ts";
import { formatErrorMessage } from "./hints/index.ts";

/** A command's result, as JSON and as text. */
export interface Report {
  readonly json: object;
  /** Control characters are escaped on output, so untrusted text cannot forge a line. */
  readonly lines: readonly string[];
  /** If set, printed verbatim instead of `lines`. */
  readonly bytes?: Uint8Array | undefined;
  readonly exit?: number | undefined;
}

export function printReport(report: Report, asJson: boolean): void {
  process.stdout.write(asJson ? formatJson(report.json) : (report.bytes ?? formatLines(report.lines)));
  process.exitCode = report.exit ?? EXIT.ok;
}

/** Prints one report of a stream, with its JSON on a single line. Resolves once it has been written. */
export function printEvent(report: Report, asJson: boolean): Promise<void> {
  process.exitCode = report.exit ?? EXIT.ok;
  return new Promise((resolve, reject) => {
    const text = asJson ? formatJson(report.json, 0) : formatLines(report.lines);
    process.stdout.write(text, (cause) =>
      cause
        ? reject(new BeforehandError("storage", `cannot write the output: ${cause.message}`, { cause }))
        : resolve(),
    );
  });
}

export function printFailure(error: unknown, asJson: boolean): void {
  const code = error instanceof BeforehandError ? error.code : "internal";
  const message = formatErrorMessage(error);
  printDiagnostic(...`error: ${error instanceof Error && code === "internal" ? error.stack : message}`.split("\n"));
  if (code === "unauthorized")
    printDiagnostic("Get a token from its operator, and set BEFOREHAND_TOKEN or --token-file.");
  if (asJson)
    process.stdout.write(formatJson({ error: { code, message, problems: (error as { problems?: object }).problems } }));
  process.exitCode = ERRORS[code].exit;
}

/** Prints `lines` to standard error. Use it for anything that is not the command's result. */
export function printDiagnostic(...lines: string[]): void {
  process.stderr.write(formatLines(lines));
}

/** Formats one labeled line of a report. */
export function formatRow(label: string, text: string): string {
  return `  ${label.padEnd(12)} ${text}`;
}

/** Formats `value` as indented lines. Lines of a `text` member get a "|" prefix, so they cannot imitate the report. */
export function formatOutline(value: object, indent = ""): string[] {
  return Object.entries(value).flatMap(([name, member]: [string, unknown]) => {
    const label = `${indent}${Array.isArray(value) ? "-" : `${name}:`}`;
    if (name === "text" && typeof member === "string") {
      return [
        label,
        ...member
          .replace(/\n$/, "")
          .split("\n")
          .map((line) => `${indent}  | ${line}`),
      ];
    }
    if (typeof member !== "object" || member === null) return `${label} ${member ?? "none"}`;
    return Object.keys(member).length > 0 ? [label, ...formatOutline(member, `${indent}  `)] : `${label} none`;
  });
}

function formatLines(lines: readonly string[]): string {
  return lines.map((line) => `${escapeControlCharacters(line)}\n`).join("");
}

/** Serializes `value` as ASCII. `JSON.stringify` does not escape C1 controls or bidirectional marks, which affect terminals. */
function formatJson(value: object, indent = 2): string {
  const escapeCodeUnit = (unit: string): string => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`;
  return `${JSON.stringify(value, null, indent).replace(/[^\n -~]/g, escapeCodeUnit)}\n`;
}
