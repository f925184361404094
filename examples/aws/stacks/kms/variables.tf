variable "environment" {
  type = string
}

variable "region" {
  type = string
}

variable "deletion_window_days" {
  type    = number
  default = 7
}
