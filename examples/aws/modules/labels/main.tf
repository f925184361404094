# The naming and tagging convention, in one place.

variable "environment" {
  type = string
}

variable "component" {
  type = string
}

output "name" {
  value = "acme-${var.environment}-${var.component}"
}

output "tags" {
  value = {
    Environment = var.environment
    Component   = var.component
  }
}
