import { createAll } from "../../testkit/manifests.ts";
import { waitFor } from "../../testkit/processes.ts";

const ADMISSION = "admissionregistration.k8s.io/v1";

/** Denies ConfigMaps and Roles in a namespace, as GKE Autopilot does in kube-system. Returns what allows them again. */
export async function makeReadOnly(cluster, namespace) {
  const isReadOnly = () =>
    cluster.send("POST", `/api/v1/namespaces/${namespace}/configmaps?dryRun=All`, { metadata: { name: "probe" } }).then(
      () => false,
      () => true,
    );
  const metadata = { name: "read-only" };
  const rule = {
    apiGroups: ["*"],
    apiVersions: ["*"],
    operations: ["CREATE", "UPDATE", "DELETE"],
    resources: ["configmaps", "roles", "rolebindings"],
  };
  const validations = [{ expression: `request.namespace != '${namespace}'`, reason: "Forbidden" }];
  await createAll(cluster.plane.admin, [
    {
      apiVersion: ADMISSION,
      kind: "ValidatingAdmissionPolicy",
      metadata,
      spec: { matchConstraints: { resourceRules: [rule] }, validations },
    },
    {
      apiVersion: ADMISSION,
      kind: "ValidatingAdmissionPolicyBinding",
      metadata,
      spec: { policyName: metadata.name, validationActions: ["Deny"] },
    },
  ]);
  await waitFor("the policy", isReadOnly);
  return async () => {
    for (const plural of ["validatingadmissionpolicybindings", "validatingadmissionpolicies"])
      await cluster.send("DELETE", `/apis/${ADMISSION}/${plural}/${metadata.name}`);
    await waitFor("the policy to go", async () => !(await isReadOnly()));
  };
}
