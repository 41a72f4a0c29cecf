import { within } from "../../base/errors.ts";
import { readSecret } from "../../base/secrets.ts";
import { type Kubeconfig, kubeconfigIn, selfContained } from "./load.ts";

export async function kubeconfigInSecret(name: string): Promise<Kubeconfig> {
  const text = await readSecret(name, "kubeconfig");
  return within(name, () => selfContained(kubeconfigIn(text)));
}
