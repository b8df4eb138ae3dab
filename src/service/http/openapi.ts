import { MEDIA_TYPE } from "../../core/scitt/scrapi.ts";

/** Describes one route for OpenAPI 3.1. Each `{name}` in its path is a path parameter. */
export interface Operation {
  /** Such as `GET /entries/{id}`. */
  readonly route: string;
  readonly summary: string;
  /** Query parameters and their types. A name that ends in `?` is optional. */
  readonly query?: Readonly<Record<string, "string" | "integer">>;
  readonly requestTypes?: readonly string[];
  /** The JSON Schema of its body. */
  readonly schema?: object | undefined;
  readonly responseTypes: readonly string[];
  readonly status?: number;
  /** The media type of its error responses, if they are not concise problem details. */
  readonly errorType?: string;
}

const { cose, statement, receipt, sequence, cbor } = MEDIA_TYPE;
const [JSON_TYPE, TEXT_TYPE, BINARY_TYPE] = ["application/json", "text/plain", "application/octet-stream"];

export const OPERATIONS: readonly Operation[] = [
  {
    route: "POST /entries",
    summary: "Register a Signed Statement, and get its receipt",
    requestTypes: [cose, statement],
    responseTypes: [cose, receipt],
    status: 201,
  },
  {
    route: "POST /entries/batch",
    summary: "Register up to 1,000 statements, and get a receipt or a problem for each",
    requestTypes: [sequence],
    responseTypes: [sequence],
  },
  { route: "GET /entries/{id}", summary: "An entry's receipt", responseTypes: [cose, receipt] },
  {
    route: "GET /entries/{id}/statement",
    summary: "An entry's Transparent Statement",
    responseTypes: [cose, statement],
  },
  {
    route: "GET /entries/{id}/witnesses",
    summary: "The earliest cosigned checkpoints that cover an entry",
    responseTypes: [sequence],
  },
  {
    route: "GET /history",
    summary: "A subject's or an issuer's entries, proved complete",
    query: { iss: "string", "sub?": "string", "from?": "integer", "size?": "integer", "limit?": "integer" },
    responseTypes: [cbor],
  },
  {
    route: "GET /consistency",
    summary: "A consistency receipt",
    query: { from: "integer", "to?": "integer" },
    responseTypes: [cose, receipt],
  },
  {
    route: "GET /policy",
    summary: "Entry 0, the service's key changes, and those of an issuer, a topic, or the issuers of a key thumbprint",
    query: { "iss?": "string", "topic?": "string", "key?": "string" },
    responseTypes: [sequence],
  },
  {
    route: "GET /policy/changes",
    summary: "A page of all changes to the policy",
    query: { "from?": "integer" },
    responseTypes: [sequence],
  },
  { route: "GET /.well-known/scitt-keys", summary: "The receipt keys, as a COSE key set", responseTypes: [cbor] },
  { route: "GET /.well-known/scitt-keys/{kid}", summary: "One receipt key", responseTypes: [cbor] },
  { route: "GET /head", summary: "A freshly dated, signed head", responseTypes: [cose] },
  { route: "GET /bulk/statements/{start}/{width}", summary: "A range of statements", responseTypes: [cbor] },
  { route: "GET /bulk/commits/{start}/{width}", summary: "The commits that begin in a range", responseTypes: [cbor] },
  { route: "GET /checkpoint", summary: "The C2SP checkpoint", responseTypes: [TEXT_TYPE] },
  { route: "GET /checkpoint/key", summary: "The checkpoint's verifier key", responseTypes: [TEXT_TYPE] },
  { route: "GET /tile/{path}", summary: "A C2SP tile. Its path has slashes", responseTypes: [BINARY_TYPE] },
  {
    route: "GET /healthz",
    summary: "The log's fingerprint and size, and the service's time",
    responseTypes: [JSON_TYPE],
  },
  { route: "GET /livez", summary: "Whether the process responds", responseTypes: [JSON_TYPE] },
  { route: "GET /readyz", summary: "Whether the service can register statements", responseTypes: [JSON_TYPE] },
  { route: "GET /metrics", summary: "Prometheus metrics", responseTypes: [TEXT_TYPE] },
  { route: "GET /openapi.json", summary: "This document", responseTypes: [JSON_TYPE] },
];

/** Returns the OpenAPI document for those `operations` that have a match in `routes`. */
export function createOpenApiDocument(
  operations: readonly Operation[],
  routes: readonly { method: string; path: string }[],
): object {
  const servedRoutes = new Set(routes.map(normalizeHonoRoute));
  const paths: Record<string, Record<string, object>> = {};
  for (const operation of operations.filter(({ route }) => servedRoutes.has(normalizeOpenApiRoute(route)))) {
    const [method, path] = operation.route.split(" ") as [string, string];
    paths[path] = { ...paths[path], [method.toLowerCase()]: describeOperation(operation, path) };
  }
  return {
    openapi: "3.1.0",
    info: { title: "Beforehand", version: "1" },
    components: { securitySchemes: { token: { type: "http", scheme: "bearer" } } },
    security: [{}, { token: [] }],
    paths,
  };
}

/** Replaces each parameter name in `route` with `*`. */
export function normalizeOpenApiRoute(route: string): string {
  return route.replace(/\{\w+\}/g, "*");
}

export function normalizeHonoRoute({ method, path }: { method: string; path: string }): string {
  return `${method} ${path.replace(/:\w+(\{[^/]*\})?/g, "*")}`;
}

function describeOperation(
  { summary, query = {}, requestTypes, schema, responseTypes, status = 200, errorType }: Operation,
  path: string,
): object {
  const describeContent = (types: readonly string[], mediaTypeObject = {}): object =>
    Object.fromEntries(types.map((type) => [type, mediaTypeObject]));
  const pathParameters = [...path.matchAll(/\{(\w+)\}/g)].map(([, name]) => ({
    name,
    in: "path",
    required: true,
    schema: { type: "string" },
  }));
  const queryParameters = Object.entries(query).map(([name, type]) => ({
    name: name.replace("?", ""),
    in: "query",
    required: !name.endsWith("?"),
    schema: { type },
  }));
  return {
    summary,
    parameters: [...pathParameters, ...queryParameters],
    ...(requestTypes && {
      requestBody: { required: true, content: describeContent(requestTypes, schema && { schema }) },
    }),
    responses: {
      [status]: { description: summary, content: describeContent(responseTypes) },
      default: {
        description: "An error that names its cause",
        content: describeContent([errorType ?? MEDIA_TYPE.problem]),
      },
    },
  };
}
