/** Registers a deployed function with functions-framework. */

import domain from "node:domain";
import { EventEmitter } from "node:events";
import { type HttpFunction, http } from "@google-cloud/functions-framework";
import { limitOldGeneration } from "./heap.ts";

/**
 * The framework runs each request in a Node domain, and the first domain makes Node track every promise of the process.
 * That doubles a sweep's processor time. A domain would also swallow an error in work that requests share, such as a
 * commit, and leave that work stuck. Without one, such an error ends the instance, and Pub/Sub delivers again.
 */
function switchOffDomains(): void {
  Object.assign(domain, { create: () => Object.assign(new EventEmitter(), { run: (work: () => void) => work() }) });
}

/** Every function has the target `reconcile`. */
export function serveHttp(handler: HttpFunction): void {
  switchOffDomains();
  limitOldGeneration();
  http("reconcile", handler);
}
