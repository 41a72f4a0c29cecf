import { expect, it } from "vitest";
import { withoutOverlaps, withoutRepeats } from "../../app/transfer/csv/overlaps.ts";
import { parseReservations } from "../../app/transfer/csv/reservations.ts";
import { formatRange } from "../../shared/ip/index.ts";

const read = (text) => parseReservations(text, "f.csv").map(({ range, note }) => `${formatRange(range)} ${note}`);
const clean = "address,description\n10.0.0.10,printer\n10.0.0.16/28,lab\n";

it.each([
  ["as it is", clean],
  ["with semicolons", clean.replaceAll(",", ";")],
  ["with tabs", clean.replaceAll(",", "\t")],
  ["with Excel's separator line", `sep=;\n${clean.replaceAll(",", ";")}`],
  ["with another header", clean.replace("address,description", " IP Address , DESCRIPTION ")],
  ["with spaces and quotes", clean.replace("10.0.0.10,printer", ' "10.0.0.10" ,  printer ')],
  ["with empty rows", clean.replaceAll("\n", "\n,\n\n")],
  ["with a title", `IP addresses,\nExported 2026-01-01; 12:00\n\n${clean}`],
  ["with no header", clean.slice(clean.indexOf("\n") + 1)],
  [
    "from NetBox's addresses",
    "ID,Address,VRF,Status,DNS Name,Description\n1,10.0.0.10/24,,Active,p.example.com,printer\n2,10.0.0.16/28,,Active,lab,\n",
  ],
  [
    "from NetBox's ranges",
    "Start address,End address,Description\n10.0.0.10/24,10.0.0.10/24,printer\n10.0.0.16/24,10.0.0.31/24,lab\n",
  ],
])("reads a file %s", (_, text) => {
  expect(read(text)).toEqual(["10.0.0.10 printer", "10.0.0.16/28 lab"]);
});

it.each([
  [`Title\n\n${clean}10.0.0.300,x\n`, 'f.csv:6: "10.0.0.300" is not an IP address: an octet is above 255'],
  [`${clean},no address\n`, "f.csv:4:"],
  ["prefix\n10.0.0.5/24\n", 'f.csv:2: "10.0.0.5/24" has host bits set'],
  [`${clean}10.0.0.1,"open\n`, "quote not closed"],
  ["host,owner\na,b\n", "f.csv: has no header with a column"],
  ["address,vrf\n10.0.0.1,red\n10.0.0.2,blue\n", "has several VRFs (red, blue): pick one with --vrf"],
  ["address,backup\n10.0.0.1,10.0.0.2\n", 'f.csv:2: column "backup" has "10.0.0.2", which would not be reserved'],
  ["address,maske\n10.2.0.0,255.255.255.0\n", 'column "maske" has "255.255.255.0"'],
  ["address,size\n10.2.0.0,16\n", 'column "size" has "16"'],
  ["10.0.1,a\n10.0.0.2,b\n", 'f.csv:1: "10.0.1" is not an IP address'],
  ["address,peer\n10.0.0.5/24,10.0.0.6/24\n", 'column "peer" has "10.0.0.6/24"'],
  ["address,peer\n10.0.0.5,10.0.0.2 (standby)\n", 'column "peer"'],
  ["address,also\n10.0.0.4,10.0.0.4-10\n", 'column "also"'],
  ["address,x\n10.2.0.64,/26\n", 'column "x" has "/26"'],
  ["network,x\n10.2.0.64,26\n", "has no prefix length"],
  ["Start IP 1,End IP 1,Start IP 2,End IP 2\n10.0.0.1,10.0.0.2,10.0.0.5,10.0.0.6\n", "has a second start"],
  ["Subnet 1,Mask 1,Subnet 2,Mask 2\n10.1.0.0,28,10.2.0.0,16\n", "has a second mask"],
  ["l0.0.0.9,printer\n10.0.0.10,b\n", 'f.csv:1: "l0.0.0.9"'],
  ['address,note\n10.0.0.2,"\n10.0.0.3,"\n', "f.csv:3: a stray quote"],
  ["10.0.0.1,10.0.0.50\n", 'column "2" has "10.0.0.50"'],
  ["address,note\n10.0.0.1,a,10.0.0.2\n", 'column "3" has "10.0.0.2"'],
  ["subnet,taille\n10.2.0.0,24\n", '"10.2.0.0" has no prefix length or netmask'],
  ["address,netmask\n10.2.0.0,255.0.255.0\n", "is not a netmask"],
  ["header-network,address*,netmask*\nnetwork,10.2.0.9,24\n", "has host bits set"],
  ["header-network,address*,netmask*\nfixedaddress,10.2.0.9\n", 'f.csv:2: no header is given for "fixedaddress"'],
  ["address,kind,note\n10.0.0.1,host,a\n,network,b\n", "f.csv:3: the row has no address"],
  [`address\n${"10.0.0.1\n".repeat(5001)}`, "more than 5000 rows"],
])("names the line and cause of a mistake (%#)", (text, message) => {
  expect(() => read(text)).toThrow(message);
});

