/**
 * Every check. `check`, `doctor`, `status`, `explain` and `verify` are selections from this list, so two of them that run
 * one check cannot disagree on what it finds. They may weigh it differently: `doctor` asks only whether ipledger can do its
 * work here, so what is amiss in the rest of the fleet is at most a warning to it.
 */

import * as cluster from "./cluster-checks.ts";
import * as fleet from "./fleet-checks.ts";
import type { Check } from "./inquiry.ts";
import { poolsOutsideNetBox, probeNetBox, syncsWithNetBox } from "./netbox-checks.ts";
import * as spaces from "./space-checks.ts";

export const CHECKS: readonly Check[] = [
  { name: "ledger", in: { doctor: "problem" }, ofFleet: fleet.ledgerOpens },

  { name: "API server", in: { doctor: "problem" }, ofCluster: cluster.apiServer },
  {
    name: "binding",
    in: { doctor: "problem", check: "problem" },
    needs: "API server",
    isComparison: true,
    ofCluster: cluster.registration,
  },
  {
    name: "ledger's age",
    in: { doctor: "warning", check: "problem" },
    needs: "API server",
    isComparison: true,
    ofCluster: cluster.ledgerBehind,
  },
  { name: "APIs", in: { doctor: "problem" }, needs: "API server", ofFunction: cluster.apis },
  { name: "RBAC", in: { doctor: "problem" }, needs: "API server", ofFunction: cluster.rbac },
  { name: "old controller", in: { doctor: "problem" }, needs: "API server", ofFunction: cluster.original },
  { name: "cloud", in: { doctor: "problem" }, needs: "API server", ofFunction: cluster.cloud },
  {
    name: "addresses",
    in: { check: "problem", explain: "problem" },
    needs: "binding",
    isComparison: true,
    ofFunction: cluster.addresses,
  },

  { name: "netbox", in: { doctor: "problem" }, ofNetBox: probeNetBox },
  { name: "freezes", in: { check: "notice", status: "notice", verify: "notice" }, ofFleet: spaces.freezes },
  { name: "holders", in: { check: "problem" }, isComparison: true, ofFleet: spaces.holders },
  { name: "closed spaces", in: { status: "problem", verify: "problem" }, ofFleet: spaces.closed },
  { name: "duplicates", in: { status: "problem" }, ofFleet: spaces.duplicates },
  { name: "copy", in: { status: "problem" }, ofFleet: fleet.copy },
  { name: "fleet", in: { doctor: "warning", check: "problem" }, needs: "ledger", ofFleet: fleet.unconfigured },
  {
    name: "fleet",
    in: { doctor: "warning", check: "notice", status: "problem", verify: "notice" },
    needs: "ledger",
    ofFleet: fleet.overdueSweeps,
  },
  { name: "sweeps' findings", in: { status: "problem" }, ofFleet: fleet.reportedProblems },
  { name: "fleet", in: { doctor: "warning", check: "notice" }, needs: "ledger", ofFleet: spaces.overlaps },
  { name: "fleet", in: { doctor: "warning" }, needs: "ledger", ofFleet: poolsOutsideNetBox },
  { name: "fleet", in: { doctor: "warning", status: "problem" }, needs: "ledger", ofFleet: syncsWithNetBox },
];
