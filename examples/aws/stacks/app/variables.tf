variable "environment" {
  type = string
}

variable "region" {
  type = string
}

variable "vpc_id" {
  type = string
}

variable "subnet_cidrs" {
  description = "The address ranges that may reach the app."
  type        = list(string)
}

variable "kms_key_arn" {
  type = string
}

variable "bucket" {
  type = string
}

variable "log_retention_days" {
  type    = number
  default = 14
}
