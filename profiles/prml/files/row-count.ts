import { createReadStream } from "node:fs";
import { extname } from "node:path";
import { createInterface } from "node:readline";
import { pipeline } from "node:stream/promises";
import { CsvError, parse } from "csv-parse";
import { isFile, wrapReadErrors } from "../../../src/platform/files.ts";
import { parseDecimalNumber } from "../../../src/util/text.ts";

/** The number of data rows, or the reason why dataset loaders could disagree on it. */
type RowCount = { readonly rowCount: number } | { readonly ambiguity: string };

const CSV_DELIMITERS = [",", ";", "\t"];
const LATIN1_BOM = /^\xEF\xBB\xBF/;

/** Counts the rows of a `.jsonl` or `.csv` file in a stream. Returns undefined for any other path. */
export async function countRows(path: string): Promise<RowCount | undefined> {
  const counter = { ".jsonl": countJsonLines, ".csv": countCsvRows }[extname(path).toLowerCase()];
  if (!counter || !(await isFile(path))) return undefined;
  const result = await wrapReadErrors(path, () => counter(path));
  return "rowCount" in result && result.rowCount === 0 ? { ambiguity: "it has no data rows" } : result;
}

async function countJsonLines(path: string): Promise<RowCount> {
  // Decoded as Latin-1, because readline also splits at U+2028, which a JSON string may contain.
  const input = createReadStream(path, "latin1");
  let [lineNumber, rowCount, arrayCount] = [0, 0, 0];
  try {
    for await (const rawLine of createInterface({ input, crlfDelay: Number.POSITIVE_INFINITY })) {
      lineNumber++;
      const line = rawLine.replace(LATIN1_BOM, "").trim();
      if (line === "") continue;
      if (!isJson(line)) return { ambiguity: `line ${lineNumber} is not one JSON value in UTF-8` };
      if (line.startsWith("[")) arrayCount++;
      rowCount++;
    }
  } finally {
    input.destroy();
  }
  return rowCount === 1 && arrayCount === 1 ? { ambiguity: "its only line is an array" } : { rowCount };
}

function isJson(line: string): boolean {
  try {
    // Python's json module writes NaN and Infinity unquoted.
    JSON.parse(line.replace(/\b(NaN|Infinity)\b/g, "0"));
    return true;
  } catch {
    return false;
  }
}

/** The delimiter is the first one that splits the first row. */
async function countCsvRows(path: string): Promise<RowCount> {
  let firstAmbiguity: RowCount | undefined;
  for (const delimiter of CSV_DELIMITERS) {
    const result = await scanCsv(path, [delimiter], 2);
    if (result && "rowCount" in result) return result;
    firstAmbiguity ??= result;
  }
  // A single column. A row that any delimiter splits shows that the first row is a title.
  return firstAmbiguity ?? ((await scanCsv(path, CSV_DELIMITERS, 1)) as RowCount);
}

/** Returns undefined if the first row has fewer than `minColumns` fields. */
async function scanCsv(path: string, delimiter: string[], minColumns: number): Promise<RowCount | undefined> {
  const parser = parse({
    bom: true,
    delimiter,
    info: true,
    skip_empty_lines: true,
    record_delimiter: ["\r\n", "\n", "\r"],
  });
  // A read error destroys the parser, so the loop below throws it.
  pipeline(createReadStream(path), parser).catch(() => undefined);
  let header: string[] | undefined;
  let rowCount = 0;
  try {
    for await (const { record, info } of parser as AsyncIterable<{ record: string[]; info: { lines: number } }>) {
      if (header === undefined) {
        header = record;
        if (header.length < minColumns) return undefined;
        if (!isHeader(header)) return { ambiguity: "its first row does not look like a header" };
      } else if (record.every((field) => field.trim() === "")) {
        return { ambiguity: `line ${info.lines} has only empty fields` };
      } else if (record.every((field, column) => field === header?.[column])) {
        return { ambiguity: `line ${info.lines} repeats the header` };
      } else rowCount++;
    }
  } catch (error) {
    if (!(error instanceof CsvError)) throw error;
    // The library's message quotes the data, which may be confidential.
    return { ambiguity: `line ${error.lines} has an unbalanced quote, or another number of fields than the first row` };
  }
  return { rowCount };
}

/** Column names are distinct, and are neither numbers nor questions. An index column, or a trailing delimiter, has none. */
function isHeader(fields: readonly string[]): boolean {
  const isName = (field: string, column: number): boolean =>
    field.trim() === ""
      ? column === 0 || (column === fields.length - 1 && column > 1)
      : parseDecimalNumber(field) === undefined && !/[\0\n]|[.?]$/.test(field);
  return new Set(fields).size === fields.length && fields.every(isName);
}
