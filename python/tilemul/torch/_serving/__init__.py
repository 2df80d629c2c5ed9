"""What `freeze_` does. docs/architecture.md says how the parts fit together."""
