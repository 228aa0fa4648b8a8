"""The program that runs a plan on the machine that is measured.

`supervisor` runs the plan and never imports torch. `workspace` prepares code, data and secrets.
`workloads/` has an executor for each kind of workload, which starts the processes that are timed.
`channel` is the only way out: it writes to the store.
"""
