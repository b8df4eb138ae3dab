/**
 * Returns the error that occurred first. If disposal fails while another error propagates, `using` wraps both in a
 * `SuppressedError`, whose message names neither. Each later error is emitted as a process warning.
 */
export function getOriginalError(error: unknown): unknown {
  if (!(error instanceof SuppressedError)) return error;
  process.emitWarning(`clean-up also failed: ${getOriginalError(error.error)}`);
  return getOriginalError(error.suppressed);
}

/** For the `catch` of an entry point that runs `using` declarations: throws `getOriginalError(error)`. */
export function rethrowOriginalError(error: unknown): never {
  throw getOriginalError(error);
}

/** Takes over the resources of `stack`, and returns a function that disposes them. Every call awaits the same disposal. */
export function createCloseFunction(stack: AsyncDisposableStack): () => Promise<void> {
  const resources = stack.move();
  let disposal: Promise<void> | undefined;
  return () => {
    disposal ??= resources.disposeAsync().catch(rethrowOriginalError);
    return disposal;
  };
}
