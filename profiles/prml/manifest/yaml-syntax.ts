import { Composer, type CST, type Document, type ErrorCode, Lexer, Parser, type YAMLError } from "yaml";
import type { ParseResult } from "./parse-result.ts";
import { type Fault, MAX_PROBLEMS } from "./problems.ts";
import { formatCodePoint, quoteLine, truncateText } from "./quoting.ts";
import { BOM, findForbiddenCharacter } from "./text.ts";
import { TOO_DEEP } from "./validate.ts";
import { MAX_DEPTH } from "./value.ts";

/**
 * The library parses structure only: PRML defines its own types, and the library's duplicate-key check is quadratic.
 */
const STRUCTURE_ONLY = { schema: "failsafe", merge: false, resolveKnownTags: false, uniqueKeys: false } as const;

/** The parser's stack contains the open collections, the document and one scalar. */
const MAX_PARSER_STACK = MAX_DEPTH + 2;

/** Lexemes that YAML discards, so the validator never receives them: comments, directives and byte-order marks. */
const IGNORED = /^(?:[#%]|\uFEFF$)/;

const SECOND_DOCUMENT: Fault = {
  kind: "syntax",
  message: "has a second YAML document",
  suggestion: "use one document per file",
};

const SUGGESTIONS: Partial<Record<ErrorCode, string>> = {
  TAB_AS_INDENT: "indent with spaces",
  BAD_INDENT: "align it with its siblings, and close any open bracket",
  BAD_SCALAR_START: "put the value in quotes",
  BAD_DQ_ESCAPE: "use single quotes, in which a backslash is plain text",
  BLOCK_AS_IMPLICIT_KEY: "check the indentation, and quote any value that contains a colon and a space",
  MULTILINE_IMPLICIT_KEY: "check the indentation, and that each key is followed by a colon and a space",
};

/** Returns the syntax tree of `text`, or undefined if it exceeds `MAX_DEPTH`. */
export function composeYaml(text: string, parsed: ParseResult): Document.Parsed | undefined {
  // The library miscounts indentation after a byte-order mark. Replacing it with a line break preserves offsets.
  const tokens = tokenize(text.startsWith(BOM) ? `\n${text.slice(1)}` : text, parsed);
  if (tokens === undefined) return undefined;
  const [document, second] = createBoundedComposer().compose(tokens, true, text.length);
  if (second !== undefined) parsed.reportFatal(SECOND_DOCUMENT, second.range[0]);
  return document;
}

type ErrorHandler = (source: unknown, code: ErrorCode, message: string, isWarning?: boolean) => void;

/**
 * Records at most `MAX_PROBLEMS` errors. The library creates an `Error` with a stack trace for every unexpected
 * character, which takes seconds on a file of commas. `onError` is private; if it is renamed, only performance is
 * affected.
 */
function createBoundedComposer(): Composer {
  const composer = new Composer(STRUCTURE_ONLY);
  const { onError: recordError } = composer as unknown as { onError: ErrorHandler };
  let errorCount = 0;
  const onError: ErrorHandler = (source, code, message, isWarning): void => {
    if (!isWarning && errorCount++ < MAX_PROBLEMS) recordError(source, code, message);
  };
  return Object.assign<Composer, object>(composer, { onError });
}

export function createSyntaxFault({ code, message, pos: [offset] }: YAMLError, text: string): Fault {
  const location = offset < text.length ? quoteLine(text, offset) : "its end";
  return {
    kind: "syntax",
    message: `is not valid YAML at ${location}: ${truncateText(message, 120)}`,
    suggestion: SUGGESTIONS[code],
  };
}

/** Drives the parser one lexeme at a time, to enforce the depth limit before the library recurses. */
function tokenize(text: string, parsed: ParseResult): CST.Token[] | undefined {
  const parser = new Parser();
  const tokens: CST.Token[] = [];
  for (const lexeme of new Lexer().lex(text)) {
    if (IGNORED.test(lexeme)) checkIgnored(lexeme, parser.offset, parsed);
    tokens.push(...parser.next(lexeme));
    if (tokens.at(-1)?.type === "error") break;
    if (parser.stack.length > MAX_PARSER_STACK) {
      parsed.reportFatal(TOO_DEEP, parser.offset);
      return undefined;
    }
  }
  return [...tokens, ...parser.end()];
}

/** YAML 1.1 ends a comment at U+0085, U+2028 or U+2029, so one could hide a field from only some readers (PRML §3). */
function checkIgnored(lexeme: string, offset: number, parsed: ParseResult): void {
  const forbidden = findForbiddenCharacter(lexeme.replace(/[\t\r\n]/g, ""));
  if (forbidden === undefined) return;
  const message = `has the forbidden character ${formatCodePoint(forbidden)} outside its values`;
  parsed.report({ kind: "forbidden-character", message, suggestion: "remove it" }, offset);
}
