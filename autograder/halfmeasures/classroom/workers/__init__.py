"""Run hand-ins: on this machine or a cluster, each in a sandbox, and none twice."""
