import { PubSub } from "@google-cloud/pubsub";
import { googleCredentials } from "../shared/base/google.ts";
import type { Log } from "../shared/controller/log.ts";
import { encodeMessage, refKey } from "../shared/controller/message.ts";
import type { Publish } from "./outbox.ts";

/** The client would retry for ten minutes in silence. The outbox retries too, and says so. */
const PUBLISH_DEADLINE_MS = 10_000;

/** One cluster's topic. Messages carry no ordering key, so a failed publish blocks no other. */
export function openTopic(name: string, log: Log): (functionName: string) => Publish {
  // With the project given, the library needs no permission to look it up.
  const projectId = name.split("/")[1];
  const client = new PubSub({ projectId });
  const signedIn = googleCredentials(projectId, process.env.PUBSUB_EMULATOR_HOST);
  const topic = client.topic(name, { gaxOpts: { timeout: PUBLISH_DEADLINE_MS } });
  return (functionName) => async (ref, trace) => {
    await signedIn();
    await topic.publishMessage({
      data: Buffer.from(encodeMessage(ref)),
      attributes: { function: functionName, trace },
    });
    log.write("info", "announced", {
      function: functionName,
      object: refKey(ref),
      outcome: "announced",
      reason: "Announced",
      trace,
    });
  };
}
