"""One module of exercises for each lesson. docs/teaching.md says how to add one."""
