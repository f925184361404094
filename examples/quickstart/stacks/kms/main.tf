variable "environment" {
  type = string
}

resource "terraform_data" "key" {
  input = "Encrypts the ${var.environment} database"
}

output "key_id" {
  value = "key-${terraform_data.key.id}"
}
