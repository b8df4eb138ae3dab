// Reads JSON through a valibot schema. The schema is also the projection: what it does not name is never built.

import * as v from "valibot";
import { JsonParser, type Projection } from "./json-parser.ts";

export const Count: v.GenericSchema<number> = v.pipe(v.number(), v.safeInteger(), v.minValue(0));

const BOM = Buffer.from("\uFEFF");

/** The members of valibot's schemas that contain child schemas, and the handler that `createStreamingArraySchema` adds. */
interface SchemaNode extends Pick<Projection, "onElement"> {
  readonly type: string;
  readonly wrapped?: SchemaNode;
  readonly options?: readonly SchemaNode[];
  readonly entries?: Readonly<Record<string, SchemaNode>>;
  readonly value?: SchemaNode;
  readonly item?: SchemaNode;
}

/** An array schema whose elements are validated and passed to `onRow` as they are parsed, and then discarded. */
export function createStreamingArraySchema<Row extends v.GenericSchema>(
  schema: Row,
  onRow: (row: v.InferOutput<Row>) => void,
): v.GenericSchema<unknown[]> {
  const onElement = (element: unknown, index: number): void => onRow(validateShape(schema, element, index));
  return Object.assign(v.array(schema), { onElement });
}

/** Returns the projection that builds whatever any of `schemas` names. `v.unknown()` builds collections empty. */
export function createProjection(...schemas: readonly SchemaNode[]): Projection {
  const nodes = schemas.flatMap(unwrapSchema);
  const projectChildren = (children: SchemaNode[]): Projection | undefined =>
    children.length > 0 ? createProjection(...children) : undefined;
  const recordValues = nodes.flatMap(({ value }) => value ?? []);
  const entries = nodes.flatMap((node) => Object.entries(node.entries ?? {}));
  const members = new Map<string, Projection>();
  for (const [key, group] of Map.groupBy(entries, ([key]) => key)) {
    members.set(key, createProjection(...group.map(([, child]) => child), ...recordValues));
  }
  return {
    members,
    otherMembers: projectChildren(recordValues),
    elements: projectChildren(nodes.flatMap(({ item }) => item ?? [])),
    onElement: nodes.find(({ onElement }) => onElement)?.onElement,
  };
}

function unwrapSchema(schema: SchemaNode): SchemaNode[] {
  if (schema.wrapped) return unwrapSchema(schema.wrapped);
  return schema.type === "union" && schema.options ? schema.options.flatMap(unwrapSchema) : [schema];
}

export type Chunks = AsyncIterable<Buffer> | Iterable<Buffer>;

export async function parseJson(chunks: Chunks, projection: Projection): Promise<unknown> {
  const parser = new JsonParser(projection);
  let isFirstChunk = true;
  for await (const chunk of chunks) {
    parser.write(isFirstChunk && BOM.equals(chunk.subarray(0, BOM.length)) ? chunk.subarray(BOM.length) : chunk);
    isFirstChunk = false;
  }
  return parser.end();
}

/** Parses and validates the parts of a document that `schema` names. */
export async function readJson<Schema extends v.GenericSchema>(
  chunks: Chunks,
  schema: Schema,
): Promise<v.InferOutput<Schema>> {
  return validateShape(schema, await parseJson(chunks, createProjection(schema)));
}

/** Like `v.parse`, but the error names the member, and the row if `rowIndex` is given. */
export function validateShape<Schema extends v.GenericSchema>(
  schema: Schema,
  value: unknown,
  rowIndex?: number,
): v.InferOutput<Schema> {
  const result = v.safeParse(schema, value, { abortEarly: true });
  if (result.success) return result.output;
  const [issue] = result.issues;
  const problem = issue.input === undefined ? "is missing" : `should be ${issue.expected ?? "an integer"}`;
  const row = rowIndex === undefined ? "" : `row ${rowIndex + 1}: `;
  throw new Error(`${row}${v.getDotPath(issue) ?? "the value"} ${problem}`);
}

export function isRecord(value: unknown): value is Record<string, unknown> {
  return typeof value === "object" && value !== null && !Array.isArray(value);
}
