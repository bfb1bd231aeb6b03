"""A fuzzer of loop nests and their schedules. CONTRIBUTING.md says how to run it."""
