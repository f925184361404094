variable "environment" {
  type = string
}

variable "database_url" {
  type = string
}

variable "database_password" {
  type      = string
  sensitive = true
}

variable "replicas" {
  type    = number
  default = 1
}

resource "terraform_data" "server" {
  count = var.replicas
  input = var.database_url

  # A new password restarts the servers.
  triggers_replace = sha256(var.database_password)
}

output "url" {
  value = "https://app.${var.environment}.example.com"
}

output "database_url" {
  value = terraform_data.server[0].output
}
