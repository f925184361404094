# Set these under the stack's `inputs` in stacks.yaml.

variable "name" {
  description = "What to call the resources."
  type        = string
  default     = "__NAME__"
}
