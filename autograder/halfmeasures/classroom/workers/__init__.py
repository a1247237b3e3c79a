"""Run submissions: on this machine or a cluster, each in a sandbox, and none twice."""
