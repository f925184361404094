variable "name" {
  description = "What to call the resources."
  type        = string
}