const rangesIn = (lines, options, warn) =>
  withoutOverlaps(parseReservations(lines.join("\n"), "f.csv", options, warn), () => {}).map(({ range }) =>
    formatRange(range),
  );

const INFOBLOX = [
  "header-networkcontainer,address*,netmask*,comment,network_view",
  "HEADER-NETWORK,ADDRESS*,NETMASK*,routers,EA-Gateway,domain_name_servers",
  "header-ipv6network,address*,cidr*",
  "header-dhcprange,end_address*,_new_end_address,start_address*,exclusion_ranges",
  "header-fixedaddress,ip_address*,mac_address*",
  "header-hostrecord,fqdn*,addresses,ipv6_addresses",
  "header-cnamerecord,fqdn*,canonical_name",
  "networkcontainer,10.8.0.0,16,site,default",
  'Network,10.2.0.0,255.255.255.0,10.2.0.1,10.9.9.1,"10.9.9.53,10.9.9.54"',
  "ipv6network,2001:db8::,64",
  "dhcprange,10.3.0.99,,10.3.0.50,10.3.0.60-10.3.0.61",
  "fixedaddress,10.3.0.7,00:00:5e:00:53:01",
  'hostrecord,a.example.com,"10.4.0.1,10.4.0.5",2001:db8:1::1',
  "cnamerecord,b.example.com,a.example.com",
];

it("reads every type of an Infoblox export, and names those that it skips", () => {
  const warnings = [];
  expect(rangesIn(INFOBLOX, {}, (message) => warnings.push(message)).join(" ")).toBe(
    "10.8.0.0/16 10.2.0.0/24 2001:db8::/64 10.3.0.50-10.3.0.99 10.3.0.7 10.4.0.1 10.4.0.5 2001:db8:1::1",
  );
  expect(warnings).toEqual([expect.stringContaining("(cnamerecord)")]);
});

