// The one way in which a request recovers: it is made again for as long as its answer is wanted.

const RETRY_MS = 1500;

/** The server is stopped or busy, or the model has not arrived. The same request may work later. */
export class Unavailable extends Error {}

const alarm = new EventTarget();

/** Ends every wait, because what was wanted or what is available has changed. */
export const retryNow = () => alarm.dispatchEvent(new Event("ring"));

/**
 * @template T
 * @param {() => Promise<T>} request
 * @param {() => boolean} isWanted
 * @param {(error: unknown) => void} report
 * @returns {Promise<T | undefined>} Undefined if it has failed for good, or is no longer wanted.
 */
export async function retrying(request, isWanted, report) {
  while (isWanted()) {
    try {
      const answer = await request();
      return isWanted() ? answer : undefined;
    } catch (error) {
      if (!isWanted()) break;
      report(error);
      if (!(error instanceof Unavailable)) break;
    }
    await new Promise((wake) => {
      alarm.addEventListener("ring", wake, { once: true });
      setTimeout(wake, RETRY_MS);
    });
  }
  return undefined;
}
