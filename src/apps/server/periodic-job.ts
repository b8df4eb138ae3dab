/**
 * Calls `runStep` every `intervalMs`, never concurrently, and passes its errors to `onError`.
 * @returns A function that stops the job and waits for a running step.
 */
export function startPeriodicJob(
  intervalMs: number,
  runStep: () => Promise<unknown>,
  onError: (error: unknown) => void,
): () => Promise<void> {
  let pendingStep: Promise<unknown> | undefined;
  const timer = setInterval(() => {
    pendingStep ??= runStep()
      .catch(onError)
      .finally(() => {
        pendingStep = undefined;
      });
  }, intervalMs);
  return async () => {
    clearInterval(timer);
    await pendingStep;
  };
}
