variable "name" {
  type = string
}

variable "size" {
  type = string
}

variable "subnets" {
  type = list(string)
}

variable "kms_key_id" {
  type = string
}

variable "password" {
  type      = string
  sensitive = true
}

resource "terraform_data" "database" {
  input = {
    name    = var.name
    size    = var.size
    labels  = local.labels
    subnets = var.subnets
    key     = var.kms_key_id
  }
}

output "url" {
  value     = "postgres://app:${var.password}@${var.name}.internal/app"
  sensitive = true
}
