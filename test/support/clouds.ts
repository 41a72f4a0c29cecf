import { afterEach, beforeEach } from "vitest";
import { OFFLINE_ENVIRONMENT } from "../../testkit/offline.ts";
import { startEc2 } from "../../testkit/stand-ins/ec2.ts";
import { startGce } from "../../testkit/stand-ins/gce.ts";

/** A fresh GCE and EC2 for each test. This process and its children reach that EC2. */
export function useClouds() {
  const clouds = {};
  beforeEach(async () => {
    Object.assign(clouds, { gce: await startGce(), ec2: await startEc2() });
    process.env.AWS_ENDPOINT_URL = clouds.ec2.url;
  });
  afterEach(() => {
    process.env.AWS_ENDPOINT_URL = OFFLINE_ENVIRONMENT.AWS_ENDPOINT_URL;
    for (const cloud of Object.values(clouds)) cloud.stop();
  });
  return clouds;
}

export const external = (externalIpv6, name = "nic0", externalIpv6PrefixLength = 96) => ({
  name,
  ipv6AccessConfigs: [{ type: "DIRECT_IPV6", externalIpv6, externalIpv6PrefixLength }],
});
