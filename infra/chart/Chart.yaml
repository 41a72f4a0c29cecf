apiVersion: v2
name: ipledger
description: ipledger's forwarder, or all of ipledger for one cluster or a fleet, and the RBAC of its functions
version: 0.2.0
appVersion: 0.2.0
