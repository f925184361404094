//! Moving in from Terragrunt and Terraspace.
