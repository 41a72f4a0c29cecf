import * as aws from "@aws-sdk/client-ec2";
import { expect, it, onTestFinished, vi } from "vitest";
import { connectCloud } from "../../functions/egress-ip/cloud.ts";
import { egressConfig } from "../../functions/egress-ip/config.ts";
import { connectClouds } from "../../functions/node-pod-cidr/clouds.ts";
import { Daemon, freePort } from "../../testkit/processes.ts";
import { useClouds } from "../support/clouds.ts";
import { EGRESS, TAGS } from "../support/egress.ts";
import { startKeylessIdentity } from "../support/google.ts";
import { describeIf } from "../support/needs.ts";
import { INSTALL_TOOLS, toolPath } from "../support/tools.ts";

const clouds = useClouds();
const connect = (more) => connectCloud(egressConfig.parse({ ...EGRESS, ...more })).ec2;

async function useKeylessIdentity(lifetimeMs) {
  const { env, ...identity } = await startKeylessIdentity(lifetimeMs);
  onTestFinished(() => void vi.unstubAllEnvs());
  for (const [name, value] of Object.entries(env)) vi.stubEnv(name, value);
  return identity;
}

it("exchanges a Google ID token with STS, and fetches a new one when the credentials near their end", async () => {
  // The first credentials last a minute, which the SDK counts as about to expire.
  const { exchanged } = await useKeylessIdentity((count) => (count === 1 ? 60_000 : 3_600_000));

  const roleArn = "arn:aws:iam::111122223333:role/ipledger";
  const ec2 = connect({ roleArn });
  for (const _call of [1, 2, 3]) await ec2.holderOf("10.0.1.4", "subnet-1");
  expect(exchanged).toMatchObject(
    [0, 1].map((i) => ({ RoleArn: roleArn, WebIdentityToken: `token-${i}-for-ipledger` })),
  );
  expect(clouds.ec2.calls.at(-1).authorization).toContain("Credential=KEY2/");
});

it.each([
  [403, "AccessDenied", "denied"],
  [400, "InvalidIdentityToken", "denied"],
  [400, "Throttling", "unavailable"],
  [400, "IDPCommunicationError", "unavailable"],
  [500, "InternalFailure", "unavailable"],
])("takes STS's %i %s as %s, and recovers when it ends", async (status, code, kind) => {
  const { failure } = await useKeylessIdentity();
  const ec2 = connect({ roleArn: "arn:aws:iam::111122223333:role/ipledger" });
  Object.assign(failure, { status, code });
  await expect(ec2.holderOf("10.0.1.4", "subnet-1")).rejects.toMatchObject({ code: "AssumeRoleFailed", kind });
  failure.code = undefined;
  expect(await ec2.holderOf("10.0.1.4", "subnet-1")).toBeUndefined();
});

it("uses the SDK's usual chain when no role is configured", async () => {
  await connect().holderOf("10.0.1.4", "subnet-1");
  expect(clouds.ec2.calls[0].authorization).toContain("Credential=stand-in/");
});

describeIf(toolPath("moto"), INSTALL_TOOLS, "against moto", () => {
  it("has every one of our requests understood", async () => {
    const port = await freePort();
    const moto = new Daemon(toolPath("moto", "bin", "moto_server"), ["-H", "127.0.0.1", "-p", `${port}`], {
      env: { AWS_PROFILE: undefined },
    });
    onTestFinished(() => moto.stop());
    process.env.AWS_ENDPOINT_URL = `http://127.0.0.1:${port}`;
    await moto.ready(() => fetch(`${process.env.AWS_ENDPOINT_URL}/moto-api/data.json`));
    const admin = new aws.EC2({ region: EGRESS.region });
    const tagged = (ResourceType) => [
      { ResourceType, Tags: Object.entries(TAGS).map(([Key, Value]) => ({ Key, Value })) },
    ];
    const { VpcId } = (await admin.createVpc({ CidrBlock: "10.0.0.0/16" })).Vpc;
    const { SubnetId } = (
      await admin.createSubnet({ VpcId, CidrBlock: "10.0.1.0/24", TagSpecifications: tagged("subnet") })
    ).Subnet;
    const launch = {
      ImageId: "ami-12345678",
      InstanceType: "m5.large",
      MinCount: 1,
      MaxCount: 1,
      SubnetId,
      PrivateIpAddress: "10.0.1.200",
    };
    const [{ InstanceId }] = (await admin.runInstances({ ...launch, TagSpecifications: tagged("instance") })).Instances;

    const ec2 = connect();
    const network = await ec2.describe();
    expect(network).toMatchObject({
      subnets: [{ id: SubnetId }],
      instances: [{ id: InstanceId, isRunning: true, isWorker: true, addressLimit: 10 }],
      interfaces: [{ subnetId: SubnetId, primaryOf: InstanceId, primaryAddress: "10.0.1.200" }],
    });
    const [{ id }] = network.interfaces;
    // moto matches this filter on primary addresses only.
    expect(await ec2.holderOf("10.0.1.200", SubnetId)).toMatchObject({ id });
    await ec2.assign(id, "10.0.1.4", true);
    expect((await ec2.describe()).interfaces[0].addresses).toContain("10.0.1.4");
    await ec2.unassign(id, "10.0.1.4");
    expect((await ec2.describe()).interfaces[0].addresses).toEqual(["10.0.1.200"]);
    await expect(ec2.assign("eni-00000000", "10.0.1.4", false)).rejects.toMatchObject({
      code: "InvalidNetworkInterfaceID.NotFound",
      kind: "refused",
    });
    expect(await connectClouds(EGRESS).rangesOf({ cloud: "aws", id: InstanceId })).toEqual([]);
  });
});
