import { BeforehandError, type ErrorCode } from "../../../src/util/errors.ts";

const ERROR_CODE_BY_STATUS = {
  400: "rejected",
  401: "unauthorized",
  403: "rejected",
  404: "not-found",
  409: "rejected",
  421: "rejected",
  422: "usage",
  500: "internal",
} as const satisfies Record<number, ErrorCode>;

/** An error with the HTTP status and the `error` member that PRE-GEN clients branch on. */
export class RegistryHttpError extends BeforehandError {
  readonly status: keyof typeof ERROR_CODE_BY_STATUS;
  readonly errorId: string;
  /** Additional members of the response body. */
  readonly members: Readonly<Record<string, unknown>> | undefined;

  constructor(
    status: keyof typeof ERROR_CODE_BY_STATUS,
    errorId: string,
    message: string,
    members?: Record<string, unknown>,
  ) {
    super(ERROR_CODE_BY_STATUS[status], message);
    this.status = status;
    this.errorId = errorId;
    this.members = members;
  }
}

/** Also used for another caller's record, so that its existence is not disclosed. */
export function createNotFoundError(message: string): RegistryHttpError {
  return new RegistryHttpError(404, "not_found", message);
}

export function createInvalidRequestError(message: string): RegistryHttpError {
  return new RegistryHttpError(422, "invalid_request", message);
}

export function createConflictError(message: string): RegistryHttpError {
  return new RegistryHttpError(409, "conflict", message);
}
