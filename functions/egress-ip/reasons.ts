import { defineReasons } from "../../shared/controller/index.ts";

export const REASON = defineReasons({
  AddressesRemain: "Add a worker to that subnet, so that the addresses have somewhere to go.",
  AddressInUse: "Ask for another address, or free that one.",
  AssignRefused: "Look for the address in a delegated prefix, or in another account of a shared VPC.",
  EgressDrift: "The next sweep puts the address back. If it stays, check that ipledger runs.",
  ForeignHolder: "Free the address from that interface in EC2.",
  NoEligibleHost: "Check the tags of the subnets and the workers, and that a worker is Ready.",
  NoNetNamespace: "Check that OpenShift SDN runs.",
  NoRoom: "Add a worker to that subnet.",
  NoSubnet: "Tag the subnet for the cluster, or ask for an address in one that is tagged.",
  Unconfirmed: "Nothing is lost. It is tried again by itself.",
  UnmanagedAddress: "Opt its Namespace in, if the address should fail over.",
});
