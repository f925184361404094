variable "environment" {
  type = string
}

variable "region" {
  type = string
}

variable "cidr" {
  type = string
}

variable "zones" {
  description = "Availability zone letters. Add new ones at the end: the order sets the address ranges."
  type        = list(string)
}
