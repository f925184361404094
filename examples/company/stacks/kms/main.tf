variable "name" {
  type = string
}

variable "size" {
  type = string
}

resource "terraform_data" "key" {
  input = {
    name   = var.name
    size   = var.size
    labels = local.labels
  }
}

output "key_id" {
  value = terraform_data.key.id
}