it.each([
  [
    "NetBox's VIP, once for each device",
    [
      "IP Address,VRF,Role,NAT (Inside)",
      "10.0.0.1/24,Global,VRRP,",
      "10.0.0.1/24,GLOBAL,VRRP,10.9.0.1/24",
      "10.0.0.9/24,,,",
    ],
    "10.0.0.1 10.0.0.9",
  ],
  [
    "NetBox's child before its container",
    ["Prefix,Status,Children", "10.1.7.0/24,Active,0", "10.1.0.0/16,Container,1"],
    "10.1.0.0/16",
  ],
  [
    "NetBox's ranges, which overlap",
    ["Start address,End address,Size", "10.0.0.1/24,10.0.0.20/24,20", "10.0.0.15/24,10.0.0.22/24,8"],
    "10.0.0.1-10.0.0.20 10.0.0.21-10.0.0.22",
  ],
  [
    "NetBox's devices",
    ["Name,IPv4 Address,IPv6 Address,OOB IP", "a,10.0.0.5/24,2001:db8::5/64,10.9.0.5/24"],
    "10.0.0.5 2001:db8::5 10.9.0.5",
  ],
  [
    "phpIPAM's subnet",
    [
      "Lab,,",
      "10.1.0.0/24,,",
      "vlan: 7 - lab,,",
      ",,",
      "ip address,ip state,hostname",
      "10.1.0.1,,gw",
      "10.1.0.20,Reserved,",
    ],
    "10.1.0.1 10.1.0.20",
  ],
  [
    "phpIPAM's section",
    [
      "10.1.0.0/24 - A (vlan: 1),",
      "ip address,note",
      "10.1.0.1,",
      "10.1.0.2,",
      "10.2.0.0/24 - Empty,",
      "ip address,note",
      "10.3.0.0/24 - C,",
      "ip address,note",
      "10.3.0.1,x",
    ],
    "10.1.0.1 10.1.0.2 10.3.0.1",
  ],
  [
    "phpIPAM's addresses",
    ["Section,IP Address,VRF,Subnet,Is_Gateway", "Lab,10.1.0.1,default,10.1.0.0/24,Yes"],
    "10.1.0.1",
  ],
  ["phpIPAM's subnets", ["Section;Subnet;Mask", "Lab;10.1.0.0;24", "Lab;2001:db8::;48"], "10.1.0.0/24 2001:db8::/48"],
  [
    "a host and a subnet, with netmasks",
    ["ip,subnet mask", "10.0.0.5,255.255.255.0", "10.1.0.0,255.255.254.0"],
    "10.0.0.5 10.1.0.0/23",
  ],
  [
    "a network address and its length",
    ["Network Address,Prefix Length,Netmask", "10.2.0.0,24,255.255.255.0"],
    "10.2.0.0/24",
  ],
  ["a subnet under unknown headings", ["Netz,Bits", "10.2.0.0,24"], "10.2.0.0/24"],
  ["a range beside an address in it", ["Range,IP", "10.0.0.100-10.0.0.200,10.0.0.100"], "10.0.0.100-10.0.0.200"],
  [
    "two tables",
    ["prefix,description", "10.1.0.0/24,lab", "10.5.0.0/24,", "address,description", "10.5.0.7,printer"],
    "10.1.0.0/24 10.5.0.0/24",
  ],
  ["a length under prefix", ["address,prefix", "10.1.0.0,/24"], "10.1.0.0/24"],
  ["an address and its end", ["address,end address", "10.0.0.4,10.0.0.7", "10.0.0.9,"], "10.0.0.4/30 10.0.0.9"],
  [
    "two columns of one name",
    ["IP 1,IP 2,range", "10.0.0.1,10.0.0.3,10.0.1.0 - 10.0.1.3"],
    "10.0.0.1 10.0.0.3 10.0.1.0/30",
  ],
  [
    "addresses above a header",
    ["10.0.0.1", "10.5.0.0/24", "address,note", "10.0.0.2,x"],
    "10.0.0.1 10.5.0.0/24 10.0.0.2",
  ],
  ["numbered rows and comments", ["#,address", "#1,10.0.0.1", "# the lab", "#2,10.0.0.3"], "10.0.0.1 10.0.0.3"],
])("reserves all of %s", (_, lines, expected) => {
  expect(rangesIn(lines).join(" ")).toBe(expected);
});

it("takes one VRF, or leaves out a column, when asked to", () => {
  const lines = ["address,vrf,peer", "10.0.0.5/24,Global,10.7.0.1", "10.0.0.6/24,GLOBAL,", "10.0.0.5/24,lab,"];
  expect(rangesIn(lines, { vrf: "global", ignoreColumn: ["Peer"] })).toEqual(["10.0.0.5", "10.0.0.6"]);
  const infoblox = [
    "header-network,address,netmask,network_view",
    "header-arecord,address",
    "network,10.1.0.0,24,prod",
    "network,10.2.0.0,24,lab",
    "arecord,10.3.0.1",
  ];
  expect(rangesIn(infoblox, { vrf: "prod" })).toEqual(["10.1.0.0/24", "10.3.0.1"]);
  expect(rangesIn(lines, { vrf: "LAB" })).toEqual(["10.0.0.5"]);
  expect(() => rangesIn(lines, { vrf: "lap" })).toThrow('has no VRF "lap"; did you mean "lab"?');
});

it.each([
  ["plain reservations", withoutOverlaps, ["10.0.0.1 db01; db02", "10.0.0.2 web", "10.0.1.0/24 DHCP; printer"], 2],
  ["a source", withoutRepeats, ["10.0.0.1 db01; db02", "10.0.0.2 web", "10.0.1.0/24 DHCP", "10.0.1.5 printer"], 1],
])("loses no reason of rows that name one address, as %s", (_, merge, expected, count) => {
  const lines = ["10.0.0.1,db01", "10.0.0.1,db02", "10.0.0.2,", "10.0.0.2,web", "10.0.0.2,web", "10.0.1.0/24,DHCP"];
  const warnings = [];
  const rows = parseReservations(["address,note", ...lines, "10.0.1.5,printer"].join("\n"), "f.csv");
  expect(merge(rows, (each) => warnings.push(each)).map(({ range, note }) => `${formatRange(range)} ${note}`)).toEqual(
    expected,
  );
  expect([warnings.length, warnings[0]]).toEqual([count, expect.stringMatching(/f.csv:2 .*db01.* f.csv:3 .*db02/)]);
});
