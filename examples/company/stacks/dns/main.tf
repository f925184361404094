variable "name" {
  type = string
}

variable "size" {
  type = string
}

resource "terraform_data" "zone" {
  input = {
    name   = var.name
    size   = var.size
    labels = local.labels
  }
}

output "zone" {
  value = "example.com"
}
