apiVersion: v2
name: landfall
description: Landfall's fault injection agent, on each node of a test cluster
version: 0.1.0
appVersion: 0.1.0
# The field appArmorProfile came with 1.30.
kubeVersion: ">=1.30.0-0"
