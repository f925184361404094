variable "environment" {
  type = string
}

variable "region" {
  type = string
}

variable "kms_key_arn" {
  type = string
}

variable "force_destroy" {
  description = "Whether the bucket may be destroyed while it holds objects."
  type        = bool
  default     = false
}
