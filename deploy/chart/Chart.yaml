apiVersion: v2
name: perfcomp
description: An always-on profiler for every node, which keeps its history on the node
type: application
version: 0.2.0
appVersion: 0.2.0
# The first with a field for AppArmor.
kubeVersion: ">=1.30.0-0"
