variable "environment" {
  type = string
}

variable "subnets" {
  type = list(string)
}

variable "kms_key_id" {
  type = string
}

variable "size" {
  type = string
}

resource "terraform_data" "database" {
  input = {
    size    = var.size
    subnets = var.subnets
  }

  # As with a real database, another key means a new, empty one. This is the
  # harm that applying a mock would do.
  triggers_replace = var.kms_key_id
}

output "host" {
  value = "db-${substr(terraform_data.database.id, 0, 8)}.${var.environment}.internal"
}

output "password" {
  value     = sha1(terraform_data.database.id)
  sensitive = true
}
