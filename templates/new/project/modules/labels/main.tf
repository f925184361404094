variable "environment" {
  description = "The env that this is deployed in."
  type        = string
}

variable "component" {
  description = "What is being named."
  type        = string
}

output "name" {
  value = "${var.component}-${var.environment}"
}
