/** PRML's data model. `1` and `1.0` hash differently, so integers are `bigint` and floats are `number` (PRML §3). */
export type Value = Scalar | Collection;
export type Scalar = null | boolean | bigint | number | string;
export type Collection = Value[] | Mapping;
export type Mapping = Map<string, Value>;

/** A key of a mapping or an index of a sequence. */
export type PathSegment = string | number;
export type Path = readonly PathSegment[];

/** The maximum nesting depth of collections, counting the root as 1 (PRML §1). */
export const MAX_DEPTH = 100;

export function isCollection(value: Value | undefined): value is Collection {
  return typeof value === "object" && value !== null;
}

export function getChild(value: Value | undefined, segment: PathSegment): Value | undefined {
  if (typeof segment === "string") return value instanceof Map ? value.get(segment) : undefined;
  return Array.isArray(value) ? value[segment] : undefined;
}

export function getChildSegments(value: Value | undefined): Iterable<PathSegment> {
  return isCollection(value) ? value.keys() : [];
}

/** Appends `segment` to a formatted path, unambiguously: `metric_args.cuts[0]["odd key"]`. */
export function extendPath(parent: string, segment: PathSegment): string {
  if (typeof segment === "number" || !/^[\w-]+$/.test(segment)) return `${parent}[${JSON.stringify(segment)}]`;
  return parent === "" ? segment : `${parent}.${segment}`;
}
