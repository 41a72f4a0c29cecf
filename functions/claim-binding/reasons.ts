import { defineReasons } from "../../shared/controller/index.ts";

export const REASON = defineReasons({
  AddressInTheWay: 'Delete that IPAddress if nothing uses it, and end its quarantine with "ipledger release".',
  AddressLost: "Look up the machine's address, and set the annotation to it.",
  ClusterNotFound: "Create the Cluster, or correct the claim's cluster name.",
  ConfigMapInTheWay: "Delete or rename that ConfigMap, or give the NetworkClaim another name.",
  Filtered: "Give it the label that watchFilter names, if this deployment should serve it.",
  ForeignWriter: "Stop any other controller of this pool.",
  IndependentPoolsDiffer: "Give all the clusters of the space the same independentPools, and deploy that config.",
  InvalidPool: "Correct the pool's field that the message names.",
  MovedAway: "Let clusterctl move finish. The claim in the target cluster inherits the address.",
  NoClaim: "Delete the IPAddress if nothing uses it, or create its claim again.",
  PoolInUse: "Delete the pool's claims first.",
  UnknownPoolKind: "Delete the claim, and create it again with the right poolRef.",
});
