//! From a Terragrunt or Terraspace estate to a `stacks.yaml`.
