"""Label scorers: records x labels -> logits. docs/architecture.md says how to add one."""
